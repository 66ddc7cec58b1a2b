"""Keys for model servers: how they are read and sent, and how they are kept out of sight."""

import os
from urllib.parse import urlsplit

from baton.inference.backend import Misconfigured


def read_key(variable: str | None) -> str | None:
    """The key in the variable that `api_key_env` names. None only if it names none."""
    return os.environ.get(variable, "").strip() if variable else None


def authorization(key: str | None) -> dict[str, str]:
    """The headers that present a key, in HTTP or gRPC."""
    if key is None:
        return {}
    if not (key and key.isascii() and key.isprintable()):
        # The variable's name is not quoted: people put the key itself there by mistake.
        reason = "the environment variable that it names is not set, or holds no key"
        raise Misconfigured("api_key_env", reason)
    return {"authorization": f"Bearer {key}"}


def without_secrets(url: str) -> str:
    """An address may carry a password or a key, and this form goes into errors and metrics."""
    parts = urlsplit(url if "//" in url else f"//{url}")
    return parts.netloc.rpartition("@")[2] + parts.path
