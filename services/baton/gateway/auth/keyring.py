"""Which keys are good, held in memory so that checking one costs a hash and a look-up.

The copy is compared with the database every second, and at once when an unknown key arrives.
While the database is away:

- Stored keys stop working once the copy is too old to trust, since one may have been revoked.
- The operator's keys go on working: they are not stored.
- A gateway without keys goes on serving its owner, unless the broker says that one has been made.
  That flag is set before the first key is stored, so not even a gateway that starts in an outage
  can miss it.
"""

import asyncio
import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256

import sqlalchemy as sa
import structlog
from sqlalchemy.exc import SQLAlchemyError

from baton.broker.jetstream import flags
from baton.broker.mesh import Mesh
from baton.core import limits
from baton.core.errors import BatonError, Code
from baton.gateway.auth.callers import Caller
from baton.records.database import Database
from baton.records.tables.api import api_keys
from baton.system.waiting import wait_at_most

log = structlog.get_logger()

KEY_PREFIX = "baton_"

_ANONYMOUS = Caller(operator=True)
_NOT_THE_OWNER = (
    "this gateway has no API keys, so it serves only connections that the kernel shows to be of "
    "the user who started it. That user can make a key with `baton keys create`"
)
_LEAST_PAUSE_S = 0.05
"""Between two readings, however many unknown keys arrive."""


def new_secret() -> str:
    return f"{KEY_PREFIX}{secrets.token_hex(24)}"


def digest_of(secret: str) -> bytes:
    """A fast hash will do: secrets are too random to guess."""
    return sha256(secret.encode(errors="replace")).digest()


def bearer(authorization: str | None) -> str | None:
    """The key in an `authorization` header."""
    if authorization is None:
        return None
    scheme, _, secret = authorization.strip().partition(" ")
    if scheme.lower() != "bearer":
        raise BatonError(Code.UNAUTHENTICATED, "send the API key as `authorization: Bearer KEY`")
    return secret.strip()


class Keyring:
    """Turns a key, or the lack of one, into a caller."""

    def __init__(self, mesh: Mesh, database: Database) -> None:
        self._bus = mesh.bus
        self._database = database
        self._serves_anybody = mesh.settings.gateway.insecure
        self.local_secret = new_secret()
        """For the commands of the user who started this process."""
        operators = {digest_of(self.local_secret): ""}
        if bootstrap := mesh.settings.gateway.bootstrap_key:
            operators[digest_of(bootstrap.get_secret_value())] = "bootstrap"
        self._operators = {
            digest: Caller(name=name, digest=digest, operator=True)
            for digest, name in operators.items()
        }
        self._stored: dict[bytes, Caller] = {}
        self._counts = (0, 0)
        self._trusted_until = 0.0
        self._guarded: bool | None = True if bootstrap else None
        self._flagged = False
        self._wanted = asyncio.Event()
        self._next_reading = asyncio.Event()

    async def identify(self, secret: str | None, is_owner: Callable[[], bool]) -> Caller:
        """The key's holder. Raises UNAUTHENTICATED, or UNAVAILABLE if there is no telling."""
        digest = None if secret is None else digest_of(secret)
        try:
            caller = self._holder(digest)
        except BatonError:
            if digest is None and self._guarded:
                raise
            await self.refresh()
            caller = self._holder(digest)
        if digest is None and not (self._serves_anybody or is_owner()):
            raise BatonError(Code.UNAUTHENTICATED, _NOT_THE_OWNER)
        return caller

    async def confirm(self, caller: Caller) -> None:
        """Raise if a caller that was let in would no longer be."""
        try:
            self._holder(caller.digest)
        except BatonError:
            await self.refresh()
            self._holder(caller.digest)

    async def is_guarded(self) -> bool:
        """Whether requests are known to need a key."""
        if self._guarded is None:
            await self.refresh()
        return bool(self._guarded)

    async def announce(self) -> None:
        """Tell every gateway, present and future, that there are keys."""
        if not self._flagged:
            await flags.set_flag(self._bus, flags.KEYS_EXIST)
            self._flagged = True

    async def refresh(self) -> None:
        """Wait for the end of a reading that has yet to begin."""
        self._wanted.set()
        await self._next_reading.wait()

    async def keep_current(self) -> None:
        """Read the keys again and again."""
        while True:
            reading, self._next_reading = self._next_reading, asyncio.Event()
            self._wanted.clear()
            with suppress(BatonError):  # The broker is away: what was known stands.
                await self._read()
            reading.set()
            await asyncio.sleep(_LEAST_PAUSE_S)
            await wait_at_most(self._wanted, limits.KEY_REFRESH_S)

    def _holder(self, digest: bytes | None) -> Caller:
        if digest is None:
            if self._guarded is False:
                return _ANONYMOUS
            if self._guarded:
                message = "this gateway needs an API key: set BATON_API_KEY, or send a bearer token"
                raise BatonError(Code.UNAUTHENTICATED, message)
        elif digest in self._operators:
            return self._operators[digest]
        elif time.monotonic() < self._trusted_until:
            if digest in self._stored:
                return self._stored[digest]
            raise BatonError(Code.UNAUTHENTICATED, "the API key is unknown here, or revoked")
        raise BatonError(Code.UNAVAILABLE, "keys cannot be checked while the database is away")

    async def _read(self) -> None:
        try:
            async with asyncio.timeout(limits.KEY_TRUST_S):
                await self._read_database()
        except (BatonError, TimeoutError, SQLAlchemyError) as error:
            log.debug("cannot read the API keys", cause=str(error))
            self._guarded = self._guarded or await flags.is_set(self._bus, flags.KEYS_EXIST)
        else:
            made = self._counts[0] > 0
            self._guarded = self._guarded or made
            if made:
                await self.announce()  # The broker may be newer than the keys.

    async def _read_database(self) -> None:
        began = time.monotonic()
        # Keys are only ever added or revoked, so any change shows in one of these counts.
        counting = sa.select(sa.func.count(), sa.func.count(api_keys.c.revoked_at_s))
        async with self._database.connect() as connection:
            made, revoked = (await connection.execute(counting)).one()
            if (made, revoked) != self._counts:
                good = sa.select(api_keys).where(api_keys.c.revoked_at_s.is_(None))
                self._stored = {
                    key.digest: Caller(
                        key.tenant, key.name or key.key_id, frozenset(key.roles), key.digest
                    )
                    for key in await connection.execute(good)
                }
                self._counts = made, revoked
        self._trusted_until = began + limits.KEY_TRUST_S
