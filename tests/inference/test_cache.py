import asyncio
import itertools

import pytest

from baton.core import limits
from tests.inference.asking import ask
from tests.support.model_server import Reply, scripted_model


@pytest.fixture
async def server():
    numbers = itertools.count()
    async with scripted_model(lambda body: f"answer {next(numbers)}") as server:
        yield server


async def test_nothing_is_cached_unless_asked_for(open_catalog, server, tmp_path):
    catalog = open_catalog(url=server.url)
    assert await ask(catalog) != await ask(catalog)
    assert not list(tmp_path.iterdir())


async def test_a_kept_answer_survives_a_restart_and_costs_nothing(open_catalog, server):
    first = await ask(open_catalog(url=server.url, cache=True))
    second = await ask(open_catalog(url=server.url, cache=True))
    assert second.message == first.message
    assert (first.usage.model_calls, second.usage.model_calls) == (1, 0)


async def test_like_requests_made_together_cost_one_call(open_catalog, server):
    catalog = open_catalog(url=server.url, cache=True)
    await asyncio.gather(*(ask(catalog) for _ in range(10)))
    assert len(server.requests) == 1


async def test_samples_tenants_params_and_models_are_never_merged(open_catalog, server):
    catalog = open_catalog(url=server.url, cache=True)
    for difference in ({}, {"variant": "2"}, {"tenant": "other"}, {"params": {"top_k": 1}}):
        await ask(catalog, **difference)
    await ask(open_catalog(url=server.url, cache=True, model="another"))
    assert len(server.requests) == 5


async def test_a_row_run_again_gets_a_new_answer_which_others_then_share(open_catalog, server):
    catalog = open_catalog(url=server.url, cache=True)
    askers = [("a", "b/0"), ("a", "b/0"), ("b", "b/1"), ("c", "b/1"), ("d", "b/2"), ("e", "")]
    responses = [await ask(catalog, task_key=task, row=row) for task, row in askers]
    assert [each.message.content[-1] for each in responses] == list("000111")


async def test_a_flawed_or_refused_answer_is_not_kept(open_catalog):
    answers = iter(["", Reply("No", finish_reason="content_filter"), "ok"])
    async with scripted_model(lambda body: next(answers)) as server:
        catalog = open_catalog(url=server.url, cache=True)
        assert (await ask(catalog)).flaw
        assert (await ask(catalog)).error.code == "model_refused"
        assert (await ask(catalog)).message.content == "ok"


async def test_the_oldest_answers_make_room(open_catalog, server, monkeypatch):
    monkeypatch.setattr(limits, "MAX_CACHED_ANSWERS", 2)
    catalog = open_catalog(url=server.url, cache=True)
    assert [(await ask(catalog, text)).usage.model_calls for text in "abcba"] == [1, 1, 1, 0, 1]


async def test_a_damaged_cache_fails_no_call(open_catalog, server, tmp_path):
    (tmp_path / "response-cache.sqlite").write_text("not a database" * 100)
    assert (await ask(open_catalog(url=server.url, cache=True))).message.content
