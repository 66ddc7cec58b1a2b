"""The `webhooks` section."""

import base64
import os
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Annotated

from pydantic import AfterValidator, Field

from baton.config.section import Section
from baton.config.urls import names_server
from baton.core.errors import BatonError, Code
from baton.core.problems import suggest

EVENT_TYPES = (
    *("task.succeeded", "task.filtered", "task.failed", "task.cancelled"),
    *("batch.finished", "batch.cancelled", "batch.paused"),
    "question.asked",
)
_SHORTEST_KEY_BYTES = 24


def signing_keys(secrets: str) -> list[bytes]:
    """The keys in one secret, or in several with spaces between. Raises ValueError."""
    encoded = [each.removeprefix("whsec_").rstrip("=") for each in secrets.split()]
    keys = [base64.b64decode(each + "=" * (-len(each) % 4), validate=True) for each in encoded]
    if min(map(len, keys), default=0) < _SHORTEST_KEY_BYTES:
        raise ValueError("a key is too short")
    return keys


def _check_url(url: str) -> str:
    if not names_server(url):
        raise ValueError("must look like https://HOST/PATH")
    return url


def _types_matching(glob: str) -> list[str]:
    return [each for each in EVENT_TYPES if fnmatchcase(each, glob)]


def _check_event(glob: str) -> str:
    if not _types_matching(glob):
        hint = suggest(glob, EVENT_TYPES) or f"; the events are {', '.join(EVENT_TYPES)}"
        raise ValueError(f"matches no event{hint}")
    return glob


class Webhook(Section):
    """A receiver of events. Baton posts them nowhere else."""

    url: Annotated[str, AfterValidator(_check_url)] = Field(repr=False)
    """Where to post. No redirect is followed."""
    secret_env: str = Field(min_length=1)
    """The variable that holds the signing secret. Only recorders need it.

    A secret is whsec_ and at least 24 random bytes in base64.
    """
    events: tuple[Annotated[str, AfterValidator(_check_event)], ...] = Field(("*",), min_length=1)
    """Types of event, such as `task.failed`, or globs, such as `batch.*`."""
    tenants: tuple[str, ...] | None = Field(default=None, min_length=1)
    """Whose events it gets. Absent: every tenant's."""
    rows: bool = False
    """Whether each row of a batch has a `task.*` event, as a single task does.

    It comes before `distinct` or a target can filter the row. A receiver's events share one queue,
    so give these a webhook of their own.
    """

    @cached_property
    def types(self) -> frozenset[str]:
        return frozenset(each for glob in self.events for each in _types_matching(glob))

    def serves(self, tenant: str) -> bool:
        return self.tenants is None or tenant in self.tenants

    def wants(self, event_type: str, tenant: str, batch_id: str) -> bool:
        is_of_row = bool(batch_id) and event_type.startswith("task.")
        return event_type in self.types and self.serves(tenant) and (self.rows or not is_of_row)

    def read_keys(self, name: str) -> list[bytes]:
        """The signing keys of the webhook that has this name. Raises INVALID_CONFIG."""
        secrets = os.environ.get(self.secret_env, "")
        try:
            return signing_keys(secrets)
        except ValueError:
            # The variable's name is not quoted: people put the secret itself there by mistake.
            flaw = "holds something else" if secrets else "is not set"
            raise BatonError(
                Code.INVALID_CONFIG,
                f"webhooks.{name}.secret_env must name a variable that holds whsec_ and at least "
                f"24 random bytes in base64, and that variable {flaw}. To make a secret: "
                'echo "whsec_$(openssl rand -base64 32)"',
            ) from None
