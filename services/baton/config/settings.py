"""Everything that can be configured. Every key is optional."""

import re
from pathlib import Path
from typing import Annotated, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    ValidationInfo,
    field_validator,
)

from baton.config.access import ClientTls, ServerTls, TenantLimits
from baton.config.memory import MemorySettings
from baton.config.models import EmbeddingSettings, ModelSettings, default_models
from baton.config.section import Section
from baton.config.tools import PolicyRule, ToolSettings
from baton.config.tracing import TracingSettings
from baton.config.urls import names_server
from baton.config.webhooks import Webhook

_DAY_S = 24 * 60 * 60
_NATS_SCHEMES = ("nats", "tls", "ws", "wss")
_ADDRESS = re.compile(r"(?:\[(?P<ipv6>[0-9A-Fa-f:.]+)\]|(?P<host>[\w.-]+)):(?P<port>[0-9]{1,5})")


def split_address(address: str) -> tuple[str, int]:
    """The host and port of HOST:PORT, an IPv6 host without its brackets. Raises ValueError."""
    match = _ADDRESS.fullmatch(address)
    if not match or int(match["port"]) > 65535:
        raise ValueError("must be HOST:PORT, such as 127.0.0.1:8080, with a port up to 65535")
    return match["ipv6"] or match["host"], int(match["port"])


def _check_address(address: object) -> object:
    split_address(str(address))
    return address


Address = Annotated[str, BeforeValidator(_check_address)]
"""HOST:PORT to listen on. Port 0 picks a free one."""


def _check_nats_url(url: str) -> str:
    if not all(names_server(server.strip(), _NATS_SCHEMES) for server in url.split(",")):
        raise ValueError("must look like nats://HOST:4222; separate several servers with commas")
    return url


def _check_database_url(url: SecretStr) -> SecretStr:
    if not re.match(r"(sqlite|postgres|postgresql)(\+\w+)?://", url.get_secret_value()):
        raise ValueError("must look like postgresql://USER@HOST/DATABASE or sqlite:///FILE")
    return url


def _check_key(key: SecretStr) -> SecretStr:
    text = key.get_secret_value().strip()  # A secret made from a file ends in a line feed.
    if not re.fullmatch(r"[!-~]{16,}", text):
        raise ValueError("must be at least 16 ASCII characters, without spaces")
    return SecretStr(text)


class NatsSettings(Section):
    """The broker."""

    url: Annotated[str, AfterValidator(_check_nats_url)] | None = Field(default=None, repr=False)
    """One server, or several with commas between. Absent: a private nats-server."""
    user: str | None = None
    """With `password`."""
    password: SecretStr | None = None
    """Best given as BATON_NATS__PASSWORD."""
    token: SecretStr | None = None
    """In place of a user and password."""
    credentials_file: Path | None = None
    """A .creds file, which holds a user's JWT and seed."""
    tls: ClientTls | None = None
    """If present, even as {}, a server without TLS is refused."""
    replicas: int = Field(default=1, ge=1, le=5)
    """How many servers of a cluster hold each message."""
    partitions: int | None = Field(default=None, ge=1, le=64)
    """Over how many sets of streams tasks are spread. It can be raised at any time, and never
    falls. Absent: as many as `replicas`."""
    ack_wait_s: PositiveFloat = 15
    """How long a worker may be silent before its hops go to another."""
    duplicate_window_s: PositiveFloat = 120
    """How long the broker itself drops a repeated message."""
    id_retention_s: PositiveFloat = 7 * _DAY_S
    """How long submitting the id of an ended task creates nothing."""
    max_bytes: PositiveInt | None = None
    """How much Baton may store in the broker."""
    sync_always: bool = True
    """Whether the private server, or the chart's, syncs each write. False trades safety from a
    power cut for speed."""

    @field_validator("partitions")
    @classmethod
    def _need_shared_server(cls, partitions: int | None, info: ValidationInfo) -> int | None:
        if (partitions or 1) > 1 and info.data.get("url", "") is None:
            raise ValueError("needs nats.url: a private server gains nothing from more than one")
        return partitions

    @property
    def partitions_wanted(self) -> int:
        return self.partitions or self.replicas


class DatabaseSettings(Section):
    """Where results and trails are kept."""

    url: Annotated[SecretStr, AfterValidator(_check_database_url)] | None = None
    """Absent: SQLite in `data_dir`."""
    retention_days: PositiveFloat | None = None
    """How long an ended task's records are kept. Absent: for ever."""


class GatewaySettings(Section):
    """Where the API listens, and whom it serves."""

    grpc: Address = "127.0.0.1:50051"
    """HOST:PORT of the gRPC API."""
    http: Address = "127.0.0.1:8080"
    """HOST:PORT of the HTTP API, the console and the probes."""
    tls: ServerTls | None = None
    """For both addresses, but not for `workers.http`."""
    bootstrap_key: Annotated[SecretStr, AfterValidator(_check_key)] | None = None
    """An operator's API key that needs no database. With one, every request needs a key."""
    insecure: bool = False
    """Whether to serve anybody while there are no keys, and not just this user on loopback."""
    limits: TenantLimits = TenantLimits()
    """For each tenant."""
    tenants: dict[str, TenantLimits] = Field(default_factory=dict)
    """Exceptions to `limits`, by tenant."""


class WorkerSettings(Section):
    """The processes that take hops."""

    slots: PositiveInt = 1024
    """How many hops a service works on at once, in each process."""
    processes: int = Field(default=1, ge=1, le=256)
    """Above 1, a command runs its executor in that many child processes, to use more cores."""
    drain_s: NonNegativeFloat = 25
    """How long a stopping process has to finish its hops and chat replies."""
    http: Address | None = None
    """HOST:PORT of the probes and metrics. Absent: `gateway.http`, or else any local port."""


class LogSettings(Section):
    """What is written to standard error."""

    level: Literal["debug", "info", "warning", "error"] = "info"
    """The least severe that is written."""
    format: Literal["text", "json"] = "text"
    """For people, or one object a line."""

    @field_validator("level", mode="before")
    @classmethod
    def _ignore_case(cls, level: object) -> object:
        return level.lower() if isinstance(level, str) else level


class Settings(Section):
    """The whole configuration. Only `load_settings` reads a file and the environment."""

    model_config = ConfigDict(validate_default=True)

    config_dir: Path = Field(default_factory=Path.cwd)
    """The folder of the configuration file, where relative paths start. Not a key of that file."""
    data_dir: Path = Path(".baton")
    """Where the private broker and SQLite keep their files."""
    nats: NatsSettings = NatsSettings()
    database: DatabaseSettings = DatabaseSettings()
    gateway: GatewaySettings = GatewaySettings()
    workers: WorkerSettings = WorkerSettings()
    log: LogSettings = LogSettings()
    tracing: TracingSettings = TracingSettings()
    models: dict[str, ModelSettings] = Field(default_factory=default_models)
    embedding: EmbeddingSettings = EmbeddingSettings()
    memory: MemorySettings = MemorySettings()
    tools: ToolSettings = ToolSettings()
    policy: tuple[PolicyRule, ...] = ()
    """The first rule that matches a tool call decides it. No match: permit."""
    webhooks: dict[str, Webhook] = Field(default_factory=dict)

    @field_validator("data_dir")
    @classmethod
    def _anchor(cls, path: Path, info: ValidationInfo) -> Path:
        try:
            return Path(info.data["config_dir"], path.expanduser())
        except RuntimeError as error:
            raise ValueError(f"{path.parts[0]} names no home folder") from error
