"""The secrets that the configuration holds or names, and their removal from what tools say.

Besides variables that it names, those are NATS's password or token, the bootstrap key, passwords in
URLs, literal `env` or `headers` values with names such as Authorization or API_KEY, and in an MCP
`command` a bearer token or the value of a flag such as --api-key. A result is searched only for
long ones, since a short one may be an ordinary word.
"""

import os
import re
from collections.abc import Iterator, Mapping
from urllib.parse import parse_qsl, unquote, urlsplit

from baton.config.settings import Settings
from baton.core import limits
from baton.core.errors import BatonError
from baton.core.jsonvalue import Json

_REFERENCE = re.compile(r"\$\{(\w+)\}")
_SECRET_NAME = re.compile("auth|cookie|credential|key|passw|secret|token", re.IGNORECASE)
_IN_COMMAND = re.compile(
    r"(?:^--[\w-]*(?:key|password|secret|token)[=\n](?!--)|Bearer )(.+)",
    re.IGNORECASE | re.MULTILINE,
)
"""Among a command's arguments, one to a line."""
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "all_proxy", "no_proxy")
_MARK = "[secret]"
# Results are data: a weak password such as "postgres" may well be in one as an ordinary word.
_SHORTEST_IN_RESULTS = 12
_SHORTEST_IN_ERRORS = 4


def expand(values: Mapping[str, str]) -> dict[str, str]:
    """The values with each ${NAME} replaced by that environment variable. Raises LookupError."""

    def look_up(reference: re.Match[str]) -> str:
        if reference[1] not in os.environ:
            raise LookupError(f"the environment variable {reference[1]} is not set")
        return os.environ[reference[1]]

    return {name: _REFERENCE.sub(look_up, value) for name, value in values.items()}


def proxy_variables() -> dict[str, str]:
    """Those of the environment, which a program needs to reach the network as Baton does."""
    return {name: value for name, value in os.environ.items() if name.lower() in _PROXY_VARIABLES}


class Secrets:
    """Recognises the exact text of each secret. One that a tool has re-encoded gets through."""

    def __init__(self, settings: Settings) -> None:
        # Longest first, so that a secret that contains another goes whole.
        found = sorted({secret.strip() for secret in _find(settings)}, key=len, reverse=True)
        self._in_errors = [secret for secret in found if len(secret) >= _SHORTEST_IN_ERRORS]
        self._in_results = [secret for secret in found if len(secret) >= _SHORTEST_IN_RESULTS]

    def hide_in_error(self, message: str) -> str:
        """The message without secrets."""
        return _hide(message, self._in_errors)

    def clean(self, error: BatonError) -> BatonError:
        """An error from the user's code, made fit to be stored and shown."""
        message = self.hide_in_error(error.message)  # Before clipping can cut a secret in two.
        if len(message) > limits.TOOL_ERROR_CHARS:
            message = message[: limits.TOOL_ERROR_CHARS] + "…"
        message = message.encode(errors="backslashreplace").decode()
        return BatonError(error.code, message, traceback=self.hide_in_error(error.traceback))

    def hide_in_result(self, value: Json) -> Json:
        """The value without secrets, at any depth."""
        if not self._in_results:
            return value
        if isinstance(value, dict):
            return {self.hide_in_result(k): self.hide_in_result(v) for k, v in value.items()}
        if isinstance(value, list):
            return [self.hide_in_result(item) for item in value]
        return _hide(value, self._in_results) if isinstance(value, str) else value


def _hide(text: str, secrets: list[str]) -> str:
    for secret in secrets:
        text = text.replace(secret, _MARK)
    return text


def _find(settings: Settings) -> Iterator[str]:
    held = (settings.nats.password, settings.nats.token, settings.gateway.bootstrap_key)
    yield from (secret.get_secret_value() for secret in held if secret)
    urls = (settings.nats.url or "").split(",")
    urls += proxy_variables().values()
    if settings.database.url:
        urls.append(settings.database.url.get_secret_value())
    for model in settings.models.values():
        urls += model.urls
        yield os.environ.get(model.api_key_env or "", "")
    for webhook in settings.webhooks.values():
        urls.append(webhook.url)
        yield from os.environ.get(webhook.secret_env, "").replace("whsec_", "").split()
    for server in settings.tools.mcp.values():
        urls.append(server.url or "")
        urls += re.findall(r"\w+://\S+", " ".join(server.command))
        yield from _IN_COMMAND.findall("\n".join(server.command))
        for name, value in (server.env | server.headers).items():
            if references := _REFERENCE.findall(value):
                yield from (os.environ.get(variable, "") for variable in references)
            elif _SECRET_NAME.search(name):
                yield from (value, value.rpartition(" ")[2])  # With and without "Bearer".
    for url in urls:
        yield from _in_url(url.strip())


def _in_url(url: str) -> Iterator[str]:
    try:
        parts = urlsplit(url)
    except ValueError:
        yield url
        return
    # NATS takes a token in the place of a user's name.
    password = parts.password or (parts.username if parts.scheme in ("nats", "tls") else "") or ""
    yield from (password, unquote(password))
    yield from (value for name, value in parse_qsl(parts.query) if _SECRET_NAME.search(name))
