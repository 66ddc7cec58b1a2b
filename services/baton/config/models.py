"""The `models` and `embedding` sections: where models run, and how hard they may be driven."""

import secrets
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import (
    Field,
    InstanceOf,
    JsonValue,
    NonNegativeFloat,
    PositiveInt,
    model_validator,
)

from baton.config.section import Section
from baton.config.urls import names_grpc_server, names_server
from baton.core.ids import DEFAULT_MODEL

PLANNER_MODEL = "planner"
"""The key of the model that writes plans, if it is not the default."""

_DEFAULT_LOCAL_MODEL = "HuggingFaceTB/SmolLM3-3B"
_LOCAL_CONTEXT_TOKENS = 4096
_TRITON_URL = "`url` must be a gRPC address, such as triton:8001 or grpcs://HOST:443"
_FUNCTION = "`function` must be a Python function, which only the `config` of `baton.run` can give"

# A key that its back end would ignore is refused: it is usually a forgotten `backend`.
_BACKENDS_OF_KEY = {
    "url": ("openai", "triton"),
    "api_key_env": ("openai", "triton"),
    "tokenizer": ("triton",),
    "contract": ("triton",),
    "function": ("function",),
    "path": ("local",),
    "threads": ("local",),
    "context_tokens": ("local", "triton"),
}


def located(name: str, folder: Path) -> str:
    """The absolute path of the model's folder, if `name` leads to one. Otherwise, a hub's name."""
    path = folder.absolute() / name
    return str(path) if path.is_dir() else name


class Prices(Section):
    """What a million tokens cost, in the user's own currency."""

    input: NonNegativeFloat = 0.0
    """Of tokens read."""
    output: NonNegativeFloat = 0.0
    """Of tokens written."""


@dataclass(frozen=True)
class ModelFunction:
    """A Python function that answers in a model's place."""

    call: Callable[..., Any] | None
    version: str = field(default_factory=lambda: secrets.token_hex(8))
    """New each time, because nobody can see what a closure or a global will make it say."""

    def __reduce__(self) -> tuple[Any, ...]:
        """It stays behind: executors in other processes ask this one's inference service."""
        return ModelFunction, (None, self.version)


