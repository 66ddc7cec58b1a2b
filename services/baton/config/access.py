"""Certificates, and what each tenant may ask of a gateway. Paths start at `config_dir`."""

from pathlib import Path
from typing import Self

from pydantic import PositiveFloat, PositiveInt, model_validator

from baton.config.section import Section


class ServerTls(Section):
    """What a server identifies itself with, as PEM files."""

    cert_file: Path
    """Its certificate, followed by any intermediate ones."""
    key_file: Path
    """That certificate's private key."""


class ClientTls(Section):
    """How a client checks a server and, if the server asks, identifies itself. PEM files."""

    ca_file: Path | None = None
    """The authorities to trust. Absent: the system's."""
    cert_file: Path | None = None
    """Baton's own certificate, for a server that asks for one."""
    key_file: Path | None = None
    """That certificate's private key."""

    @model_validator(mode="after")
    def _pair(self) -> Self:
        if (self.cert_file is None) != (self.key_file is None):
            raise ValueError("cert_file and key_file go together")
        return self


class TenantLimits(Section):
    """How much one tenant may ask. Absent: no limit."""

    requests_per_s: PositiveFloat | None = None
    """At each gateway process. A second's worth may come at once."""
    max_backlog: PositiveInt | None = None
    """Tasks and batch rows that have been accepted and have not ended."""
