"""Finds a nats-server program that is new enough, and installs one if there is none.

An installed program is kept in the user's cache folder. Nothing else on the system changes.
"""

import hashlib
import http.client
import io
import os
import platform
import re
import shutil
import subprocess
import tarfile
import tempfile
import urllib.request
from collections.abc import Callable
from pathlib import Path
from typing import Literal

from filelock import FileLock
from platformdirs import user_cache_path

from baton.core.errors import BatonError, Code
from baton.core.limits import NATS_INSTALL_STEP_S

Suite = Literal["trixie", "sid"]

MIN_VERSION = (2, 10, 23)
"""Older releases can lose data, and can let two compare-and-sets both succeed."""

_WANTED = f"nats-server {'.'.join(map(str, MIN_VERSION))} or newer"
_RELEASE = "v2.15.1"
_RELEASES_URL = "https://github.com/nats-io/nats-server/releases/download"
_DEBIAN_KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"


def find_nats_server(
    on_progress: Callable[[str], object] | None = None, *, suite: Suite | None = None
) -> Path:
    """The program named by NATS_SERVER, else one on PATH, else Baton's own copy. Blocks.

    With `suite`, it is that Debian suite's build, whatever else is installed.
    """
    if suite is None and (installed := _find_installed()):
        return installed
    source = suite or ("trixie" if _on_debian() else _RELEASE)
    program = user_cache_path("baton") / f"nats-{source}-{platform.machine()}" / "nats-server"
    if not _is_new_enough(program):
        if on_progress:
            on_progress(f"Installing nats-server into {program.parent}")
        try:
            _install(program, source)
        except (OSError, subprocess.TimeoutExpired, http.client.HTTPException) as error:
            raise _cannot_install(str(error)) from error
    return program


def version_of(program: Path) -> tuple[int, ...] | None:
    """The version that the program reports, or None if it is no working nats-server."""
    try:
        run = subprocess.run(
            [program, "--version"], stdin=subprocess.DEVNULL, capture_output=True, timeout=30
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    match = re.match(rb"nats-server: v(\d+)\.(\d+)\.(\d+)", run.stdout)
    return tuple(map(int, match.groups())) if match else None


def _is_new_enough(program: Path) -> bool:
    return (version_of(program) or ()) >= MIN_VERSION


def _find_installed() -> Path | None:
    named = os.environ.get("NATS_SERVER")
    found = shutil.which(named or "nats-server")
    if found and _is_new_enough(program := Path(found).absolute()):
        return program
    if named:
        raise BatonError(
            Code.INVALID_CONFIG,
            f"NATS_SERVER names {named}, which is not {_WANTED}. Unset it to have one installed.",
        )
    return None


def _on_debian() -> bool:
    try:
        return platform.freedesktop_os_release()["ID"] == "debian"
    except OSError:
        return False


def _install(program: Path, source: str) -> None:
    program.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(program.with_suffix(".lock")):
        if _is_new_enough(program):  # Whoever held the lock has installed it.
            return
        with tempfile.TemporaryDirectory(dir=program.parent) as folder:
            scratch = Path(folder)
            fresh = _from_release(scratch) if source == _RELEASE else _from_debian(scratch, source)
            if not _is_new_enough(fresh):
                raise _cannot_install("the download is too old, or does not run on this system")
            fresh.replace(program)


def _from_debian(scratch: Path, suite: str) -> Path:
    """Unpacks the suite's package, fetched from the mirror that this machine already uses."""
    (scratch / "lists/partial").mkdir(parents=True)
    (scratch / "sources.list").write_text(
        f"deb [signed-by={_DEBIAN_KEYRING} target=Packages] {_debian_mirror()} {suite} main\n"
    )
    # The system's hooks would act on the system's own lists and caches.
    (scratch / "apt.conf").write_text(
        "".join(
            f"#clear APT::Update::{hook};\n"
            for hook in ("Pre-Invoke", "Post-Invoke", "Post-Invoke-Success")
        )
    )
    apt = [
        "apt-get",
        "-qq",
        f"--config-file={scratch}/apt.conf",
        f"-oDir::Etc::SourceList={scratch}/sources.list",
        "-oDir::Etc::SourceParts=-",
        f"-oDir::State::Lists={scratch}/lists",
        "-oDir::State::status=/dev/null",
        f"-oDir::Cache={scratch}",
        "-oAPT::Update::Error-Mode=any",
    ]
    _run(*apt, "update")
    _run(*apt, "download", "nats-server", cwd=scratch)
    _run("dpkg-deb", "--extract", str(next(scratch.glob("*.deb"))), str(scratch / "package"))
    return scratch / "package/usr/sbin/nats-server"


def _debian_mirror() -> str:
    targets = ("apt-get", "indextargets", "--format", "$(REPO_URI)")
    if labelled := _run(*targets, "Origin: Debian", "Label: Debian").split():
        return labelled[0]
    # Until `apt-get update` has run, only a source's suite and path suggest that it is Debian's.
    # A wrong guess is harmless: it fails the check against Debian's keyring.
    codename = platform.freedesktop_os_release().get("VERSION_CODENAME")
    mirrors = [
        mirror
        for suite in (codename, "stable", "testing", "unstable", "sid")
        for mirror in _run(
            *targets, "--no-release-info", f"Release: {suite}", "Component: main"
        ).split()
    ]
    if not mirrors:
        raise _cannot_install("apt's sources name no Debian mirror")
    return max(mirrors, key=lambda mirror: mirror.rstrip("/").endswith("/debian"))


def _run(*command: str, cwd: Path | None = None) -> str:
    run = subprocess.run(
        command,
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=NATS_INSTALL_STEP_S,
    )
    if run.returncode:
        raise _cannot_install(f"{command[0]} said: {run.stderr.strip()}")
    return run.stdout


def _from_release(scratch: Path) -> Path:
    """Unpacks the makers' archive, once it matches the checksum that they publish beside it."""
    machine = platform.machine().lower()
    architecture = {"x86_64": "amd64", "aarch64": "arm64"}.get(machine, machine)
    build = f"nats-server-{_RELEASE}-{platform.system().lower()}-{architecture}"
    name = f"{build}.tar.gz"
    checksums = _download("SHA256SUMS").decode(errors="replace")
    listed = re.search(rf"^([0-9a-f]{{64}}) [ *]{re.escape(name)}$", checksums, re.MULTILINE)
    if not listed:
        raise _cannot_install(f"the release has no {name}")
    archive = _download(name)
    if hashlib.sha256(archive).hexdigest() != listed[1]:
        raise _cannot_install(f"{name} does not match its published checksum")
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        path = f"{build}/nats-server"
        member = files.extractfile(path) if path in files.getnames() else None
        if member is None:
            raise _cannot_install(f"{name} holds no nats-server")
        program = scratch / "nats-server"
        program.write_bytes(member.read())
    program.chmod(0o755)
    return program


def _download(name: str) -> bytes:
    url = f"{_RELEASES_URL}/{_RELEASE}/{name}"
    try:
        with urllib.request.urlopen(url, timeout=NATS_INSTALL_STEP_S) as response:
            return bytes(response.read())
    except OSError as error:
        raise _cannot_install(f"{url}: {error}") from error


def _cannot_install(cause: str) -> BatonError:
    return BatonError(
        Code.UNAVAILABLE,
        f"Could not install nats-server: {cause}\n"
        f"Put {_WANTED} on PATH, name it in NATS_SERVER, or set nats.url to a running server.",
    )
