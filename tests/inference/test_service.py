"""The service, called over a real broker."""

import asyncio
from contextlib import AsyncExitStack, asynccontextmanager

from baton.config.settings import Settings
from baton.core.errors import Code
from baton.inference.service import serve
from baton.mesh.v1.call_pb2 import Origin
from baton.mesh.v1.inference_pb2 import EmbedRequest, GenerateRequest, RerankRequest
from baton.runtime.mesh import join_mesh
from baton.runtime.methods import EMBED, GENERATE, RERANK
from baton.v1.chat_pb2 import Message
from tests.inference.asking import error_of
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


async def test_retrying_a_batch_does_not_replay_the_cached_answer_that_failed(start_stack):
    answers = iter(["wrong", "right"])
    steps = {"say": {"prompt": "Well?", "checks": [{"regex": "right"}], "attempts": 1}}
    async with scripted_model(lambda body: next(answers)) as server:
        client = (await start_stack(models=scripted_settings(server, cache=True))).client
        batch_id = await client.submit_batch(workflow={"steps": steps}, rows=[{}])
        assert [row["state"] async for row in client.results(batch_id)] == ["failed"]
        await client.retry_batch(batch_id)
        assert [row["output"] async for row in client.results(batch_id)] == ["right"]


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
        monkeypatch.setattr(f"baton.inference.local.encoders.{name}", Encoder)
    for name in ("near", "best"):
        (tmp_path / name).mkdir()
    sections = {"embedding": {"model": "near"}, "memory": {"reranker": "best"}}
    settings = Settings(config_dir=tmp_path, **sections)
    async with join_mesh(nats_server.url, settings, ["inference"]) as mesh, serve(mesh):
        embedded = await mesh.call(EMBED, EmbedRequest(texts=["a"]), Origin())
        await mesh.call(RERANK, RerankRequest(query="a", texts=["a"]), Origin())
    assert loaded == [str(tmp_path / "near"), str(tmp_path / "best")]
    assert embedded.model == "near"
