"""Keeping a whole batch to its budget.

Rows are started only as far as what is left will pay for them, so a batch normally stops between
rows. If those under way cost far more than the earlier ones did, it is paused in their midst.

At worst the excess is the rest of the rows under way, each within its own budget, and the judging
of the results that are being scored. A call that a stopping process cuts off is not counted.
"""

import math
from collections.abc import Mapping

from baton.config.models import ModelSettings
from baton.core import limits
from baton.core.errors import BatonError, Code
from baton.v1.batch_service_pb2 import Batch, BatchBudget


def set_budget(batch: Batch, budget: BatchBudget, models: Mapping[str, ModelSettings]) -> None:
    """`models` are those that the batch may ask. A budget with no limits is none."""
    if not 0 <= budget.cost < math.inf:
        raise BatonError(Code.INVALID_INPUT, "a budget's cost must be a number, and not negative")
    if budget.cost:
        _require_prices(models)
    batch.ClearField("budget")
    if budget.ByteSize():
        batch.budget.CopyFrom(budget)


def _require_prices(models: Mapping[str, ModelSettings]) -> None:
    unpriced = [name for name, model in models.items() if not model.is_priced]
    if len(unpriced) < len(models):  # Some are paid for, and those without a key may be free.
        unpriced = [name for name in unpriced if models[name].api_key_env]
    if unpriced:
        raise BatonError(
            Code.INVALID_INPUT,
            f"a batch's budget cannot limit the cost of a model with no price. Set models."
            f"{unpriced[0]}.price_per_million_tokens, or limit tokens instead",
        )


def rows_affordable(batch: Batch, known: int = limits.MAX_BATCH_ROWS) -> int:
    """How many may be running at once: half as many as what is left would pay for, or one.

    If only so many of the ended rows are `known` to be like them, all that was spent is put down
    to those.
    """
    if not batch.HasField("budget"):
        return limits.MAX_BATCH_ROWS
    (share, _), known = _tightest(batch), min(known, batch.rows.succeeded + batch.rows.filtered)
    if share >= 1:
        return 0
    paid_for = known * (1 - share) / share if share else math.inf
    at_once = max(int(min(paid_for / 2, known * limits.BATCH_BUDGET_GROWTH)), 1)
    return max(at_once - batch.unscored, 0)  # Their judges have yet to be paid.


def why_out_of_budget(batch: Batch, *, has_more: bool) -> str | None:
    """The reason to pause, if there is one. It `has_more` if any row has yet to end."""
    if not batch.HasField("budget"):
        return None
    share, name = _tightest(batch)
    if batch.rows.running or batch.unscored:
        one_row = 1 / (batch.rows.succeeded + batch.rows.filtered + 1)
        is_out = share > 1 + min(one_row, limits.BATCH_BUDGET_GRACE)
    else:
        is_out = share >= 1 and has_more
    return f"it has used up its budget's {name}" if is_out else None


def _tightest(batch: Batch) -> tuple[float, str]:
    """The greatest share of any limit that has been spent, and that limit's name."""
    usages = batch.usage, batch.scoring_usage
    spent = {
        "tokens": sum(usage.input_tokens + usage.output_tokens for usage in usages),
        "cost": sum(usage.cost for usage in usages),
        "model_calls": sum(usage.model_calls for usage in usages),
    }
    return max((spent[key.name] / limit, key.name) for key, limit in batch.budget.ListFields())
