"""The service, called over a real broker."""

import asyncio
import itertools
import json
from array import array
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

from baton.broker.mesh import join_mesh
from baton.broker.methods import EMBED, GENERATE, RERANK
from baton.cli.display.progress import spent
from baton.config.settings import Settings
from baton.core.errors import Code
from baton.inference.embeddings.weights import Weights
from baton.inference.service import serve
from baton.mesh.v1.call_pb2 import Origin
from baton.mesh.v1.inference_pb2 import EmbedRequest, GenerateRequest, RerankRequest
from baton.v1.chat_pb2 import Message
from tests.inference.asking import PICTURE, error_of
from tests.support.model_server import Fault, Reply, last_text, scripted_model
from tests.support.stack import scripted_settings
from tests.support.waiting import until


@asynccontextmanager
async def inference(broker, server, replicas=1, **keys):
    """Runs the replicas, and gives a function that calls one of them."""
    model = {"backend": "openai", "url": server.url, "model": "scripted", **keys}
    settings = Settings(data_dir=broker.folder, models={"default": model})
    async with AsyncExitStack() as stack:
        meshes = []
        for _ in range(replicas):
            mesh = await stack.enter_async_context(join_mesh(broker.url, settings, ["inference"]))
            await stack.enter_async_context(serve(mesh))
            meshes.append(mesh)
        await until(lambda: all(each.peers("inference") == replicas for each in meshes))

        def ask(text):
            request = GenerateRequest(
                model="default", messages=[Message(role="user", content=text)]
            )
            return meshes[0].call(GENERATE, request, Origin(task_key=text))

        yield ask


async def test_answers_and_errors_reach_the_caller(nats_server):
    def script(body):
        return Fault(400, "maximum context length") if last_text(body) == "long" else "two words"

    async with scripted_model(script) as server, inference(nats_server, server) as ask:
        assert (await ask("short")).usage.output_tokens == 2
        assert (await error_of(ask("long"))).code is Code.CONTEXT_OVERFLOW


async def test_a_caller_that_gives_up_frees_the_model_server(nats_server):
    async with (
        scripted_model(lambda body: asyncio.Future()) as server,
        inference(nats_server, server) as ask,
    ):
        call = asyncio.create_task(ask("Hi"))
        await until(lambda: server.running)
        call.cancel()
        await until(lambda: server.cancelled)


async def test_replicas_share_one_cap_and_report_every_token(nats_server):
    async with (
        scripted_model(lambda body: asyncio.sleep(0.02, "ok")) as server,
        inference(nats_server, server, replicas=2, max_concurrency=6) as ask,
    ):
        responses = await asyncio.gather(*(ask(f"row {index}") for index in range(100)))
    assert server.most_running == 6
    assert sum(response.usage.input_tokens for response in responses) == server.input_tokens


async def test_a_task_is_charged_for_the_answer_that_was_refused(start_stack):
    stack = await start_stack(lambda body: Reply("It began", finish_reason="content_filter"))
    task = await stack.run({"tell": {"prompt": "Tell me all"}})
    assert task.error.code == Code.MODEL_REFUSED
    assert (task.usage.model_calls, task.usage.input_tokens, task.usage.output_tokens) == (1, 3, 2)


async def test_rows_share_cached_answers_until_they_are_retried_or_run_afresh(start_stack):
    numbers = itertools.count()

    def work(wanted):
        return {"steps": {"say": {"prompt": "?", "checks": [{"regex": wanted}], "attempts": 1}}}

    async def outputs(batch_id):
        return [row["output"] async for row in client.results(batch_id)]

    async with scripted_model(lambda body: f"#{next(numbers)}") as server:
        models = scripted_settings(server, cache=True, params={"temperature": 0})
        client = (await start_stack(models=models)).client
        submit = partial(client.submit_batch, rows=[{}])
        failed = await submit(workflow=work("1"))
        assert await outputs(failed) == [None]
        assert await outputs(await submit(workflow=work("#"))) == ["#0"]
        await client.retry_batch(failed)
        assert await outputs(failed) == ["#1"]
        assert await outputs(await submit(workflow=work("[0-9]"), fresh=True)) == ["#2"]


async def test_rows_and_items_with_one_seed_get_different_but_repeatable_seeds(start_stack):
    stack = await start_stack(lambda body: f"#{body['seed']}")
    work = {"steps": {"say": {"prompt": "?", "each": "[1, 1]", "params": {"seed": 7}}}}
    runs = []
    for _ in range(2):
        batch_id = await stack.client.submit_batch(workflow=work, rows=[{}, {}])
        runs.append([s async for row in stack.client.results(batch_id) for s in row["output"]])
    assert len(set(runs[0])) == 4
    assert runs[0] == runs[1]


async def test_a_retry_at_temperature_0_is_never_the_same_request(start_stack):
    def script(body):
        if "tools" in body:
            return Reply(tool_calls=[("python", {"code": "1"})])
        return "" if last_text(body) == "Hush" else "no"

    def talk(opening):
        speakers = {"a": {}, "b": {}}
        return {"dialogue": {"speakers": speakers, "opening": opening, "max_turns": 2}}

    failing = {"checks": [{"expr": "false"}], "attempts": 4}
    asking = {"tool": "tests.support.tools.agent", "args": {"question": "?"}}
    async with scripted_model(script) as server:
        models = scripted_settings(server, params={"temperature": 0})
        stack = await start_stack(models=models, tools={"python": ["tests.support.tools"]})
        for step, temperatures in (
            ({"prompt": "?", **failing}, [0, 0, 0.4, 0.64]),
            ({"prompt": "?", "tools": ["python"], "max_turns": 1}, [0, 0.4]),
            (talk("Hi") | failing, [0, 0.4, 0.64, 0.784]),
            (talk("Hush"), [0, 0.4, 0.64]),
            ({**asking, **failing}, [0, 0.4, 0.64, 0.784]),
            ({"code": "output = 1", "checks": [{"judge": "Is it good?"}]}, [0, 0, 0.4]),
        ):
            server.requests.clear()
            assert (await stack.run({"say": step})).error
            assert [body["temperature"] for body in server.requests] == temperatures
            assert len(set(map(json.dumps, server.requests))) == len(temperatures)


