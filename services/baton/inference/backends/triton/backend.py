"""Chat on a server that only continues text."""

import asyncio
from collections.abc import Collection, Mapping
from contextlib import suppress

import structlog

from baton.config.models import ModelSettings
from baton.core import jsonvalue, limits
from baton.core.chats import has_media
from baton.core.errors import BatonError, Code
from baton.core.jsonvalue import Json
from baton.core.lists import listed
from baton.inference import quirks
from baton.inference.backend import Completion, Finish, Misconfigured, Prompt
from baton.inference.backends.prompted import describe_schema, describe_tools
from baton.inference.backends.tool_use import constrain_tool_use, read_tool_use
from baton.inference.backends.triton.client import Tensors, TritonModel
from baton.inference.backends.triton.contracts import (
    CONTRACTS,
    Contract,
    Dialect,
    Generation,
    Guide,
)
from baton.inference.backends.triton.formats import FORMATS
from baton.inference.backends.triton.replies import read_reply
from baton.inference.backends.triton.streams import LiveReply, read_stream
from baton.inference.backends.triton.tokenizer import Tokenizer, load_tokenizer
from baton.inference.translation import translated
from baton.system.waiting import Once

log = structlog.get_logger()

# Text that is tokenized again can come to slightly fewer tokens than were generated.
_RECOUNT_SLACK = 0.98
_ACCUMULATES = "accumulate_tokens"


class TritonBackend:
    """A `Backend` for the vLLM and TensorRT-LLM backends of Triton."""

    def __init__(self, settings: ModelSettings, url: str) -> None:
        self._settings = settings
        self._model = TritonModel(url, settings.model, settings.api_key_env)
        self._accepted_dialect: Dialect | None = None
        self._tokenizer = Once(lambda: asyncio.to_thread(load_tokenizer, settings.tokenizer or ""))
        self._warned_of_refused_guide = False

    async def generate(self, prompt: Prompt) -> Completion:
        if any(map(has_media, prompt.messages)):
            raise BatonError(
                Code.MODEL_REFUSED,
                "the triton back end cannot take images or other media: use `backend: openai`",
            )
        prompt = translated(prompt)
        tokenizer = await self._tokenizer.result()
        contract = self._recognise(await self._model.inputs())
        await self._check_readable(prompt, contract, tokenizer)
        dialects = sorted(contract.dialects, key=lambda each: each is not self._accepted_dialect)
        if guide := _choose_guide(prompt, tokenizer.template.knows_tools):
            for dialect in dialects:
                try:
                    completion = await self._ask(prompt, guide, dialect, tokenizer)
                except BatonError as error:
                    if error.code is not Code.MODEL_REFUSED:
                        raise
                    refusal = error.message
                else:
                    self._accepted_dialect = dialect
                    return completion
        completion = await self._ask(prompt, None, dialects[0], tokenizer)
        if guide and not self._warned_of_refused_guide:
            self._warned_of_refused_guide = True
            log.warning("Triton refused a schema, so it was put in the prompt", reason=refusal)
        return completion

    async def close(self) -> None:
        await self._model.close()

    async def _ask(
        self, prompt: Prompt, guide: Guide | None, dialect: Dialect, tokenizer: Tokenizer
    ) -> Completion:
        inputs = await self._model.inputs()
        params = {key: value for key, value in prompt.params.items() if value is not None}
        text = _write(prompt, guide, params.pop("chat_template_kwargs", {}), tokenizer)
        params["max_tokens"] = await self._max_tokens(params, text, tokenizer)
        template = tokenizer.template
        contract, live = self._recognise(inputs), None
        if prompt.listener:
            live = LiveReply(prompt.listener, template.format, text, prompt.tools, bool(guide))
            await live.begin()
        stream = live is not None and await self._streams_faithfully(contract)
        has_marks = bool(prompt.tools or template.reply_marks)
        generation = Generation(text, params, has_marks, guide, stream)
        values = dialect(generation, inputs)
        if live and stream:
            responses = self._model.responses(values)
            outputs = await read_stream(responses, contract, listed(params.get("stop")), live)
        else:
            outputs = await self._model.infer(values)
        raw = await _read(outputs, generation, tokenizer)
        if guide and _is_guided(raw.text, guide):
            text = ""  # It has overridden whatever the prompt began, such as reasoning.
        completion = await asyncio.to_thread(read_reply, template.format, prompt, text, raw)
        if template.knows_tools or completion.tool_calls:
            return completion
        return read_tool_use(prompt, completion)

    async def _streams_faithfully(self, contract: Contract) -> bool:
        """Being watched must not change an answer."""
        if contract.streams == "what is new":
            return True
        with suppress(Misconfigured):  # Operators may restrict who reads a model's configuration.
            is_whole = contract.streams == "all so far" or await self._model.is_on(_ACCUMULATES)
            return is_whole and await self._model.is_decoupled()
        return False

    def _recognise(self, inputs: Collection[str]) -> Contract:
        name = self._settings.model
        fitting = [contract for contract in CONTRACTS if contract.required.issubset(inputs)]
        for contract in fitting:
            if contract.setting == self._settings.contract:
                return contract
        if fitting:
            raise Misconfigured(
                "contract", f"{name} has the inputs of `contract: {fitting[0].setting}`"
            )
        raise Misconfigured("model", f"{name} is no text generator: it takes {', '.join(inputs)}")

    async def _check_readable(
        self, prompt: Prompt, contract: Contract, tokenizer: Tokenizer
    ) -> None:
        """Refuse a prompt whose reply would be misread. Others may still be answered."""
        if not contract.gives_finish_reason and self._settings.context_tokens is None:
            reason = "this layout does not say when an answer fills the context and is cut off"
            raise Misconfigured("context_tokens", f"{reason}. Give the engine's `max_seq_len`")
        template, source = tokenizer.template, self._settings.tokenizer
        if prompt.tools and template.has_unknown_calls:
            raise BatonError(
                Code.INVALID_CONFIG,
                f"{source} writes tool calls in a format that Baton cannot read through Triton. "
                f"It reads JSON calls and those of {', '.join(FORMATS)}. To give this model tools, "
                "run it on a server that parses them, such as vLLM's own, with `backend: openai`",
            )
        if contract.special_tokens == "on request":
            return
        call_marks = template.format.call_marks if prompt.tools and template.knows_tools else ()
        if not (lost := tokenizer.special_among([*template.reply_marks, *call_marks])):
            return
        advice = "The llmapi layout always leaves it out, so use vLLM or the ensemble"
        if contract.special_tokens == "by postprocessing":
            if not await self._model.is_on("skip_special_tokens", "postprocessing", default=True):
                return
            advice = "Set `skip_special_tokens: false` on Triton's model postprocessing"
        reason = f"the replies of {source} cannot be read without the special token {lost[0]}"
        raise BatonError(Code.INVALID_CONFIG, f"{reason}. {advice}")

    async def _max_tokens(self, params: Mapping[str, Json], text: str, tokenizer: Tokenizer) -> int:
        wanted = params.get("max_tokens", limits.TRITON_DEFAULT_MAX_TOKENS)
        if not isinstance(wanted, int) or wanted < 1:
            raise BatonError(Code.MODEL_REFUSED, "`max_tokens` must be a whole number above 0")
        if (context := self._settings.context_tokens) is None:
            return wanted
        used = await asyncio.to_thread(tokenizer.count, text, is_prompt=True)
        if used >= context:
            reason = f"the prompt has {used} tokens, and `context_tokens` is {context}"
            raise BatonError(Code.CONTEXT_OVERFLOW, reason)
        return min(wanted, context - used)


