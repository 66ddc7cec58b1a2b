"""The addresses of other servers."""

from collections.abc import Collection
from urllib.parse import urlsplit


def names_server(url: str, schemes: Collection[str] = ("http", "https")) -> bool:
    """Whether the URL has one of the schemes, a host, and either a usable port or none."""
    try:
        parts = urlsplit(url)
        return parts.scheme in schemes and bool(parts.hostname) and parts.port != 0
    except ValueError:  # Its text can quote part of a password.
        return False
