"""A real PostgreSQL with pgvector: in a container where Docker answers, or else run directly."""

import asyncio
import os
import pwd
import secrets
import shutil
import signal
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import asyncpg

from tests.support.waiting import block_until, free_port

_IMAGE = "pgvector/pgvector:pg18"


def conda_prefix():
    """Where conda-forge's build belongs. It cannot be moved once it is installed."""
    checkout = Path(__file__).resolve().parents[2]
    open_to_all = all(folder.stat().st_mode & 0o001 for folder in (checkout, *checkout.parents))
    if os.geteuid() == 0 and not open_to_all:  # Root runs it as nobody, who could not reach it.
        return Path("/var/cache/baton/postgres")
    return checkout / ".tools/postgres"


def available():
    """Whether `postgres_server` has what it needs."""
    return docker_answers() or _find_programs() is not None


def postgres_server():
    """A context manager that runs a server, and gives its URL without a database's name."""
    password = secrets.token_hex(16)
    return _in_container(password) if docker_answers() else _native(password)


@contextmanager
def fresh_database(server_url):
    """The URL of an empty database, which is dropped afterwards."""
    name = f"test_{secrets.token_hex(8)}"
    _execute(server_url, f"CREATE DATABASE {name}")
    try:
        yield f"{server_url}/{name}"
    finally:
        _execute(server_url, f"DROP DATABASE {name} WITH (FORCE)")


def client_program(name):
    """Such as pg_dump. None if the server's own is not installed, since an older one refuses."""
    programs = _find_programs()
    return programs / name if programs and not docker_answers() else None


def _execute(server_url, statement):
    async def execute():
        connection = await asyncpg.connect(f"{server_url}/postgres")
        try:
            await connection.execute(statement)
        finally:
            await connection.close()

    # On a thread of its own, which leaves the test's event loop as it was.
    with ThreadPoolExecutor(1) as thread:
        thread.submit(asyncio.run, execute()).result()


def docker_answers():
    sockets = (Path("/var/run/docker.sock"), Path.home() / ".docker/run/docker.sock")
    configured = "DOCKER_HOST" in os.environ or any(map(os.path.exists, sockets))
    if not (configured and shutil.which("docker")):
        return False
    return subprocess.run(["docker", "info"], capture_output=True).returncode == 0


@contextmanager
def _in_container(password):
    from testcontainers.core.config import testcontainers_config
    from testcontainers.postgres import PostgresContainer

    testcontainers_config.ryuk_disabled = True  # It would listen on every interface.
    port = free_port()
    container = PostgresContainer(_IMAGE, username="baton", password=password, driver=None)
    with container.with_bind_ports(5432, ("127.0.0.1", port)):
        yield f"postgresql://baton:{password}@127.0.0.1:{port}"


def _find_programs():
    """The folder of PostgreSQL's programs, in an installation that has pgvector."""
    if any(conda_prefix().glob("conda-meta/pgvector-*.json")):
        return conda_prefix() / "bin"
    for control in Path("/usr/share/postgresql").glob("*/extension/vector.control"):
        return Path("/usr/lib/postgresql", control.parents[1].name, "bin")
    return None


@contextmanager
def _native(password):
    programs = _find_programs()
    assert programs, "PostgreSQL with pgvector is not installed: `make test` installs it"
    with tempfile.TemporaryDirectory(prefix="baton-postgres-") as scratch:
        folder = Path(scratch)
        (folder / "password").write_text(password)
        as_user = {"cwd": folder}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            nobody = pwd.getpwnam("nobody")
            as_user |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            for path in (folder, folder / "password"):
                os.chown(path, nobody.pw_uid, nobody.pw_gid)
        port = free_port()
        with _running(programs, folder, port, as_user):
            yield f"postgresql://baton:{password}@127.0.0.1:{port}"


@contextmanager
def _running(programs, folder, port, as_user):
    initdb = "-D data -U baton --pwfile password -A scram-sha-256 -E UTF8 --no-locale --no-sync"
    subprocess.run(
        [programs / "initdb", *initdb.split()], stdout=subprocess.DEVNULL, check=True, **as_user
    )
    options = f"-D data -h 127.0.0.1 -p {port} -c unix_socket_directories= -c fsync=off"
    log = folder / "server.log"
    with log.open("wb") as output:
        server = subprocess.Popen(
            [programs / "postgres", *options.split()], stderr=output, **as_user
        )

    def ready():
        assert server.poll() is None, f"PostgreSQL exited:\n{log.read_text()}"
        return "ready to accept connections" in log.read_text()

    try:
        block_until(ready)
        yield
    finally:
        server.send_signal(signal.SIGQUIT)  # Stops at once: nothing in it is worth a checkpoint.
        server.wait()
