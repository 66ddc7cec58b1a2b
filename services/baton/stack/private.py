"""A stack for one user's command, and the way that their other commands find it."""

import fcntl
from collections.abc import AsyncIterator, Collection, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path

from baton.config.settings import Settings

_ANY_PORT = "127.0.0.1:0"
_DRAIN_S = 0.5
"""Ctrl-C should be prompt. Hops that are handed back carry on in the next run."""


@asynccontextmanager
async def private_stack(
    settings: Settings, names: Collection[str] | None = None
) -> AsyncIterator[str]:
    """Run those services, or all, for the length of a block. Gives the gateway's address."""
    from baton.stack.services import SERVICES, run_services

    own = settings.model_copy(
        update={
            "gateway": settings.gateway.model_copy(update={"grpc": _ANY_PORT, "http": _ANY_PORT}),
            "workers": settings.workers.model_copy(update={"drain_s": _DRAIN_S}),
        }
    )
    async with run_services(own, names or SERVICES) as running:
        assert running.grpc is not None
        with advertising(settings, running.grpc):
            yield running.grpc


@contextmanager
def advertising(settings: Settings, address: str) -> Iterator[None]:
    """Leave a gateway's address in the data folder. The lock on it shows that it is current."""
    settings.data_dir.mkdir(parents=True, exist_ok=True)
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
