"""A stack for one user's command, and the way that their other commands find it."""

import asyncio
import fcntl
import secrets
import shutil
from collections.abc import AsyncIterator, Callable, Collection, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager, nullcontext, suppress
from pathlib import Path

from pydantic import SecretStr

from baton.config.settings import GatewaySettings, Settings
from baton.core import limits
from baton.core.errors import BatonError, Code
from baton.tools import versions

_ANY_PORT = "127.0.0.1:0"
_DISK_POLL_S = 0.5
_ROOM_TO_WORK = 2 * limits.DISK_RESERVE_BYTES
_DRAIN_S = 0.5
"""Ctrl-C should be prompt. Hops that are handed back carry on in the next run."""


@asynccontextmanager
async def private_stack(
    settings: Settings, names: Collection[str] | None = None
) -> AsyncIterator[str]:
    """Run those services, or all, for the length of a block. Gives the gateway's address."""
    from baton.stack.services import SERVICES, run_services

    _require_records(settings)
    make_data_folder(settings)
    own = settings.model_copy(
        update={
            "gateway": _private_gateway(),
            "workers": settings.workers.model_copy(update={"drain_s": _DRAIN_S}),
        }
    )
    alone = settings.nats.url is None and names is None
    if settings.nats.url is None:
        _require_room(settings, _ROOM_TO_WORK if alone else limits.MIB)
    async with run_services(own, names or SERVICES, suspend=alone, with_http=False) as running:
        assert running.local is not None
        async with running.mesh.vital(_watch_disk(settings)) if alone else nullcontext():
            with advertising(settings, running.local, lasting=False):
                yield running.local


async def _watch_disk(settings: Settings) -> None:
    """Stop while there is still room to stop in order. Nobody else would make any."""
    while True:
        _require_room(settings, _ROOM_TO_WORK)
        await asyncio.sleep(_DISK_POLL_S)


def _require_room(settings: Settings, least_bytes: int) -> None:
    with suppress(OSError):  # Whatever needs the folder says what is wrong with it.
        if (free := shutil.disk_usage(settings.data_dir).free) < least_bytes:
            message = (
                f"the disk that holds {settings.data_dir} is full ({free // limits.MIB} MiB left). "
                "Free some space and run the same command again, which carries on"
            )
            raise BatonError(Code.OVERLOADED, message)


def _require_records(settings: Settings) -> None:
    """In a deployed worker, a recorder would move everyone's results into a new SQLite file."""
    deployed = settings.nats.url and settings.workers.http
    if deployed and not settings.database.url and not (settings.data_dir / "baton.db").exists():
        message = (
            "this is a deployment's configuration, and it names no database: give --server, or "
            "run the command beside the gateway"
        )
        raise BatonError(Code.INVALID_CONFIG, message)


def _private_gateway() -> GatewaySettings:
    """One with a key that nobody has, since other users of the machine can reach loopback too."""
    unknown = SecretStr(secrets.token_hex(24))
    return GatewaySettings(grpc=_ANY_PORT, http=_ANY_PORT, bootstrap_key=unknown)


def make_data_folder(settings: Settings) -> None:
    """Create it for this user alone, and out of git's sight, since it holds rows and a key.

    One that exists may hold the user's own files. If this fails, whatever needs the folder says so.
    """
    with suppress(OSError):
        settings.data_dir.mkdir(mode=0o700, parents=True)
        (settings.data_dir / ".gitignore").write_text("*\n")


@contextmanager
def advertising(settings: Settings, address: str, *, lasting: bool = True) -> Iterator[None]:
    """Leave a gateway's address in the data folder. The lock on it shows that it is current."""
    make_data_folder(settings)
    path = _address_file(settings, lasting=lasting)
    with ExitStack() as held:
        # Another stack on the same broker may have the lock, and will do as well. In a container
        # the folder may be read-only, and other commands then start stacks of their own.
        with suppress(OSError):
            path.touch(0o600)  # The address holds a key.
            file = held.enter_context(path.open("a"))
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            file.truncate(0)
            print(address, _fingerprint(settings) if lasting else "", file=file, flush=True)
        yield


def advertised(settings: Settings) -> str | None:
    """The address of any gateway on this data folder."""
    found = _advertisement(settings, lasting=True) or _advertisement(settings, lasting=False)
    return found[0] if found else None


def lasting_address(settings: Settings, tell: Callable[[str], None]) -> str | None:
    """That of the folder's `baton up`, to give work to. It must do that as `settings` say."""
    if not (found := _advertisement(settings, lasting=True)):
        return None
    address, fingerprint = found
    if fingerprint != _fingerprint(settings):
        message = (
            f"`baton up` is using {settings.data_dir} with other models, tools, code or policy: "
            "restart it, or give its address with --server to use it as it is"
        )
        raise BatonError(Code.CONFLICT, message)
    tell(f"Using the `baton up` on {settings.data_dir}")
    return address


def _advertisement(settings: Settings, *, lasting: bool) -> list[str]:
    with suppress(OSError), _address_file(settings, lasting=lasting).open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return file.read().split()
    return []


def _fingerprint(settings: Settings) -> str:
    deciding = settings.model_dump_json(include={"models", "tools", "policy"})
    return versions.digest(deciding, versions.of_code(settings.tools, settings.config_dir))


def _address_file(settings: Settings, *, lasting: bool) -> Path:
    return settings.data_dir / ("gateway.address" if lasting else "private.address")
