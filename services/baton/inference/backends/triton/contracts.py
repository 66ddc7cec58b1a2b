"""The input tensors that Triton's language-model backends take.

TensorRT-LLM's two layouts are told apart by their inputs. Its defaults are greedy decoding and a
fixed seed, so `top_p: 1` and a random `seed` are sent unless `params` has its own. The llmapi
layout has no guided decoding and sends no token counts. The inflight batcher gives no finish
reason, so an answer counts as cut off when it reaches `max_tokens` or fills the context.
"""

import secrets
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

from baton.core import jsonvalue
from baton.core.errors import BatonError, Code
from baton.core.jsonvalue import Json


class Guide(NamedTuple):
    """What decoding is held to: a JSON Schema, or a grammar in GBNF."""

    kind: Literal["json", "grammar"]
    body: Json


@dataclass(frozen=True, slots=True)
class Generation:
    """A request to continue a text."""

    text: str
    params: Mapping[str, Json]
    """Includes `max_tokens`, and no nulls."""
    has_marks: bool
    """Whether the reply may hold special tokens that are needed to read it."""
    guide: Guide | None
    stream: bool = False


Dialect = Callable[[Generation, Collection[str]], dict[str, Json]]
"""Gives a value for each input to send, knowing the names of those that the model declares."""


@dataclass(frozen=True, slots=True)
class Contract:
    """How one backend is asked for text."""

    setting: str
    """The value of `contract` that it comes under."""
    required: frozenset[str]
    """The inputs by which a model of this kind is recognised."""
    dialects: tuple[Dialect, ...]
    """Newest release first. They differ only in how they send a guide."""
    special_tokens: Literal["on request", "by postprocessing", "never"]
    """When the text that it gives has them."""
    gives_finish_reason: bool = True
    streams: Literal["what is new", "all so far", "all so far, if told"] = "what is new"
    """What each response of a stream holds. If it is not told, the last kind decodes each token
    alone, which garbles characters and loses spaces, and so it is not asked to stream."""


# Older releases lack some of these, so each is sent only where it is declared.
_SWITCHES = {
    "exclude_input_in_output": True,
    "sampling_param_exclude_input_from_output": True,
    "return_finish_reason": True,
    "return_num_input_tokens": True,
    "return_num_output_tokens": True,
}

# The other names that a sampling parameter has had among TensorRT-LLM's inputs.
_TENSORRT_ALIASES = {"stop": "stop_words", "seed": "random_seed", "min_tokens": "min_length"}
_TENSORRT_GUIDE_TYPES = {"json": "json_schema", "grammar": "ebnf_grammar"}


def _common(generation: Generation, inputs: Collection[str]) -> dict[str, Json]:
    wanted = dict.fromkeys(("stream", "streaming"), generation.stream) | _SWITCHES
    switches = {name: on for name, on in wanted.items() if name in inputs}
    return {"text_input": generation.text, **switches}


def _vllm_values(
    guide_key: str, generation: Generation, inputs: Collection[str]
) -> dict[str, Json]:
    params = dict(generation.params)
    if generation.has_marks:
        params |= {"skip_special_tokens": False, "spaces_between_special_tokens": False}
    if guide := generation.guide:
        params[guide_key] = jsonvalue.dumps({guide.kind: guide.body})  # JSON within JSON
    return {"sampling_parameters": jsonvalue.dumps(params), **_common(generation, inputs)}


def _tensorrt_values(
    prefix: str, generation: Generation, inputs: Collection[str]
) -> dict[str, Json]:
    # Left alone, the engine decodes greedily from a fixed seed, and all samples would be alike.
    params = {"top_p": 1.0, "seed": secrets.randbits(63), **generation.params}
    if params.get("temperature") == 0:  # Older engines refuse zero.
        params |= {"temperature": 1.0, "top_k": 1}
    if guide := generation.guide:
        if f"{prefix}guided_decoding_guide" not in inputs:
            raise BatonError(Code.MODEL_REFUSED, "the Triton model has no guided decoding")
        params["guided_decoding_guide_type"] = _TENSORRT_GUIDE_TYPES[guide.kind]
        params["guided_decoding_guide"] = jsonvalue.as_text(guide.body)
    values = {}
    for key, value in params.items():
        name = prefix + key if prefix + key in inputs else _TENSORRT_ALIASES.get(key, "")
        if name not in inputs:
            reason = f"the Triton model has no input `{key}`: take it out of `params`"
            raise BatonError(Code.MODEL_REFUSED, reason)
        values[name] = value
    return values | _common(generation, inputs)


CONTRACTS = (
    Contract(
        setting="vllm",
        required=frozenset({"text_input", "sampling_parameters"}),
        dialects=(
            partial(_vllm_values, "structured_outputs"),
            partial(_vllm_values, "guided_decoding"),  # Up to Triton 25.10
        ),
        special_tokens="on request",
    ),
    Contract(  # The inflight_batcher_llm layout
        setting="tensorrt_llm",
        required=frozenset({"text_input", "max_tokens"}),
        dialects=(partial(_tensorrt_values, ""),),
        special_tokens="by postprocessing",
        gives_finish_reason=False,
        streams="all so far, if told",
    ),
    Contract(  # The llmapi layout, whose plain `stop` input cancels a request
        setting="tensorrt_llm",
        required=frozenset({"text_input", "sampling_param_max_tokens"}),
        dialects=(partial(_tensorrt_values, "sampling_param_"),),
        special_tokens="never",
        streams="all so far",
    ),
)
