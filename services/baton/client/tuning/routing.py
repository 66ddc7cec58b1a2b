"""Learned routing: each row goes to the cheaper of two models, unless it seems to need the other.

Both models run every row. The router and its threshold come from most of them, and the rest, which
have no say in either, then show what it does with new rows.
"""

import asyncio
from collections.abc import Sequence

import numpy as np
from scipy import stats

from baton.client.results import Result
from baton.client.tuning.drafts import Draft, askers_in
from baton.client.tuning.experiments import Experiments
from baton.client.tuning.fields import Fields, shown_in
from baton.client.tuning.judging import paired_marks, require_score
from baton.client.tuning.learner import Choices, Outcomes, cheapest_threshold, fit
from baton.client.tuning.request import Request, Routing
from baton.core.errors import BatonError, Code
from baton.core.ids import DEFAULT_MODEL
from baton.core.jsonvalue import Json
from baton.scores.run import Column
from baton.v1.batch_service_pb2 import Row
from baton.workflows.router import Router

_HELD_OUT_SHARE = 0.2
_TRAILS_READ = 32
_CURVE_SHARES = np.linspace(0, 1, 11)


async def route(
    experiments: Experiments,
    request: Request,
    wanted: Routing,
    rows: Sequence[Row],
    fields: Fields,
) -> tuple[Draft, dict[str, Json]]:
    """The workflow to write, and the report."""
    draft = _asking_default(request, wanted)
    arms = [experiments.of(draft, "routing", rows, name) for name in (wanted.small, wanted.large)]
    arms[0].may_be_free = True
    await experiments.learn_rate(arms[1])
    runs = []
    for arm, reserve in zip(arms, (len(rows), 0), strict=True):
        runs.append(await experiments.run(arm, reserve=reserve))
        require_score(request.score, runs[-1])
    scored, large, small = paired_marks(request.score, *reversed(runs))
    runs = [[run[at] for at in scored] for run in runs]
    inputs, scores = [result["input"] for result in runs[0]], Outcomes(small, large)
    by = {*wanted.by, *await _fields_shown(experiments, fields, runs[1])}
    router, report = await asyncio.to_thread(
        learn, wanted, inputs, sorted(by), scores, _costs(runs)
    )
    report["batch_ids"] = [arm.batch_id for arm in arms]
    return draft.having(("route",), router.model_dump(mode="json")), report


async def _fields_shown(
    experiments: Experiments, fields: Fields, results: Sequence[Result]
) -> set[str]:
    """Those that a model is shown, and that hold no right answer, which new rows would lack."""
    sample = results[-_TRAILS_READ:] if fields.unnamed else ()
    asked = [
        (result["input"], [message["content"] for message in talks[0].opening])
        for result, trail in await asyncio.gather(*map(experiments.client.read_trial, sample))
        if isinstance(result["input"], dict) and (talks := trail.rollouts())
    ]
    return (fields.named | shown_in(fields.unnamed, asked)) - fields.labels


def _asking_default(request: Request, wanted: Routing) -> Draft:
    """With no route yet. If no step asks `default`, those that name either model now do."""
    draft, steps = request.draft, list(request.prepared.plan.all_steps())
    draft = draft.having(("route",), None) if draft.at(("route",)) else draft
    asked = {model for step in steps for _, model in step.own_models()}
    if DEFAULT_MODEL in asked or any(step.is_open for step in steps):
        return draft
    places = [(*asker.at, "model") for asker in askers_in(draft.data)]
    if not (places := [at for at in places if draft.at(at) in (wanted.small, wanted.large)]):
        message = f"no step asks the model {DEFAULT_MODEL}, which is the one that a route chooses"
        raise BatonError(Code.INVALID_INPUT, message)
    for place in places:
        draft = draft.having(place, DEFAULT_MODEL)
    return draft


def _costs(runs: Sequence[Sequence[Result]]) -> Outcomes:
    """A row that reused calls is counted at the mean of the others. With none, no cost is known."""
    usages = [[each["usage"] for each in run] for run in runs]
    costs = np.array([[np.nan if u["reused_calls"] else u["cost"] for u in run] for run in usages])
    if np.isnan(costs).all(axis=1).any():
        return Outcomes(*np.zeros_like(costs))
    return Outcomes(*np.where(np.isnan(costs), np.nanmean(costs, axis=1, keepdims=True), costs))


def learn(
    wanted: Routing,
    inputs: Sequence[Json],
    fields: Sequence[str],
    scores: Outcomes,
    costs: Outcomes,
) -> tuple[Router, dict[str, Json]]:
    """From rows in no particular order. It sends all to the large model if held-out rows say so."""
    held = round(len(inputs) * _HELD_OUT_SHARE)
    fields = [f for f in fields if all(isinstance(each, dict) and f in each for each in inputs)]
    (new, known), (new_costs, known_costs) = scores.split(held), costs.split(held)
    if min(known.large.mean(), new.large.mean()) <= 0:
        message = f"{wanted.large} scores no more than 0, so there is no share of that to keep"
        raise BatonError(Code.INVALID_INPUT, message)
    found = fit(inputs[held:], fields, known)
    threshold = cheapest_threshold(found, known, known_costs, wanted.keep, wanted.confidence)
    models = {"small": wanted.small, "large": wanted.large}
    router = Router(**models, fields=tuple(fields), threshold=threshold, weights=found.weights)

    def point(threshold: float) -> dict[str, Json]:
        return {"threshold": threshold} | _figures(found.unseen > threshold, known, known_costs)

    to_large = np.array([router.model_for(each) == wanted.large for each in inputs[:held]])
    held_out = _figures(to_large, new, new_costs) | _interval(new.routed(to_large), new.large)
    if is_refuted := held_out["high"] < wanted.keep:
        router = router.model_copy(update={"threshold": found.threshold_for(1)})
    return router, {
        "rows": {"learning": len(inputs) - held, "held_out": held},
        **models,
        "keep": wanted.keep,
        "fields": fields,
        "curve": [point(found.threshold_for(share)) for share in _CURVE_SHARES],
        "chosen": point(threshold),
        "held_out": held_out,
        "refuted": is_refuted,
    }


def _figures(to_large: Choices, scores: Outcomes, costs: Outcomes) -> dict[str, Json]:
    score = float(scores.routed(to_large).mean())
    return {
        "large_share": float(to_large.mean()),
        "score": score,
        "kept": score / float(scores.large.mean()),
        "cost": float(costs.routed(to_large).mean()) if costs.large.any() else None,
    }


def _interval(routed: Column, large: Column) -> dict[str, float]:
    """Of the ratio of their means, at 95%, by the delta method."""
    kept = routed.mean() / large.mean()
    margin = stats.t.isf(0.025, len(large) - 1) * stats.sem(routed - kept * large) / large.mean()
    return {"low": float(kept - margin), "high": float(kept + margin)}
