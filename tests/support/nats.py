"""A real nats-server that a test can stop, kill and start again."""

import functools
import socket
import subprocess
from pathlib import Path

from baton.stack.nats_binary import find_nats_server
from tests.support.waiting import block_until, free_port

nats_program = functools.cache(find_nats_server)


class NatsServer:
    """A JetStream server that keeps its port and its store across restarts. Its methods block."""

    def __init__(self, folder, options=(), *, fsync=False):
        """Without `fsync` it syncs every two minutes, which is the server's own default."""
        self.folder = folder
        self.port = free_port()
        self.url = f"nats://127.0.0.1:{self.port}"
        self.process = None
        self._command = [nats_program(), "--jetstream", *options]
        if fsync:
            self._command += ["--config", Path(__file__).with_name("synced.conf")]
        self._log = folder / "server.log"

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        """Returns once the server greets clients."""
        assert self.process is None or self.process.poll() is not None, "It is already running"
        self.folder.mkdir(parents=True, exist_ok=True)
        address = ["--addr", "127.0.0.1", "--port", str(self.port)]
        with self._log.open("ab") as log:
            self.process = subprocess.Popen(
                [*self._command, "--store_dir", self.folder, *address],
                stdout=log,
                stderr=log,
            )
        block_until(self._greets)

    def stop(self):
        """Shuts down in order, as on SIGTERM."""
        self.process.terminate()
        self.process.wait(30)

    def kill(self):
        """Dies at once, as on SIGKILL."""
        if self.process:
            self.process.kill()
            self.process.wait()

    def _greets(self):
        assert self.process.poll() is None, f"nats-server exited:\n{self._log.read_text()}"
        try:
            with socket.create_connection(("127.0.0.1", self.port), timeout=5) as connection:
                return connection.recv(4) == b"INFO"
        except OSError:
            return False
