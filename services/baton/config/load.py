"""Reads settings from a file and the environment, and says which of them is at fault."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError, create_model

from baton.config.settings import Settings
from baton.core.errors import BatonError, Code
from baton.core.problems import KeyPath, Problem, problems_of
from baton.formats.yaml_file import Document, read_yaml

_DEFAULT_FILE = Path("baton.yaml")
_PREFIX = "BATON_"


def load_settings(path: Path | None = None) -> Settings:
    """The settings in `path` (by default baton.yaml, if present), overridden by the environment."""
    if path is None and os.path.lexists(_DEFAULT_FILE):
        path = _DEFAULT_FILE
    document = read_yaml(path, Code.INVALID_CONFIG) if path else None
    overrides = _read_environment()
    values = _merged(_read_keys(document) if document else {}, overrides)
    folder = path.absolute().parent if path else Path.cwd()
    return _validated(values, folder, lambda at: _source(at, document, overrides))


def settings_from(values: Mapping[str, Any]) -> Settings:
    """Settings that a program gives. They are complete, so no file or variable is read."""
    return _validated(values, Path.cwd(), lambda _: "config")


def _validated(
    values: Mapping[str, Any], folder: Path, source: Callable[[KeyPath], str]
) -> Settings:
    problems = []
    if "config_dir" in values:
        problems.append(Problem(("config_dir",), "is always the configuration file's folder"))
    try:
        settings = Settings.model_validate({**values, "config_dir": folder})
    except ValidationError as error:
        problems += problems_of(error, _settable_keys())
    if problems:
        lines = (f"{source(each.path)}: {each}" for each in problems)
        raise BatonError(Code.INVALID_CONFIG, "\n".join(lines))
    return settings


def _read_keys(document: Document) -> dict[str, Any]:
    keys = {} if document.data is None else document.data
    if not isinstance(keys, dict):
        raise BatonError(
            Code.INVALID_CONFIG,
            f"{document.locate(())}: the configuration should be a mapping of keys to values",
        )
    # A section whose lines are all commented out reads as null.
    return {
        key: value
        for key, value in keys.items()
        if value is not None or key not in Settings.model_fields
    }


def _read_environment() -> dict[str, Any]:
    # A misspelt section is kept, for validation to refuse. Names without `__` are left alone:
    # Kubernetes gives every pod variables such as BATON_GATEWAY_PORT.
    unknown: dict[str, Any] = {
        keys[0]: {}
        for keys in _variables().values()
        if len(keys) > 1 and keys[0] not in Settings.model_fields
    }
    is_any_set = any(keys[0] in Settings.model_fields for keys in _variables().values())
    return (_overrides() if is_any_set else {}) | unknown


def _overrides() -> dict[str, Any]:
    from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsError

    class Readable(Settings, BaseSettings):  # type: ignore[misc]
        pass

    source = EnvSettingsSource(
        Readable,
        case_sensitive=True,
        env_prefix=_PREFIX,
        env_nested_delimiter="__",
        env_ignore_empty=True,
    )
    source.env_vars = {
        _PREFIX + "__".join(keys): os.environ[name] for name, keys in _variables().items()
    }
    try:
        return source()
    except SettingsError as error:
        section = next(key for key in Settings.model_fields if f'field "{key}"' in str(error))
        raise BatonError(
            Code.INVALID_CONFIG,
            f"{', '.join(_variables_at((section,)))}: a whole list or mapping must be JSON",
        ) from None


def _variables() -> dict[str, tuple[str, ...]]:
    """Baton's environment variables, each with the keys that it names."""
    return {
        name: _keys_of(name)
        for name, value in sorted(os.environ.items())
        if value and name.upper().startswith(_PREFIX)
    }


def _keys_of(variable: str) -> tuple[str, ...]:
    """A part in capitals is read in lower case, unless it names a variable of an MCP server."""
    parts = variable[len(_PREFIX) :].split("__")
    keys = [part.lower() if part.isupper() else part for part in parts]
    if keys[:2] == ["tools", "mcp"] and keys[3:4] == ["env"]:
        keys[4:] = parts[4:]
    return tuple(keys)


def _variables_at(path: KeyPath) -> list[str]:
    """The variables that set something above, at or below the path."""
    return [name for name, keys in _variables().items() if keys[: len(path)] == path[: len(keys)]]


def _merged(base: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in overrides.items():
        both_mappings = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = _merged(base[key], value) if both_mappings else value
    return merged


def _source(path: KeyPath, document: Document | None, overrides: dict[str, Any]) -> str:
    """Where the value at the path was written. A mapping may come from several places."""
    depth, override = _descend(overrides, path)
    variables = _variables_at(path[:depth]) if depth else []
    if document is None or (variables and not isinstance(override, dict)):
        return ", ".join(variables)
    file_depth, _ = _descend(document.data, path)
    in_file = [document.locate(path)] if file_depth >= depth else []
    return ", ".join(in_file + (variables if depth >= file_depth else []))


def _descend(value: object, path: KeyPath) -> tuple[int, object]:
    """How many keys of the path lead through mappings, and the value that they reach."""
    for depth, key in enumerate(path):
        if not isinstance(value, dict) or key not in value:
            return depth, value
        value = value[key]
    return len(path), value


def _settable_keys() -> type[BaseModel]:
    """`Settings` as a user sees it, so that no message offers `config_dir`."""
    fields: dict[str, Any] = {
        name: field.annotation
        for name, field in Settings.model_fields.items()
        if name != "config_dir"
    }
    return create_model("Keys", **fields)