class ModelSettings(Section):
    """One language model, served by one back end at any number of endpoints."""

    backend: Literal["local", "openai", "triton", "function"] = "local"
    function: InstanceOf[ModelFunction] | None = Field(default=None, exclude=True)
    """A Python function in place of a model. Only the `config` of `baton.run` can give one.

    It takes `messages` in OpenAI's format, and `tools`, `schema` and `params` if it has such
    parameters. In `tools`, shop.refund is `shop__refund`. It returns text, a value of the schema,
    or a message such as `{"tool_calls": [{"name": "shop.refund", "arguments": {}}]}`. If it raises,
    the step fails as `model_refused`. A blocking one is called from several threads, and an async
    one on Baton's event loop. A later run counts it as a changed model.
    """
    url: str | tuple[str, ...] = ()
    """The endpoint, or several that serve the same model.

    For `triton` it is HOST:PORT, or grpcs://HOST:PORT for TLS, and calls to a name with several
    addresses take turns among those. For Azure it ends in /openai/v1 or
    /openai/deployments/NAME?api-version=VERSION.
    """
    model: str = ""
    """The server's name for the model. For `local`, a Hugging Face repository[:QUANTIZATION].

    Of GGUF files, it takes the only one, or else the Q4_K_M, Q4_0 or Q8_0. The default,
    HuggingFaceTB/SmolLM3-3B, and the SmolLM2 models are converted once, into the cache folder.
    """
    path: Path | None = None
    """A GGUF file, for `local`, in place of `model`."""
    api_key_env: str | None = None
    """The name of the environment variable that holds the API key."""
    tokenizer: str | None = None
    """A Hugging Face repository or a folder with the chat template. Required for `triton`.

    It needs tokenizer.json, tokenizer_config.json and perhaps chat_template.jinja. A gated
    repository needs HF_TOKEN.
    """
    contract: Literal["vllm", "tensorrt_llm"] = "vllm"
    """Which tensors the Triton model takes."""
    threads: PositiveInt | None = None
    """CPU threads, for `local`. Absent: half of the cores, or both of two."""
    context_tokens: PositiveInt | None = None
    """The longest prompt and answer together, for `triton` and `local`, where it is 4096."""
    params: dict[str, JsonValue] = Field(default_factory=dict)
    """Sampling parameters. A step's own `params` override them key by key.

    `local` defaults to `max_tokens: 768` and `temperature: 0.3`. `local` and `openai` drop
    `stream`, `stream_options`, `n` and `background`. `triton` takes vLLM's parameters or
    TensorRT-LLM's tensors, and `chat_template_kwargs`.
    """
    max_concurrency: PositiveInt | None = None
    """A cap on the calls in flight at each endpoint, from all replicas together.

    Absent: it adapts, or is 2 for `local`. Each replica keeps at least one place, so run no more
    replicas than this.
    """
    requests_per_minute: PositiveInt | None = None
    """For the model as a whole, from all replicas together."""
    tokens_per_minute: PositiveInt | None = None
    """Input and output tokens, for the model as a whole, from all replicas together."""
    price_per_million_tokens: Prices = Prices()
    cache: bool = False
    """Whether a repeated request at temperature 0 is given the earlier answer.

    Rows, tasks and batches share such answers. Tenants, trials, samples and attempts never do. They
    are kept in response-cache.sqlite in `data_dir`, which may be deleted while Baton is stopped.
    """
    planning: Literal["simple", "full"] = "full"
    """How rich a plan the model is asked to write. `local` defaults to simple."""

    @property
    def urls(self) -> tuple[str, ...]:
        """Every endpoint, once each. Empty for `local`."""
        return (self.url,) if isinstance(self.url, str) else tuple(dict.fromkeys(self.url))

    @property
    def is_priced(self) -> bool:
        """Whether it has been given a price, even one of nothing."""
        return "price_per_million_tokens" in self.model_fields_set

    @property
    def known_context_tokens(self) -> int | None:
        """The longest prompt and answer together, unless only the server knows."""
        return self.context_tokens or (_LOCAL_CONTEXT_TOKENS if self.backend == "local" else None)

    def anchored_at(self, folder: Path) -> Self:
        """These settings, with relative paths starting from the folder."""
        if self.path:
            return self.model_copy(update={"path": folder / self.path.expanduser()})
        if self.tokenizer:
            return self.model_copy(update={"tokenizer": located(self.tokenizer, folder)})
        return self

    @model_validator(mode="before")
    @classmethod
    def _fill_defaults(cls, data: Any) -> Any:
        if callable(data):
            data = {"function": data}
        if isinstance(data, dict) and callable(function := data.get("function")):
            name = getattr(function, "__name__", type(function).__name__)
            return {
                "backend": "function",
                "model": name,
                **data,
                "function": ModelFunction(function),
            }
        if isinstance(data, dict) and data.get("function"):
            raise ValueError(_FUNCTION)
        if not isinstance(data, dict) or data.get("backend", "local") != "local":
            return data
        model = "" if data.get("path") else _DEFAULT_LOCAL_MODEL
        return {"planning": "simple", "model": model, **data}

    @model_validator(mode="after")
    def _check_keys_suit_backend(self) -> Self:
        for key, backends in _BACKENDS_OF_KEY.items():
            given = getattr(self, key) != type(self).model_fields[key].default
            if given and self.backend not in backends:
                raise ValueError(
                    f"`{key}` needs `backend: {'` or `backend: '.join(backends)}`, "
                    f"but the back end is {self.backend}"
                )
        if self.backend == "local":
            if bool(self.path) == bool(self.model):
                raise ValueError(
                    "give either `model` (a Hugging Face name) or `path` (a GGUF file)"
                )
        elif self.backend == "function":
            if not self.function:
                raise ValueError(_FUNCTION)
        elif not self.urls or not all(self.urls):
            raise ValueError(f"`backend: {self.backend}` needs `url`, the server's address")
        elif not self.model:
            raise ValueError(f"`backend: {self.backend}` needs `model`, the server's name for it")
        if self.backend == "openai" and not all(names_server(url) for url in self.urls):
            raise ValueError("`url` must look like http://127.0.0.1:8000/v1")
        if self.backend == "triton" and not all(names_grpc_server(url) for url in self.urls):
            raise ValueError(_TRITON_URL)
        if self.backend == "triton" and not self.tokenizer:
            raise ValueError(
                "`backend: triton` needs `tokenizer`, the model's Hugging Face name or folder"
            )
        return self


class EmbeddingSettings(Section):
    """The model that turns texts into vectors for memory."""

    backend: Literal["local", "triton"] = "local"
    model: str = "Xenova/all-MiniLM-L6-v2"
    """A Hugging Face repository or a folder with an ONNX model, or the Triton model's name."""
    url: str | None = None
    """Triton's gRPC address."""

    @model_validator(mode="after")
    def _check_keys_suit_backend(self) -> Self:
        if (self.backend == "triton") != bool(self.url):
            raise ValueError("`url` and `backend: triton` need each other")
        if self.url and not names_grpc_server(self.url):
            raise ValueError(_TRITON_URL)
        if self.backend == "triton" and (not self.model or "/" in self.model):
            raise ValueError("`backend: triton` needs `model`, the server's name for it")
        return self


def default_models() -> dict[str, ModelSettings]:
    """What `models` holds when the configuration has none: a small model on this machine."""
    return {DEFAULT_MODEL: ModelSettings()}
