"""A stack for one user's command, and the way that their other commands find it."""

import fcntl
import secrets
from collections.abc import AsyncIterator, Collection, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path

from pydantic import SecretStr

from baton.config.settings import GatewaySettings, Settings
from baton.core.errors import BatonError, Code

_ANY_PORT = "127.0.0.1:0"
_DRAIN_S = 0.5
"""Ctrl-C should be prompt. Hops that are handed back carry on in the next run."""


@asynccontextmanager
async def private_stack(
    settings: Settings, names: Collection[str] | None = None
) -> AsyncIterator[str]:
    """Run those services, or all, for the length of a block. Gives the gateway's address."""
    from baton.stack.services import SERVICES, run_services

    running_at = (advertised(settings) or "").rpartition("@")[2]
    if settings.nats.url is None and running_at == settings.gateway.grpc:
        message = f"`baton up` is using {settings.data_dir}: give it the work, with --server"
        raise BatonError(Code.CONFLICT, f"{message} {running_at}")
    own = settings.model_copy(
        update={
            "gateway": _private_gateway(),
            "workers": settings.workers.model_copy(update={"drain_s": _DRAIN_S}),
        }
    )
    alone = settings.nats.url is None and "executor" in (names or SERVICES)
    async with run_services(own, names or SERVICES, shelve=alone) as running:
        assert running.local is not None
        with advertising(settings, running.local):
            yield running.local


def _private_gateway() -> GatewaySettings:
    """One with a key that nobody has, since other users of the machine can reach loopback too."""
    unknown = SecretStr(secrets.token_hex(24))
    return GatewaySettings(grpc=_ANY_PORT, http=_ANY_PORT, bootstrap_key=unknown)


@contextmanager
def advertising(settings: Settings, address: str) -> Iterator[None]:
    """Leave a gateway's address in the data folder. The lock on it shows that it is current."""
    settings.data_dir.mkdir(parents=True, exist_ok=True)
    _address_file(settings).touch(0o600)  # The address holds a key.
    with _address_file(settings).open("a") as file:
        with suppress(BlockingIOError):  # Another stack on the same broker will do as well.
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            file.truncate(0)
            print(address, file=file, flush=True)
        yield


def advertised(settings: Settings) -> str | None:
    """The address of a gateway that is running on this data folder."""
    with suppress(FileNotFoundError, NotADirectoryError), _address_file(settings).open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return file.read().strip() or None
    return None


def _address_file(settings: Settings) -> Path:
    return settings.data_dir / "gateway.address"
