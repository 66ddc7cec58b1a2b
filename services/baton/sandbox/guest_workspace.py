"""Carries a guest's variables and files to its next run. It runs inside the sandbox.

They are saved as values and never made again by running earlier code, so a random number or the
time stays what it was. What cannot be saved is dropped by name: later code that wants it fails,
and is told why.

Functions, classes, imports, the `decimal` context and the sequence of a seeded `random` are kept.
Other settings of modules and the current folder are not. When there is too much, the largest things
are dropped.
"""

import functools
import importlib
import importlib.util
import io
import os
import pickle
import sys
import types
import zlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import cloudpickle

_CACHED_FUNCTION = type(functools.cache(int))
_RECURSION = 3000
"""Code may have raised the limit so far that pickling would overflow the stack."""
_LOST_REMEMBERED = 50
_EVERY_VARIABLE = ""


class _TooLarge(Exception):
    def __str__(self) -> str:
        return "it is too large"


class _Bounded(io.BytesIO):
    def __init__(self, room_bytes: int) -> None:
        super().__init__()
        self._room_bytes = room_bytes

    def write(self, data: Any) -> int:
        if self.tell() + memoryview(data).nbytes > self._room_bytes:
            raise _TooLarge
        return super().write(data)


class _NextGlobals:
    """Stands for the next run's globals, which a function must share and not have a copy of."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _main_globals, ()


def _main_globals() -> dict[str, Any]:
    return vars(sys.modules["__main__"])


def _cached(function: Callable[..., Any], options: dict[str, Any]) -> Any:
    return functools.lru_cache(**options)(function)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, _CACHED_FUNCTION):
            return _cached, (value.__wrapped__, value.cache_parameters())
        if isinstance(value, io.TextIOWrapper):  # It would come back as a copy of its text.
            raise TypeError("it is a file that was opened. Open it again")
        return super().reducer_override(value)


class Workspace:
    """Making one restores what the file `fd` holds. `save` writes to the same file."""

    def __init__(self, main: types.ModuleType, code: str, fd: int, room_bytes: int) -> None:
        self._names, self._room_bytes = vars(main), room_bytes
        self._file = os.fdopen(fd, "r+b")
        self._folder = os.environ["HOME"]
        self._is_seeded = "seed(" in code
        self._lost: dict[str, str] = {}
        self._own = set(self._names) | {"__builtins__", "__annotations__", "__warningregistry__"}
        self._file.seek(0)
        try:
            if contents := self._file.read():
                self._restore(**pickle.loads(zlib.decompress(contents)))
        except Exception as error:  # noqa: BLE001 - loading runs the code's own methods
            for name in self._names.keys() - self._own:
                del self._names[name]
            self._lost[_EVERY_VARIABLE] = str(error)

    def explained(self, error: str) -> str:
        """The code's error, and what became of anything lost that it mentions."""
        notes = [
            f"{name or 'Everything'} was dropped after an earlier call: {why}"
            for name, why in self._lost.items()
            if (f"'{name}'" if name else "NameError") in error
        ]
        return "\n".join([error, *notes])

    def save(self) -> None:
        if not self._room_bytes:
            return
        sys.setrecursionlimit(_RECURSION)
        variables = {name: each for name, each in self._names.items() if name not in self._own}
        for name, value in variables.items():
            self._lost.pop(name, None)
            with suppress(Exception):
                if isinstance(value, io.IOBase):
                    value.flush()
        files = self._files()
        room_bytes = self._room_bytes - sum(len(data or b"") for data in files.values())
        state = {
            "files": files,
            "python": importlib.util.MAGIC_NUMBER,
            "modules": _submodules(variables),
            "variables": self._pickled(variables, room_bytes),
            "settings": self._settings(),
            "lost": dict(list(self._lost.items())[-_LOST_REMEMBERED:]),
        }
        self._file.seek(0)
        self._file.truncate()
        if variables or files or self._lost:
            self._file.write(zlib.compress(pickle.dumps(state), 1))
        self._file.flush()

    def _restore(
        self,
        *,
        files: dict[str, bytes | None],
        python: bytes,
        modules: list[str],
        variables: bytes,
        settings: dict[str, bytes],
        lost: dict[str, str],
    ) -> None:
        self._lost = lost
        for path, data in files.items():
            if data is None:
                os.mkdir(path)
            else:
                with open(path, "wb") as file:
                    file.write(data)
        if python != importlib.util.MAGIC_NUMBER:
            raise ValueError("this executor has another version of Python")
        for name in modules:
            with suppress(ImportError):
                importlib.import_module(name)
        self._names.update(pickle.loads(variables))
        if "decimal" in settings:
            importlib.import_module("decimal").setcontext(pickle.loads(settings["decimal"]))
        if "random" in settings:
            importlib.import_module("random").setstate(pickle.loads(settings["random"]))
            self._is_seeded = True

    def _settings(self) -> dict[str, bytes]:
        """Those of modules, without which results would quietly differ. An unseeded generator is
        left out, or samples that start from one workspace would all draw the same numbers."""
        settings = {}
        if decimal := sys.modules.get("decimal"):
            settings["decimal"] = pickle.dumps(decimal.getcontext())
        if self._is_seeded and (random := sys.modules.get("random")):
            settings["random"] = pickle.dumps(random.getstate())
        return settings

    def _files(self) -> dict[str, bytes | None]:
        """Each folder, as None, and as many files as fit, the smallest first."""
        os.chdir(self._folder)
        found: dict[str, bytes | None] = {}
        sizes = {}
        for folder, _, names in os.walk(os.curdir):
            found[folder] = None
            for path in (os.path.normpath(f"{folder}/{name}") for name in names):
                with suppress(OSError):  # A thread may have just removed it.
                    sizes[path] = os.path.getsize(path)
        del found[os.curdir]
        room_bytes = self._room_bytes
        for path in sorted(sizes, key=lambda path: (sizes[path], path)):
            try:
                if (room_bytes := room_bytes - sizes[path]) < 0:
                    raise _TooLarge
                with open(path, "rb") as file:
                    found[path] = file.read()
            except (OSError, _TooLarge) as error:
                self._lost[path] = str(error)
        return found

    def _pickled(self, variables: dict[str, Any], room_bytes: int) -> bytes:
        """All in one pickle, so that two names for one object stay that."""
        with suppress(Exception):
            return self._dump(variables, room_bytes)
        sizes = {}
        for name, value in variables.items():
            try:
                sizes[name] = len(self._dump(value, room_bytes))
            except Exception as error:  # noqa: BLE001 - whatever a value's own methods raise
                self._lost[name] = str(error)[:200] or type(error).__name__
        kept = sorted(sizes, key=sizes.__getitem__)
        while kept:
            with suppress(Exception):
                return self._dump({name: variables[name] for name in kept}, room_bytes)
            self._lost[kept.pop()] = str(_TooLarge())
        return pickle.dumps({})

    def _dump(self, value: Any, room_bytes: int) -> bytes:
        # Empty, as the next run's is, so that nothing is saved as a mere name in it.
        sys.modules["__main__"] = types.ModuleType("__main__")
        pickler = _Pickler(buffer := _Bounded(room_bytes))
        pickler.globals_ref[id(self._names)] = _NextGlobals()
        pickler.dump(value)
        # Or loading would alter the classes that a later try is to save, and not make new ones.
        cloudpickle._DYNAMIC_CLASS_TRACKER_BY_ID.clear()
        pickle.loads(buffer.getvalue())  # One value that cannot be loaded would lose them all.
        return buffer.getvalue()


def _submodules(variables: dict[str, Any]) -> list[str]:
    """After `import a.b`, the variable is only `a`."""
    packages = {each.__name__ for each in variables.values() if isinstance(each, types.ModuleType)}
    return sorted(name for name in sys.modules if "." in name and name.split(".")[0] in packages)
