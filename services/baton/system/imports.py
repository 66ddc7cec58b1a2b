"""Importing libraries without the parts of them that Baton never uses.

Most of the time before a command's first result goes on imports.
"""

import sys
import threading
from importlib import import_module
from importlib.util import find_spec, module_from_spec

_ONE_AT_A_TIME = threading.Lock()


def import_structlog() -> None:
    """Without Rich, which is most of its cost. It is for tracebacks, and Baton's are plain."""
    if "rich" in sys.modules:
        return
    sys.modules["rich"] = None  # type: ignore[assignment]  # As if it were not installed.
    try:
        import_module("structlog")
    finally:
        del sys.modules["rich"]


def import_sqlalchemy() -> None:
    """With its async engines and SQLite's dialect. The ORM is left until somebody wants it."""
    names = "AsyncConnection", "AsyncEngine", "create_async_engine"
    with _ONE_AT_A_TIME:
        _import_part("sqlalchemy.ext.asyncio", "engine", *names)
    import_module("sqlalchemy.dialects.sqlite")


def _import_part(package: str, part: str, *names: str) -> None:
    """The package has those names of one part. Asking it for any other runs its `__init__`."""
    if package in sys.modules:
        return
    spec = find_spec(package)
    assert spec
    module = sys.modules[package] = module_from_spec(spec)
    parent, _, own_name = package.rpartition(".")
    setattr(sys.modules[parent], own_name, module)
    loaded = import_module(f"{package}.{part}")

    def complete(name: str) -> object:
        assert spec.loader
        if vars(module).pop("__getattr__", None):
            spec.loader.exec_module(module)
        return getattr(module, name)

    vars(module).update({name: getattr(loaded, name) for name in names}, __getattr__=complete)
