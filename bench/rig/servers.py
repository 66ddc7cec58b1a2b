"""Brokers and databases on loopback, each with an empty store, that sync to disk or do not."""

import os
import pwd
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support.nats import NatsServer
from tests.support.postgres import conda_prefix
from tests.support.processes import CHECKOUT, TIMEOUT_S
from tests.support.waiting import block_until, free_port

CORES = len(os.sched_getaffinity(0))
_PEERS = CHECKOUT / ".tools/peers"
PEER_SERVERS = _PEERS / "servers/bin"


@contextmanager
def scratch():
    with tempfile.TemporaryDirectory(prefix="baton-bench-") as folder:
        yield Path(folder)


@contextmanager
def process(command, log, ready=lambda: True, stop_with=signal.SIGKILL, **options):
    """A program that runs for the length of a block, which starts once `ready()`."""
    with log.open("wb") as output:
        child = subprocess.Popen(command, stdout=output, stderr=output, **options)

    def is_ready():
        assert child.poll() is None, f"{command[0]} did not start"
        return ready()

    try:
        block_until(is_ready, TIMEOUT_S)
        yield
    finally:
        if child.poll() is not None:
            print(f"{command[0]} exited:\n{log.read_text()}", file=sys.stderr)
        child.send_signal(stop_with)
        child.wait()


@contextmanager
def nats(*, fsync):
    """Gives its URL."""
    with scratch() as folder, NatsServer(folder, fsync=fsync) as server:
        yield server.url


def postgres_programs():
    """The folder of the installation that the tests use."""
    debian = Path("/usr/lib/postgresql").glob("*/bin")
    for folder in (conda_prefix() / "bin", *sorted(debian, reverse=True)):
        if (folder / "postgres").exists():
            return folder
    raise SystemExit("Install micromamba and run infra/dev/install-postgres.sh")


class Postgres:
    """A database that keeps its address and its data from one `running` block to the next."""

    def __init__(self, folder, *, fsync):
        port, password = free_port(), secrets.token_hex(16)
        self.url = f"postgresql://bench:{password}@127.0.0.1:{port}/postgres"
        self._log = folder / "server.log"
        self._as_user = {"cwd": folder}
        self._options = (
            f"-D data -h 127.0.0.1 -p {port} -c unix_socket_directories= "
            f"-c max_connections={100 + 32 * CORES} "
            f"-c synchronous_commit={'on' if fsync else 'off'}"
        )
        (folder / "password").write_text(password)
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            nobody = pwd.getpwnam("nobody")
            self._as_user |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            for path in (folder, folder / "password"):
                os.chown(path, nobody.pw_uid, nobody.pw_gid)
        initdb = "-D data -U bench --pwfile password -A scram-sha-256 -E UTF8 --no-locale --no-sync"
        command = [postgres_programs() / "initdb", *initdb.split()]
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True, **self._as_user)

    def running(self):
        return process(
            [postgres_programs() / "postgres", *self._options.split()],
            self._log,
            lambda: "ready to accept connections" in self._log.read_text(),
            signal.SIGQUIT,
            **self._as_user,
        )


@contextmanager
def postgres(*, fsync):
    """Gives its URL. Without `fsync`, a commit does not wait for the disk."""
    with scratch() as folder:
        server = Postgres(folder, fsync=fsync)
        with server.running():
            yield server.url


@contextmanager
def redis():
    """Gives its URL. It syncs each write."""
    port = free_port()
    options = f"--bind 127.0.0.1 --port {port} --appendonly yes --appendfsync always"
    command = [PEER_SERVERS / "redis-server", *options.split()]
    with (
        scratch() as folder,
        process([*command, "--save", ""], folder / "log", lambda: listens(port), cwd=folder),
    ):
        yield f"redis://127.0.0.1:{port}"


@contextmanager
def temporal():
    """Gives the address of a development server, whose SQLite syncs each commit."""
    port = free_port()
    options = (
        f"server start-dev --headless --ip 127.0.0.1 --port {port} --log-level error "
        "--db-filename temporal.db --sqlite-pragma journal_mode=WAL "
        "--sqlite-pragma synchronous=FULL "
        "--dynamic-config-value system.enableEagerWorkflowStart=true "
        "--dynamic-config-value frontend.enableServerVersionCheck=false"
    )
    command = [PEER_SERVERS / "temporal", *options.split()]
    with scratch() as folder:
        env = {"HOME": str(folder), "TEMPORAL_VERSION_CHECK_DISABLED": "1"}
        log = folder / "log"  # It tries its port before it starts, so listening proves nothing.
        with process(command, log, lambda: "Server:" in log.read_text(), cwd=folder, env=env):
            yield f"127.0.0.1:{port}"


def restate_program():
    return next(_PEERS.glob("restate/node_modules/@restatedev/*-linux-*/bin/restate-server"))


@contextmanager
def restate():
    """Gives the URLs of its ingress and its admin API. It syncs its log by default."""
    ingress, admin = free_port(), free_port()
    options = (
        f"--bind-ip 127.0.0.1 --advertised-host 127.0.0.1 --bind-port {free_port()} "
        f"--listen-mode tcp --default-num-partitions {2 * CORES} --log-filter error"
    )
    env = {
        "RESTATE_INGRESS__BIND_ADDRESS": f"127.0.0.1:{ingress}",
        "RESTATE_ADMIN__BIND_ADDRESS": f"127.0.0.1:{admin}",
        "RESTATE_DISABLE_TELEMETRY": "true",
        "DO_NOT_TRACK": "1",
    }
    command = [restate_program(), *options.split()]
    with (
        scratch() as folder,
        process(command, folder / "log", lambda: listens(admin), cwd=folder, env=env),
    ):
        yield f"http://127.0.0.1:{ingress}", f"http://127.0.0.1:{admin}"


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
