import asyncio
import itertools

import pytest

from baton.config.models import ModelSettings
from baton.core import limits
from baton.inference.cache import identity_of
from tests.inference.asking import ask
from tests.support.model_server import Reply, scripted_model

CACHED = {"cache": True, "params": {"temperature": 0}}


@pytest.fixture
async def server():
    numbers = itertools.count()
    async with scripted_model(lambda body: f"answer {next(numbers)}") as server:
        yield server


async def test_nothing_is_cached_unless_asked_for(open_registry, server, tmp_path):
    registry = open_registry(url=server.url, params={"temperature": 0})
    assert await ask(registry) != await ask(registry)
    assert not list(tmp_path.iterdir())


async def test_a_kept_answer_survives_a_restart_and_costs_nothing(open_registry, server):
    first = await ask(open_registry(url=server.url, **CACHED))
    second = await ask(open_registry(url=server.url, **CACHED))
    assert second.message == first.message
    assert (first.usage.model_calls, second.usage.model_calls) == (1, 0)
    assert (first.usage.reused_calls, second.usage.reused_calls) == (0, 1)


async def test_like_requests_made_together_cost_one_call(open_registry, server):
    registry = open_registry(url=server.url, **CACHED)
    await asyncio.gather(*(ask(registry) for _ in range(10)))
    assert len(server.requests) == 1


async def test_samples_tenants_params_and_models_are_never_merged(open_registry, server):
    registry = open_registry(url=server.url, **CACHED)
    for difference in ({}, {"variant": "2"}, {"tenant": "other"}, {"params": {"top_k": 1}}):
        await ask(registry, **difference)
    await ask(open_registry(url=server.url, **CACHED, model="another"))
    await ask(open_registry(url=f"{server.url}?moved", **CACHED))
    assert len(server.requests) == 6


@pytest.mark.parametrize("params", [{}, {"temperature": 1}, {"temperature": 0.1, "seed": 7}])
async def test_a_sampled_answer_is_never_shared(open_registry, server, params):
    registry = open_registry(url=server.url, cache=True, params=params)
    responses = [await ask(registry), *await asyncio.gather(*(ask(registry) for _ in range(4)))]
    assert len({each.message.content for each in responses}) == 5


async def test_a_fresh_answer_replaces_the_one_that_other_rows_share(open_registry, server):
    registry = open_registry(url=server.url, **CACHED)
    askers = [{}, {"position": "1"}, {"fresh": True}, {"position": "2"}]
    responses = [await ask(registry, **asker) for asker in askers]
    assert [each.message.content[-1] for each in responses] == list("0011")


def test_other_weights_at_the_same_path_are_another_model(tmp_path):
    settings = ModelSettings(path=tmp_path / "model.gguf")
    settings.path.write_text("old")
    before = identity_of(settings)
    assert identity_of(settings) == before
    settings.path.write_text("newer")
    assert identity_of(settings) != before


async def test_a_flawed_or_refused_answer_is_not_kept(open_registry):
    answers = iter(["", Reply("No", finish_reason="content_filter"), "ok"])
    async with scripted_model(lambda body: next(answers)) as server:
        registry = open_registry(url=server.url, **CACHED)
        assert (await ask(registry)).flaw
        assert (await ask(registry)).error.code == "model_refused"
        assert (await ask(registry)).message.content == "ok"


async def test_the_oldest_answers_make_room(open_registry, server, monkeypatch):
    monkeypatch.setattr(limits, "MAX_CACHED_ANSWERS", 2)
    registry = open_registry(url=server.url, **CACHED)
    assert [(await ask(registry, text)).usage.model_calls for text in "abcba"] == [1, 1, 1, 0, 1]


async def test_a_damaged_cache_fails_no_call(open_registry, server, tmp_path):
    (tmp_path / "response-cache.sqlite").write_text("not a database" * 100)
    assert (await ask(open_registry(url=server.url, **CACHED))).message.content
