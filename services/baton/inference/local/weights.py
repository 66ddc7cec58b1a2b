"""Turns a Hugging Face model into a quantized GGUF file in the user's cache, once."""

import json
import math
import sys
from collections.abc import Iterator
from pathlib import Path

import gguf
import numpy as np
import platformdirs
from filelock import FileLock
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from rich.console import Console
from rich.progress import track

from baton.core.jsonvalue import Json
from baton.inference.backend import Misconfigured

_Quantization = gguf.GGMLQuantizationType

# Four-bit weights ruin a model smaller than this, and it is fast enough with eight.
_FOUR_BIT_MIN_HIDDEN_SIZE = 2048
_SMOLLM_PRE_TOKENIZERS = ["Digits", "ByteLevel"]
_STORED_AS = {"BF16": "<u2", "F16": "<f2", "F32": "<f4"}


def gguf_path(name: str) -> Path:
    """Where a Hugging Face model's GGUF file is kept, once it has been made."""
    return platformdirs.user_cache_path("baton") / "models" / f"{name.replace('/', '--')}.gguf"


def prepare_gguf(name: str) -> Path:
    """The GGUF file of a Hugging Face model of the SmolLM2 family, made on first use.

    Blocks for as long as the download and conversion take, showing progress on standard error.
    Concurrent callers, in any process, share one conversion.
    """
    path = gguf_path(name)
    if path.exists():
        return path
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            print(f"Preparing {name}, once, as {path}", file=sys.stderr, flush=True)
            partial = path.with_suffix(".partial")
            try:
                _convert(name, partial)
                partial.replace(path)
            finally:
                partial.unlink(missing_ok=True)
    return path


def _download(name: str, file: str) -> Path:
    try:
        return Path(hf_hub_download(name, file))
    except Exception as error:  # The hub's errors share no base class with its HTTP client's.
        cause = str(error).strip().splitlines()[0] if str(error).strip() else type(error).__name__
        raise Misconfigured(
            "model", f"cannot download {file} of {name}: {cause.rstrip('.')}"
        ) from error


def _convert(name: str, target: Path) -> None:
    config, tokenizer, chat = (
        json.loads(_download(name, file).read_bytes())
        for file in ("config.json", "tokenizer.json", "tokenizer_config.json")
    )
    splitters = (tokenizer.get("pre_tokenizer") or {}).get("pretokenizers", [])
    if (
        config.get("model_type") != "llama"
        or config.get("rope_scaling")
        or [splitter["type"] for splitter in splitters] != _SMOLLM_PRE_TOKENIZERS
        or "chat_template" not in chat
    ):
        raise Misconfigured(
            "model",
            f"Baton converts only SmolLM2 Instruct models, and {name} is not one. "
            "Download a GGUF file of it and set `path` instead",
        )
    writer = gguf.GGUFWriter(target, "llama")
    writer.add_name(name)
    _add_shape(writer, config)
    _add_tokenizer(writer, config, tokenizer, chat["chat_template"])
    _add_tensors(writer, config, _download(name, "model.safetensors"))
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


def _add_tokenizer(writer: gguf.GGUFWriter, config: Json, tokenizer: Json, template: str) -> None:
    vocabulary = tokenizer["model"]["vocab"]
    tokens = sorted(vocabulary, key=vocabulary.get)
    special = {token["content"] for token in tokenizer["added_tokens"] if token["special"]}
    merges = tokenizer["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens]
    )
    writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(template)


def _add_tensors(writer: gguf.GGUFWriter, config: Json, weights: Path) -> None:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    four_bit = config["hidden_size"] >= _FOUR_BIT_MIN_HIDDEN_SIZE
    stored = list(_map_safetensors(weights))
    for source, raw in track(stored, "Quantizing", console=Console(stderr=True)):
        name = names.get_name(source, try_suffixes=(".weight",)) or source
        tensor = _as_float32(raw)
        if tensor.ndim == 1:
            writer.add_tensor(name, tensor)
            continue
        if ".attn_q." in name:
            tensor = _interleave_halves(tensor, config["num_attention_heads"])
        elif ".attn_k." in name:
            tensor = _interleave_halves(tensor, config["num_key_value_heads"])
        kind = _Quantization.Q4_0 if four_bit and name.startswith("blk.") else _Quantization.Q8_0
        writer.add_tensor(name, gguf.quants.quantize(tensor, kind), raw_dtype=kind)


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


def _interleave_halves(weights: NDArray[np.float32], heads: int) -> NDArray[np.float32]:
    """llama.cpp rotates neighbouring dimensions of a head; Hugging Face pairs its two halves."""
    return weights.reshape(heads, 2, -1, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)
