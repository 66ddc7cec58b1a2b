"""The inference service: answers calls for a model's next message, and for embeddings."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from copy import deepcopy
from functools import lru_cache, partial

from baton.broker.mesh import Mesh
from baton.broker.methods import EMBED, GENERATE, RERANK
from baton.broker.tasks.pauses import BatchName, Paused
from baton.config.models import located
from baton.core.errors import BatonError
from baton.inference.embeddings.embedder import open_embedder
from baton.inference.embeddings.reranker import Reranker
from baton.inference.embeddings.weights import Weights
from baton.inference.registry import ModelRegistry
from baton.inference.scheduling.reachability import sharing_reachability
from baton.inference.scheduling.turns import Requester
from baton.mesh.v1.call_pb2 import Origin
from baton.mesh.v1.inference_pb2 import (
    EmbedRequest,
    EmbedResponse,
    GenerateRequest,
    GenerateResponse,
    RerankRequest,
    RerankResponse,
)
from baton.mesh.v1.live_pb2 import Label
from baton.tools.secrets import Secrets


@asynccontextmanager
async def serve(mesh: Mesh) -> AsyncIterator[None]:
    """Answer calls while the context is open. A model is loaded when it is first asked for."""
    settings = mesh.settings
    models = {name: each.anchored_at(settings.config_dir) for name, each in settings.models.items()}
    registry = ModelRegistry(models, settings.data_dir, lambda: max(mesh.peers("inference"), 1))
    embedder = open_embedder(settings.embedding, settings.config_dir)
    weights = Weights(mesh.bus, embedder)
    reranker = Reranker(located(settings.memory.reranker, settings.config_dir))
    secrets = Secrets(settings)
    mesh.report_troubles(registry.troubles)

    @lru_cache
    def waiting_in(batch: BatchName) -> Callable[[], AbstractAsyncContextManager[None]]:
        return partial(mesh.pauses.unless_paused, batch)

    def generate(request: GenerateRequest, origin: Origin) -> Awaitable[GenerateResponse]:
        """Its work keeps no part of the origin, which takes a kilobyte: many calls may wait."""
        batch = BatchName(origin.tenant, origin.batch_id)
        requester = Requester(
            batch.tenant,
            origin.task_key,
            origin.batch,
            origin.submitted_at,
            waiting_in(batch),
            batch.batch_id,
            request.position,
        )
        label = deepcopy(origin.label) if origin.HasField("label") else None
        return answer(request, requester, label)

    async def answer(
        request: GenerateRequest, requester: Requester, label: Label | None
    ) -> GenerateResponse:
        try:
            if label is None:
                return await registry.generate(request, requester)
            async with mesh.audience.outlet(requester.task_key, label) as outlet:
                return await registry.generate(request, requester, outlet)
        except Paused:
            return GenerateResponse(withdrawn=True)
        except BatonError as error:
            raise (secrets.clean(error) if error.traceback else error) from None

    async def embed(request: EmbedRequest, origin: Origin) -> EmbedResponse:
        if settings.embedding.backend == "triton":
            return await weights.embed(request.texts, origin.tenant)
        vectors = await embedder.embed(list(request.texts), origin.tenant)
        return EmbedResponse(model=embedder.name, vectors=vectors)

    async def rerank(request: RerankRequest, origin: Origin) -> RerankResponse:
        return RerankResponse(
            scores=await reranker.score(request.query, request.texts, origin.tenant)
        )

    async with AsyncExitStack() as stack:
        stack.push_async_callback(registry.close)
        stack.push_async_callback(embedder.close)
        await stack.enter_async_context(sharing_reachability(mesh, registry.endpoints))
        await stack.enter_async_context(
            mesh.answer({GENERATE: generate, EMBED: embed, RERANK: rerank})
        )
        yield
