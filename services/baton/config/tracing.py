"""The `tracing` section."""

from urllib.parse import urlsplit

from pydantic import Field, field_validator

from baton.config.section import Section
from baton.config.urls import names_server


class TracingSettings(Section):
    """Where tasks' traces go, and what is in them."""

    url: str | None = Field(default=None, repr=False)
    """An OpenTelemetry collector's OTLP/HTTP address. Absent: nothing is traced."""
    sample: float = Field(default=1.0, ge=0, le=1)
    """The share of tasks that are traced. A caller's traceparent decides for its own task."""
    content: bool = False
    """Whether spans hold prompts, answers, tools' arguments and error messages."""

    @field_validator("url")
    @classmethod
    def _complete_url(cls, url: str | None) -> str | None:
        if url is None:
            return None
        if not names_server(url):
            raise ValueError("must be an OTLP/HTTP address, like http://HOST:4318")
        parts = urlsplit(url)
        return url if parts.path.strip("/") else parts._replace(path="/v1/traces").geturl()
