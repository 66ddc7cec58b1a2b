"""Turns a SmolLM model's safetensors into a quantized GGUF file."""

import json
import math
from collections.abc import Iterator
from pathlib import Path

import gguf
import numpy as np
from numpy.typing import NDArray
from rich.console import Console
from rich.progress import track

from baton.core.jsonvalue import Json
from baton.inference import hub
from baton.inference.backend import Misconfigured

_Quantization = gguf.GGMLQuantizationType
_TokenType = gguf.TokenType

# Four-bit weights ruin a model smaller than this, and it is fast enough with eight.
_FOUR_BIT_MIN_HIDDEN_SIZE = 2048
_ROWS_AT_ONCE = 256
_STORED_AS = {"BF16": "<u2", "F16": "<f2", "F32": "<f4"}

_PRE_TOKENIZERS = {
    ("llama", "Digits", "ByteLevel"): "smollm",
    ("smollm3", "Split", "ByteLevel"): "smaug-bpe",
}
"""llama.cpp's name for the way to split text, by architecture and the tokenizer's own stages."""

# The model's own template thinks at length, which takes minutes on a CPU. It also leaves tool calls
# out of the history, and puts in the date, so that a greedy answer could change overnight.
_SMOLLM3_TEMPLATE = r"""
{%- set answer = '<|im_start|>assistant\n<think>\n\n</think>\n' -%}
{%- set is_instructed = messages[0].role == 'system' -%}
{{- '<|im_start|>system\n## Metadata\n\nReasoning Mode: /no_think\n\n## Custom Instructions\n\n' -}}
{{- (messages[0].content if is_instructed else 'You are a helpful AI assistant.') + '\n\n' -}}
{%- for message in (messages[1:] if is_instructed else messages) -%}
    {{- answer if message.role == 'assistant' else '<|im_start|>user\n' -}}
    {{- message.content + '<|im_end|>\n' -}}
{%- endfor -%}
{{- answer if add_generation_prompt else '' -}}"""


def convert(name: str, files: list[str], target: Path) -> None:
    """Download the repository, which has those files, and write its model to `target`."""
    config, tokenizer, chat = (
        json.loads(hub.fetch(name, file).read_bytes())
        for file in ("config.json", "tokenizer.json", "tokenizer_config.json")
    )
    architecture = config.get("model_type")
    stages = (tokenizer.get("pre_tokenizer") or {}).get("pretokenizers", [])
    pre_tokenizer = _PRE_TOKENIZERS.get((architecture, *(stage["type"] for stage in stages)))
    template = _SMOLLM3_TEMPLATE if architecture == "smollm3" else chat.get("chat_template")
    shards = [file for file in files if file.startswith("model") and file.endswith(".safetensors")]
    if not (pre_tokenizer and template and shards) or config.get("rope_scaling"):
        raise Misconfigured(
            "model",
            f"{name} has no GGUF file, and Baton converts only SmolLM2 and SmolLM3 chat models. "
            "Name a repository of GGUF files instead",
        )
    writer = gguf.GGUFWriter(target, architecture)
    writer.add_name(name)
    _add_shape(writer, config)
    _add_tokenizer(writer, config, tokenizer, pre_tokenizer)
    writer.add_chat_template(template)
    _add_tensors(writer, config, [hub.fetch(name, shard) for shard in shards])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_shape(writer: gguf.GGUFWriter, config: Json) -> None:
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
    writer.add_vocab_size(config["vocab_size"])


def _add_tokenizer(writer: gguf.GGUFWriter, config: Json, tokenizer: Json, pre: str) -> None:
    added = tokenizer["added_tokens"]
    vocabulary = tokenizer["model"]["vocab"] | {token["content"]: token["id"] for token in added}
    tokens = sorted(vocabulary, key=vocabulary.get)
    # llama.cpp would split a normal `<think>` into pieces that the model has never seen there.
    types = {
        token["content"]: _TokenType.CONTROL if token["special"] else _TokenType.USER_DEFINED
        for token in added
    }
    merges = tokenizer["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(pre)
    writer.add_token_list(tokens)
    writer.add_token_types([types.get(token, _TokenType.NORMAL) for token in tokens])
    writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)


def _add_tensors(writer: gguf.GGUFWriter, config: Json, shards: list[Path]) -> None:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    four_bit = config["hidden_size"] >= _FOUR_BIT_MIN_HIDDEN_SIZE
    heads = {"attn_q": config["num_attention_heads"], "attn_k": config["num_key_value_heads"]}
    stored = [each for shard in shards for each in _map_safetensors(shard)]
    for source, tensor in track(stored, "Quantizing", console=Console(stderr=True)):
        name = names.get_name(source, try_suffixes=(".weight",)) or source
        if tensor.ndim == 1:
            writer.add_tensor(name, _as_float32(tensor))
            continue
        role = name.split(".")[-2]
        rows = _interleave_halves(tensor, heads[role]) if role in heads else tensor
        kind = _Quantization.Q4_0 if four_bit and name.startswith("blk.") else _Quantization.Q8_0
        writer.add_tensor(name, _quantize(rows, kind), raw_dtype=kind)


def _quantize(raw: NDArray[np.generic], kind: _Quantization) -> NDArray[np.uint8]:
    """A few rows at a time, since a whole tensor as floats can take a gigabyte."""
    pieces = np.array_split(raw, math.ceil(len(raw) / _ROWS_AT_ONCE))
    return np.concatenate([gguf.quants.quantize(_as_float32(piece), kind) for piece in pieces])


def _map_safetensors(path: Path) -> Iterator[tuple[str, NDArray[np.generic]]]:
    """Each tensor, mapped but not read. The safetensors package needs PyTorch for bfloat16."""
    data = np.memmap(path, np.uint8, "r")
    body = 8 + int.from_bytes(data[:8].tobytes(), "little")
    header = json.loads(data[8:body].tobytes())
    header.pop("__metadata__", None)
    for name, entry in header.items():
        start, shape = body + entry["data_offsets"][0], entry["shape"]
        flat = np.frombuffer(data, _STORED_AS[entry["dtype"]], math.prod(shape), start)
        yield name, flat.reshape(shape)


def _as_float32(raw: NDArray[np.generic]) -> NDArray[np.float32]:
    if raw.dtype == np.uint16:  # bfloat16 is the upper half of a float32.
        return (raw.astype(np.uint32) << 16).view(np.float32)
    return raw.astype(np.float32)


def _interleave_halves(weights: NDArray[np.generic], heads: int) -> NDArray[np.generic]:
    """llama.cpp rotates neighbouring dimensions of a head; Hugging Face pairs its two halves."""
    return weights.reshape(heads, 2, -1, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)
