"""Every configured model, behind one `generate`."""

import asyncio
import zlib
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path

from baton.broker.live.outlet import Outlet
from baton.config.models import ModelSettings
from baton.core import limits
from baton.core.errors import BatonError, Code
from baton.core.ids import DEFAULT_MODEL
from baton.core.jsonvalue import Json, loads
from baton.core.numbers import read_number
from baton.inference.backend import Prompt
from baton.inference.backends.function import FunctionBackend
from baton.inference.backends.local.backend import SLOTS, LocalBackend
from baton.inference.backends.openai.backend import OpenAIBackend
from baton.inference.cache import ResponseCache, cache_key, identity_of
from baton.inference.credentials import read_key
from baton.inference.model import Model
from baton.inference.relay import Relay
from baton.inference.scheduling.endpoint import Endpoint
from baton.inference.scheduling.turns import Requester
from baton.mesh.v1.inference_pb2 import GenerateRequest, GenerateResponse

_NUMERIC_PARAMS = (
    *("temperature", "top_p", "top_k", "min_p", "seed", "max_tokens"),
    *("frequency_penalty", "presence_penalty", "repetition_penalty"),
)
_TOKEN_LIMITS = ("max_tokens", "max_completion_tokens")
"""Two names for one thing. Some servers refuse a request that has both."""


class ModelRegistry:
    """Creating one connects to nothing and loads no model."""

    def __init__(
        self,
        models: Mapping[str, ModelSettings],
        data_dir: Path,
        replicas: Callable[[], int] = lambda: 1,
    ) -> None:
        """`replicas` counts the live inference services, among which limits are shared out."""
        self._cache = ResponseCache(data_dir / "response-cache.sqlite")
        self._models = {name: _open_model(name, each, replicas) for name, each in models.items()}
        self._identities = {name: identity_of(each) for name, each in models.items() if each.cache}
        self.endpoints = [each for model in self._models.values() for each in model.endpoints]

    async def generate(
        self, request: GenerateRequest, requester: Requester, outlet: Outlet | None = None
    ) -> GenerateResponse:
        """The answer also goes to the outlet as it is written, if that has watchers."""
        name = request.model or DEFAULT_MODEL
        if (model := self._models.get(name)) is None:
            known = ", ".join(sorted(self._models))
            raise BatonError(
                Code.NOT_FOUND if request.verbatim else Code.INVALID_CONFIG,
                f"no model is named {name!r}. Add it to `models`, or use {known}",
            )
        prompt = _read_prompt(request, model.settings)
        relay = Relay(outlet, prompt) if outlet else None
        if model.settings.cache and prompt.is_greedy:
            generate = partial(model.generate, prompt, requester, relay)
            key = cache_key(requester.tenant, self._identities[name], request)
            response = await self._cache.get_or_generate(key, generate, fresh=request.fresh)
            if not response.usage.model_calls:
                model.meter.cached.inc()
        else:
            response = await model.generate(prompt, requester, relay)
        if relay and relay.is_wanted:
            await relay.conclude(response)
        return response

    def troubles(self) -> Iterator[str]:
        """A sentence for each model that keeps calls waiting at all of its endpoints."""
        now = asyncio.get_running_loop().time()
        for name, model in self._models.items():
            if all(troubles := [endpoint.trouble(now) for endpoint in model.endpoints]):
                minutes = limits.MAX_MODEL_OUTAGE_S / 60
                yield (
                    f"the model {name!r} gives no answers: {', and '.join(troubles)}. Calls are "
                    f"tried again for up to {minutes:.0f} minutes. `baton doctor` says more"
                )

    async def close(self) -> None:
        await asyncio.gather(self._cache.close(), *(each.close() for each in self._models.values()))


def open_endpoints(settings: ModelSettings) -> list[Endpoint]:
    """A model's endpoints. Nothing is loaded or reached until one is asked."""
    cap = settings.max_concurrency
    match settings.backend:
        case "local":
            return [Endpoint(LocalBackend(settings), "local", cap or SLOTS)]
        case "openai":
            key = read_key(settings.api_key_env)
            return [
                Endpoint(OpenAIBackend(url, settings.model, key), url, cap) for url in settings.urls
            ]
        case "function":
            assert settings.function
            assert settings.function.call
            return [Endpoint(FunctionBackend(settings.function.call), "function", cap)]
        case "triton":
            from baton.inference.backends.triton.backend import TritonBackend

            return [Endpoint(TritonBackend(settings, url), url, cap) for url in settings.urls]


def _open_model(name: str, settings: ModelSettings, replicas: Callable[[], int]) -> Model:
    # Each replica runs its own copy of a local model, and so has nothing to share.
    sharers = (lambda: 1) if settings.backend == "local" else replicas
    return Model(name, settings, open_endpoints(settings), sharers)


def _read_prompt(request: GenerateRequest, settings: ModelSettings) -> Prompt:
    return Prompt(
        messages=list(request.messages),
        tools=list(request.tools),
        must_call_tool=request.must_call_tool,
        schema=loads(request.schema_json) if request.schema_json else None,
        params=_sampling_params(request, settings),
        verbatim=request.verbatim,
        coached=not request.verbatim,
    )


def _sampling_params(request: GenerateRequest, settings: ModelSettings) -> dict[str, Json]:
    asked: dict[str, Json] = loads(request.params_json or "{}")
    overridden = _TOKEN_LIMITS if asked.keys() & _TOKEN_LIMITS else ()
    params = {key: value for key, value in settings.params.items() if key not in overridden} | asked
    for key in _NUMERIC_PARAMS:
        if isinstance(text := params.get(key), str):
            params[key] = _as_number(key, text)
    if request.repeats and params.get("temperature") == 0:
        # It would only give the same answer again. So 0.4, then 0.64, and on towards 1.
        params["temperature"] = round(1 - 0.6**request.repeats, 3)
    asker = f"{request.position}/{request.variant}" if request.position else request.variant
    if asker and isinstance(seed := params.get("seed"), int):
        # One seed for every row, item, sample and attempt would give them all the same answer.
        params["seed"] = (seed + zlib.crc32(asker.encode())) % 2**31
    return params


def _as_number(key: str, text: str) -> int | float:
    """YAML reads "0.7" and 0,7 as text, for which some servers silently use their default."""
    try:
        number = read_number(text)
    except ValueError:
        message = f"params.{key} should be a number such as 0.7 or 1000, not {text[:80]!r}"
        raise BatonError(Code.INVALID_CONFIG, message) from None
    return int(number) if number == int(number) else float(number)
