"""Lengths of time as people write them: 90, "30s", "5m", "2h" or "3d"."""

import re
from typing import Annotated

from pydantic import BeforeValidator, Field, WithJsonSchema

from baton.core import limits

_SECONDS_IN = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}
_PATTERN = r"^([0-9]+(?:\.[0-9]+)?) ?([smhd]?)$"


def _in_seconds(value: object) -> object:
    if not isinstance(value, str):
        return value
    if written := re.match(_PATTERN, value):
        return float(written[1]) * _SECONDS_IN[written[2]]
    raise ValueError("should be a number of seconds, or a duration such as 30s, 5m, 2h or 3d")


Seconds = Annotated[
    float,
    Field(gt=0, le=limits.MAX_DURATION_S, strict=True, allow_inf_nan=False),
    BeforeValidator(_in_seconds),
    WithJsonSchema({"type": ["number", "string"], "exclusiveMinimum": 0, "pattern": _PATTERN}),
]
