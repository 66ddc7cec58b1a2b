"""Dividing rows, so that none which a tuning learns from is among those that judge it.

Rows are split by their content, so their order does not matter. Of those that give the models the
same work, only one is used. If a step is given the whole input, every field counts as work.
"""

from collections.abc import Collection, Sequence

from baton.core import ids, jsonvalue
from baton.core.jsonvalue import Json
from baton.v1.batch_service_pb2 import Row


def shuffled(rows: Sequence[Row], fields: Collection[str]) -> list[Row]:
    """One row for each piece of work, in an order that follows from its content alone.

    Rows that differ only in case, spacing, or fields that no step works on are the same work.
    """
    distinct: dict[bytes, Row] = {}
    for row in rows:
        given = jsonvalue.loads(row.input_json)
        if fields and isinstance(given, dict):
            given = [given.get(name) for name in fields]
        distinct.setdefault(ids.digest(_plain(given).encode()), row)
    return [row for _, row in sorted(distinct.items())]


def _plain(value: Json) -> str:
    parts = value if isinstance(value, list) else [value]
    return "\n".join(" ".join(jsonvalue.as_text(part).casefold().split()) for part in parts)
