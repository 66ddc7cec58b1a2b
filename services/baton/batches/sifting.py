"""Which of a batch's rows count as having succeeded, given its `distinct` and its target.

In such a batch a row that ends is first *unsifted*. The recorder sifts those in input order, and
the verdicts are saved here under the batch's lock, so no more than the target ever succeed. A row
that is dropped keeps its output, and any verdict can be taken back without running anything.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncConnection

from baton.batches.tally import UPDATE_ROW, StoredRow, Tally
from baton.broker.deadline import api_deadline
from baton.broker.mesh import Mesh
from baton.broker.methods import EMBED
from baton.core import jsonvalue, limits
from baton.core.errors import BatonError
from baton.mesh.v1.call_pb2 import Origin
from baton.mesh.v1.inference_pb2 import EmbedRequest
from baton.records.tables.batches import RowState, Scoring, Sifting, batch_rows
from baton.records.tables.distinct import original_id, originals
from baton.records.task_rows import storable
from baton.workflows.options import Distinct
from baton.workflows.submission import Assignment

Objection: TypeAlias = int | BatonError
"""The position of the row that one repeats, or why it could not be compared."""

_position, _state, _sifting = batch_rows.c["position", "state", "sifting"]
KEPT = (_state == RowState.SUCCEEDED) & (_sifting == Sifting.DONE)
_DROPPED = _sifting == Sifting.DROPPED
_UNDROPPED = {
    "duplicate_of": None,
    **dict.fromkeys(("filtered_by", "error_code", "error_step", "error_message"), ""),
}


class Rule(NamedTuple):
    """What a batch's `sieve` stands for."""

    distinct: Distinct
    embedder: str
    """The model that gives meanings, if they are compared."""

    @classmethod
    def read(cls, sieve: str) -> "Rule":
        written, embedder = jsonvalue.loads(sieve)
        return cls(Distinct(**written), embedder)


async def sieve_for(assignment: Assignment, mesh: Mesh, tenant: str) -> str:
    """Empty if the work has no `distinct`."""
    if (distinct := assignment.distinct) is None:
        return ""
    embedding = mesh.settings.embedding
    embedder = embedding.model if distinct.meaning else ""
    if embedder and embedding.backend == "triton":  # Only the server knows which weights it has.
        async with api_deadline():
            embedder = (await mesh.call(EMBED, EmbedRequest(), Origin(tenant=tenant))).model
    return jsonvalue.dumps([distinct.model_dump(), embedder])


async def sift_by(connection: AsyncConnection, tally: Tally, sieve: str, target: int) -> None:
    """Make these the batch's. Verdicts that they could change are taken back."""
    is_other = sieve != tally.sieve
    tally.sieve, tally.batch.target = sieve, target
    first = 0 if is_other else limits.MAX_BATCH_ROWS
    if not is_other and 0 < target < tally.batch.rows.succeeded:
        kept = sa.select(_position).where(tally.owns, KEPT, _position >= 0).order_by(_position)
        first = (await connection.execute(kept.offset(target).limit(1))).scalar_one()
    await unsift(connection, tally, first)


async def unsift(connection: AsyncConnection, tally: Tally, first: int) -> None:
    """Take back the verdicts on the rows from that position on, and those that rest on them."""
    if not (tally.is_sifted or tally.siftings):
        return
    tally.siftings += 1
    forgotten = original_id(tally.id, first), original_id(tally.id, limits.MAX_BATCH_ROWS)
    await connection.execute(originals.delete().where(originals.c.id.between(*forgotten)))
    is_surplus = (_state == RowState.FILTERED) & batch_rows.c.duplicate_of.is_(None)
    is_earlier = sa.func.coalesce(_position, -1).between(0, first - 1)
    affected = ~is_earlier | (batch_rows.c.duplicate_of >= first) | is_surplus
    rows = batch_rows.update().where(tally.owns)
    restored = rows.where(KEPT | _DROPPED, affected).values(
        state=RowState.SUCCEEDED, sifting=Sifting.DUE, scoring=Scoring.DONE, **_UNDROPPED
    )
    changed = (await connection.execute(restored)).rowcount
    if not tally.is_sifted:
        scoring = sa.case((_state == RowState.SUCCEEDED, _scoring(tally)), else_=Scoring.DONE)
        passed = rows.where(_sifting == Sifting.DUE).values(sifting=Sifting.DONE, scoring=scoring)
        changed += (await connection.execute(passed)).rowcount
    if changed:
        await tally.recount(connection)


async def record_verdicts(
    connection: AsyncConnection,
    tally: Tally,
    rows: Sequence[StoredRow],
    objections: Mapping[int, Objection],
) -> set[int]:
    """Count these unsifted rows, in order. Returns the positions of those that are kept."""
    changes, kept = [], set()
    for row in rows:
        outcome = {name: getattr(row, name) for name in ("state", *_UNDROPPED)}
        outcome |= {"sifting": Sifting.DONE, "scoring": Scoring.DONE}
        if row.state == RowState.SUCCEEDED:
            outcome |= _verdict(tally, objections.get(row.position))
        if outcome["state"] == RowState.SUCCEEDED:
            kept.add(row.position)
        if tally.lacking:
            tally.pace.note(succeeded=row.position in kept)
        tally.add({"sifting": Sifting.DUE}, -1)
        tally.add(outcome | {"error_traceback": row.error_traceback})
        changes.append(outcome | {"of": tally.id, "task": row.task_id})
    await connection.execute(UPDATE_ROW, changes)
    tally.siftings += 1
    return kept


def _verdict(tally: Tally, objection: Objection | None) -> dict[str, Any]:
    filtered = {"sifting": Sifting.DROPPED, "state": RowState.FILTERED}
    if tally.has_met_target:
        return filtered | {"filtered_by": "target"}
    if objection is None:
        return {"scoring": _scoring(tally)}
    if isinstance(objection, int):
        return filtered | {"filtered_by": "distinct", "duplicate_of": objection}
    return {
        "sifting": Sifting.DROPPED,
        "state": RowState.FAILED,
        "error_code": objection.code.value,
        "error_step": "distinct",
        "error_message": storable(objection.message),
    }


def _scoring(tally: Tally) -> Scoring:
    return Scoring.DUE if tally.rubric else Scoring.DONE