async def test_encoders_folders_start_at_the_configurations(nats_server, tmp_path, monkeypatch):
    loaded = []

    class Encoder:
        def __init__(self, model):
            loaded.append(model)

        def embed(self, text):
            return b""

        def score(self, query, texts):
            return [1.0]

    for name in ("SentenceEncoder", "CrossEncoder"):
        monkeypatch.setattr(f"baton.inference.embeddings.encoders.{name}", Encoder)
    for name in ("near", "best"):
        (tmp_path / name).mkdir()
    sections = {"embedding": {"model": "near"}, "memory": {"reranker": "best"}}
    settings = Settings(config_dir=tmp_path, **sections)
    async with join_mesh(nats_server.url, settings, ["inference"]) as mesh, serve(mesh):
        embedded = await mesh.call(EMBED, EmbedRequest(texts=["a"]), Origin())
        await mesh.call(RERANK, RerankRequest(query="a", texts=["a"]), Origin())
    assert loaded == [str(tmp_path / "near"), str(tmp_path / "best")]
    assert embedded.model == "near"


async def test_other_weights_under_one_name_get_a_name_of_their_own(nats_server):
    class Server:
        name = "triton:embedder"

        def __init__(self, *vectors):
            self._vectors = itertools.cycle(array("f", vector).tobytes() for vector in vectors)

        async def embed(self, texts, tenant):
            return [next(self._vectors)] * len(texts)

    async def name(*vectors):
        embedded = await Weights(bus, Server(*vectors)).embed(["text"] * 40, "")
        assert len(embedded.vectors) == 40
        return embedded.model

    async with join_mesh(nats_server.url, Settings(), []) as mesh:
        bus = mesh.bus
        old, new, wider = [await name(vector) for vector in ([1, 0], [0, 1], [1, 0, 0])]
        assert len({old, new, wider}) == 3
        assert await name([0.999, 0.04]) == old == "triton:embedder"
        assert await name([0.04, 0.999]) == new
        assert (await error_of(name([1, 0], [0, 1]))).code is Code.UNAVAILABLE


async def test_a_chat_row_reaches_the_model_as_it_is(start_stack):
    picture = {"type": "image_url", "image_url": {"url": PICTURE.images[0], "detail": "low"}}
    sound = {"type": "input_audio", "input_audio": {"data": "AAAA", "format": "wav"}}
    call = {"id": "c", "type": "function", "function": {"name": "zoo__find", "arguments": "{}"}}
    chat = [
        {"role": "developer", "content": "Be brief."},
        {"role": "user", "name": "ann", "content": [picture, {"type": "text", "text": "?"}, sound]},
        {"role": "assistant", "content": "", "reasoning_content": "Look.", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": "A tapir"},
    ]
    stack = await start_stack(last_text)
    steps = {"say": {"prompt": "{{ input }}"}, "again": {"prompt": "{{ trail.say.messages }}"}}
    assert (await stack.run(steps, chat)).state == "succeeded"
    first, second = (body["messages"] for body in stack.model.requests)
    assert first == chat
    assert second == [*chat, {"role": "assistant", "content": "A tapir"}]


async def test_a_model_that_reports_no_usage_is_held_to_its_budget_by_estimate(start_stack):
    stack = await start_stack(
        lambda body: Reply("字" * 20, reasoning="hm" * 10, report_usage=False)
    )
    steps = {"say": {"prompt": "Once more, please...", "each": "range(9) | list", "concurrency": 1}}
    work = {"steps": steps, "budget": {"tokens": 50}}
    batch_id = await stack.client.submit_batch(workflow=work, rows=[{}])
    [row] = [row async for row in stack.client.results(batch_id)]
    assert row["error"]["code"] == Code.BUDGET_EXCEEDED
    assert "by estimate" in row["error"]["message"]
    expected = {"model_calls": 2, "input_tokens": 10, "output_tokens": 40, "estimated_tokens": 50}
    assert row["usage"].items() >= expected.items()
    assert "tokens: 50 (50 estimated)" in spent((await stack.client.get_batch(batch_id)).usage)


async def test_a_cost_budget_is_not_spent_on_a_paid_model_with_no_price(start_stack, monkeypatch):
    monkeypatch.setenv("TEST_KEY", "right")
    async with scripted_model(lambda body: "ok") as server:
        models = scripted_settings(server, "free", api_key_env="TEST_KEY")
        models["free"]["price_per_million_tokens"] = {"input": 0, "output": 0}
        stack = await start_stack(models=models)
        paid, free = [
            await stack.run({"say": {"prompt": "?", "model": name}}, budget={"cost": 1})
            for name in models
        ]
    assert "models.default.price_per_million_tokens" in paid.error.message
    assert (free.output, len(server.requests)) == ("ok", 1)