def _choose_guide(prompt: Prompt, knows_tools: bool) -> Guide | None:
    if prompt.tools and knows_tools and not prompt.must_call_tool:
        return None  # A schema would rule out the model's own way of calling a tool.
    constrained = constrain_tool_use(prompt)
    if constrained.schema is not None:
        return Guide("json", constrained.schema)
    if "grammar" in constrained.params.keys() - prompt.params.keys():
        return Guide("grammar", constrained.params["grammar"])
    return None


def _is_guided(text: str, guide: Guide) -> bool:
    """A server with a reasoning parser lets the model think first. Others guide from the start."""
    if guide.kind == "grammar":
        return quirks.CODE_FENCE.fullmatch(text.strip()) is not None
    try:
        jsonvalue.loads(text)
    except ValueError:
        return False
    return True


def _write(prompt: Prompt, guide: Guide | None, variables: Json, tokenizer: Tokenizer) -> str:
    """The text to continue, with whatever the guide and the template cannot convey in words."""
    if prompt.schema is not None and (prompt.tools or guide is None):
        prompt = describe_schema(prompt)
    template = tokenizer.template
    if not (template.knows_tools if prompt.tools else template.shows_past_calls):
        prompt = describe_tools(prompt)
    text = template.render(prompt.messages, prompt.tools, variables)
    return tokenizer.without_added_prefix(text)


async def _read(outputs: Tensors, generation: Generation, tokenizer: Tokenizer) -> Completion:
    """The answer, with whatever the server left unsaid worked out by the tokenizer."""
    text = outputs["text_output"].item(0).decode(errors="replace")

    async def count(output: str, of: str, is_prompt: bool) -> int:
        if output in outputs:
            return int(outputs[output].sum())
        return await asyncio.to_thread(tokenizer.count, of, is_prompt=is_prompt)

    read = await count("num_input_tokens", generation.text, True)
    written = await count("num_output_tokens", text, False)
    reason = ""
    if "finish_reason" in outputs:
        reason = outputs["finish_reason"].item(0).decode()
        finish = quirks.finish_of(reason)
    else:
        slack = 1 if "num_output_tokens" in outputs else _RECOUNT_SLACK
        cut_off = written >= generation.params["max_tokens"] * slack
        finish = Finish.CUT_OFF if cut_off else Finish.FINISHED
        text = _without_stop_word(text, listed(generation.params.get("stop")))
    return Completion(
        text, finish_reason=reason, finish=finish, input_tokens=read, output_tokens=written
    )


def _without_stop_word(text: str, words: list[str]) -> str:
    """TensorRT-LLM leaves in the word that stopped it."""
    return text.removesuffix(next(filter(text.endswith, words), ""))
