"""Finds a nats-server program that is new enough, and installs one if there is none.

An installed program is kept in the user's cache folder. Nothing else on the system changes.
"""

import hashlib
import os
import platform
import re
import shutil
import subprocess
import tarfile
import tempfile
from collections.abc import Callable
from pathlib import Path

from platformdirs import user_cache_path

from baton.broker.version import MIN_VERSION, WANTED
from baton.core.errors import BatonError, Code
from baton.core.limits import NATS_INSTALL_STEP_S
from baton.system.stderr import announce

VERSION = "2.15.1"
"""The one that is installed. The chart and the Compose file run it too."""

_RELEASE_URL = f"https://github.com/nats-io/nats-server/releases/download/v{VERSION}"
_DEBIAN_KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")


def find_nats_server(on_progress: Callable[[str], object] = announce) -> Path:
    """The program named by NATS_SERVER, else one on PATH, else Baton's own copy. Blocks."""
    named = os.environ.get("NATS_SERVER")
    found = shutil.which(named or "nats-server")
    if found and version_of(found) >= MIN_VERSION:
        return Path(found).absolute()
    if named:
        message = f"NATS_SERVER names {named}, which is not {WANTED}. Unset it to get one"
        raise BatonError(Code.INVALID_CONFIG, message)
    program = user_cache_path("baton") / f"nats-{VERSION}-{platform.machine()}" / "nats-server"
    try:
        if not version_of(program):
            _install(program, on_progress)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise BatonError(
            Code.UNAVAILABLE,
            f"Could not install nats-server: {error}\n"
            f"Put {WANTED} on PATH, name it in NATS_SERVER, or set nats.url to a running server.",
        ) from error
    return program


def version_of(program: Path | str) -> tuple[int, ...]:
    """The version that the program reports. Empty if it is no working nats-server."""
    try:
        match = re.match(r"nats-server: v(\d+)\.(\d+)\.(\d+)", _run(program, "--version"))
    except (OSError, subprocess.TimeoutExpired):
        return ()
    return tuple(map(int, match.groups())) if match else ()


def _install(program: Path, on_progress: Callable[[str], object]) -> None:
    from filelock import FileLock

    folder = program.parent
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "lock"), tempfile.TemporaryDirectory(dir=folder) as scratch:
        if version_of(program):  # Whoever held the lock has installed it.
            return
        on_progress(f"Downloading nats-server into {folder}")
        mirror = _debian_mirror()
        fresh = _from_debian(Path(scratch), mirror) if mirror else _from_release(Path(scratch))
        if version_of(fresh) < MIN_VERSION:
            raise OSError("the download is too old, or does not run on this system")
        fresh.replace(program)


def _debian_mirror() -> str | None:
    """The mirror that a Debian machine already uses, which it may reach when GitHub is blocked."""
    if not (_DEBIAN_KEYRING.exists() and shutil.which("apt-get")):
        return None
    listed = _run("apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)")
    return next((uri for uri in listed.split() if re.search(r"//[^/]+/debian/?$", uri)), None)


def _from_debian(scratch: Path, mirror: str) -> Path:
    """Unpacks the package of `sid`, the suite that follows NATS's releases."""
    (scratch / "lists/partial").mkdir(parents=True)
    source = f"deb [signed-by={_DEBIAN_KEYRING} target=Packages] {mirror} sid main"
    (scratch / "sources.list").write_text(source)
    # Clearing APT::Update drops the system's hooks, which would act on its own lists and caches.
    (scratch / "apt.conf").write_text(
        f'#clear APT::Update; APT::Update::Error-Mode "any"; Dir::Cache "{scratch}";\n'
        f'Dir::Etc {{ SourceList "{scratch}/sources.list"; SourceParts "-"; }};\n'
        f'Dir::State {{ Lists "{scratch}/lists"; status "/dev/null"; }};\n'
    )
    for command in (["update"], ["download", "nats-server"]):
        _run("apt-get", "-qq", "--config-file=apt.conf", *command, cwd=scratch)
    _run("dpkg-deb", "--extract", *scratch.glob("*.deb"), scratch / "package")
    return scratch / "package/usr/sbin/nats-server"


def _from_release(scratch: Path) -> Path:
    """Unpacks the makers' archive, once it matches the checksum that they publish beside it."""
    from urllib.request import urlopen

    machine = platform.machine().lower()
    architecture = {"x86_64": "amd64", "aarch64": "arm64"}.get(machine, machine)
    build = f"nats-server-v{VERSION}-{platform.system().lower()}-{architecture}"
    archive, checksums = scratch / f"{build}.tar.gz", scratch / "SHA256SUMS"
    for file in (archive, checksums):
        with urlopen(f"{_RELEASE_URL}/{file.name}", timeout=NATS_INSTALL_STEP_S) as response:
            file.write_bytes(response.read())
    if hashlib.sha256(archive.read_bytes()).hexdigest().encode() not in checksums.read_bytes():
        raise OSError(f"{archive.name} does not match its published checksum")
    with tarfile.open(archive) as files:
        files.extract(f"{build}/nats-server", scratch)
    return scratch / build / "nats-server"


def _run(*command: str | Path, cwd: Path | None = None) -> str:
    run = subprocess.run(
        command, cwd=cwd, input="", capture_output=True, text=True, timeout=NATS_INSTALL_STEP_S
    )
    if run.returncode:
        raise OSError(f"{command[0]} said: {run.stderr.strip()}")
    return run.stdout
