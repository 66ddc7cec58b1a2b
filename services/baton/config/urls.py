"""The addresses of other servers."""

import re
from collections.abc import Collection
from urllib.parse import urlsplit


def names_server(url: str, schemes: Collection[str] = ("http", "https")) -> bool:
    """Whether the URL has one of the schemes, a host, and either a usable port or none."""
    try:
        parts = urlsplit(url)
        return parts.scheme in schemes and bool(parts.hostname) and parts.port != 0
    except ValueError:  # Its text can quote part of a password.
        return False


def names_grpc_server(url: str) -> bool:
    """Whether the text is HOST:PORT, with grpcs:// before it for TLS."""
    match = re.fullmatch(r"(?:grpcs://)?[^/@\s]+:([0-9]{1,5})", url)
    return match is not None and 0 < int(match[1]) <= 65535
