"""Importing a library without the part of it that Baton never uses.

Most of the time before a command's first result goes on imports.
"""

import sys
from importlib import import_module


def import_structlog() -> None:
    """Without Rich, which is most of its cost. It is for tracebacks, and Baton's are plain."""
    if "rich" in sys.modules:
        return
    sys.modules["rich"] = None  # type: ignore[assignment]  # As if it were not installed.
    try:
        import_module("structlog")
    finally:
        del sys.modules["rich"]
