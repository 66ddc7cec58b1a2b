"""The two small models behind memory's search. Everything here blocks.

A model is named by its hub repository, or by the absolute path of its folder.
"""

import json
import os
from collections.abc import Sequence
from pathlib import Path

# Or merely importing ONNX Runtime makes an id for this machine, and reports to its makers.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from safetensors.numpy import load_file
from tokenizers import Tokenizer

from baton.core.errors import BatonError, Code
from baton.inference import hub
from baton.system.cores import usable_cores

_Floats = NDArray[np.float32]

_MAX_TOKENS = 256
_MAX_THREADS = 4
_ONNX_FILES = ("onnx/model_quantized.onnx", "onnx/model.onnx")


class SentenceEncoder:
    """A mean-pooled ONNX model in the layout of sentence-transformers."""

    def __init__(self, model: str) -> None:
        self._tokenizer = _load_tokenizer(model, "embedding.model")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = min(max(usable_cores() // 2, 1), _MAX_THREADS)
        onnxruntime.disable_telemetry_events()
        self._session = onnxruntime.InferenceSession(
            _find(model, "embedding.model", *_ONNX_FILES), options, ["CPUExecutionProvider"]
        )
        self._inputs = [tensor.name for tensor in self._session.get_inputs()]

    def embed(self, text: str) -> bytes:
        """One text at a time: in a quantized batch, a vector would depend on its neighbours."""
        tokens = self._tokenizer.encode(text)
        known = {
            "input_ids": tokens.ids,
            "attention_mask": tokens.attention_mask,
            "token_type_ids": tokens.type_ids,
        }
        feed = {name: np.array([known[name]], np.int64) for name in self._inputs}
        vector = self._session.run(None, feed)[0][0].mean(axis=0)
        return bytes((vector / np.linalg.norm(vector)).astype("<f4").tobytes())


class CrossEncoder:
    """A BERT relevance model, run in numpy so that safetensors weights need no PyTorch."""

    def __init__(self, model: str) -> None:
        config = json.loads(_find(model, "memory.reranker", "config.json").read_bytes())
        if config.get("architectures") != ["BertForSequenceClassification"]:
            raise BatonError(
                Code.INVALID_CONFIG, f"{model} is not a BERT cross-encoder. Check memory.reranker"
            )
        self._layers: int = config["num_hidden_layers"]
        self._heads: int = config["num_attention_heads"]
        self._tokenizer = _load_tokenizer(model, "memory.reranker")
        weights = load_file(_find(model, "memory.reranker", "model.safetensors"))
        self._weights: dict[str, _Floats] = {
            name.removeprefix("bert."): tensor.astype(np.float32, copy=False)
            for name, tensor in weights.items()
        }

    def score(self, query: str, texts: Sequence[str]) -> list[float]:
        """The probability that each text answers the query."""
        pairs = [self._tokenizer.encode(query, text) for text in texts]
        # The pairs' tokens are laid end to end, so no time goes on padding.
        lengths = [len(pair.ids) for pair in pairs]
        starts = np.cumsum([0, *lengths[:-1]])
        hidden = np.concatenate([self._embed(pair.ids, pair.type_ids) for pair in pairs])
        for layer in range(self._layers):
            hidden = self._transform(f"encoder.layer.{layer}", hidden, starts[1:].tolist())
        pooled = np.tanh(self._dense("pooler.dense", hidden[starts]))
        logits = self._dense("classifier", pooled)[:, -1].astype(np.float64)
        return [float(score) for score in 1 / (1 + np.exp(-logits))]

    def _embed(self, ids: list[int], type_ids: list[int]) -> _Floats:
        return self._normalize(
            "embeddings.LayerNorm",
            self._weights["embeddings.word_embeddings.weight"][ids]
            + self._weights["embeddings.token_type_embeddings.weight"][type_ids]
            + self._weights["embeddings.position_embeddings.weight"][: len(ids)],
        )

    def _transform(self, layer: str, hidden: _Floats, boundaries: list[int]) -> _Floats:
        projections = (
            np.split(self._dense(f"{layer}.attention.self.{name}", hidden), boundaries)
            for name in ("query", "key", "value")
        )
        mixed = np.concatenate([self._attend(*pair) for pair in zip(*projections, strict=True)])
        hidden = self._add(f"{layer}.attention.output", mixed, hidden)
        wide = self._dense(f"{layer}.intermediate.dense", hidden)
        wide *= 0.5 + 0.5 * np.tanh(wide * (0.7978846 + 0.0356774 * wide * wide))  # GELU
        return self._add(f"{layer}.output", wide, hidden)

    def _attend(self, query: _Floats, key: _Floats, value: _Floats) -> _Floats:
        tokens = len(query)
        query, key, value = (
            part.reshape(tokens, self._heads, -1).swapaxes(0, 1) for part in (query, key, value)
        )
        affinity = query @ key.swapaxes(1, 2) / query.shape[-1] ** 0.5
        shares = np.exp(affinity - affinity.max(axis=-1, keepdims=True))
        mixed: _Floats = shares / shares.sum(axis=-1, keepdims=True) @ value
        return mixed.swapaxes(0, 1).reshape(tokens, -1)

    def _add(self, block: str, update: _Floats, residual: _Floats) -> _Floats:
        return self._normalize(
            f"{block}.LayerNorm", self._dense(f"{block}.dense", update) + residual
        )

    def _dense(self, name: str, rows: _Floats) -> _Floats:
        return rows @ self._weights[f"{name}.weight"].T + self._weights[f"{name}.bias"]

    def _normalize(self, name: str, rows: _Floats) -> _Floats:
        centred = rows - rows.mean(axis=-1, keepdims=True)
        scaled: _Floats = centred / np.sqrt((centred**2).mean(axis=-1, keepdims=True) + 1e-12)
        return scaled * self._weights[f"{name}.weight"] + self._weights[f"{name}.bias"]


def _load_tokenizer(model: str, setting: str) -> Tokenizer:
    tokenizer: Tokenizer = Tokenizer.from_file(str(_find(model, setting, "tokenizer.json")))
    tokenizer.no_padding()
    tokenizer.enable_truncation(_MAX_TOKENS)
    return tokenizer


def is_downloaded(model: str) -> bool:
    """Whether a `SentenceEncoder` would find its weights on this machine."""
    return _find_here(model, "embedding.model", *_ONNX_FILES) is not None


def _find_here(model: str, setting: str, *alternatives: str) -> Path | None:
    folder = Path(model)
    is_here = folder.is_absolute() and folder.is_dir()
    try:
        for file in alternatives:
            path = folder / file if is_here else hub.cached(model, file)
            if path and path.is_file():
                return path
    except ValueError as error:  # Neither a folder nor a repository's name.
        raise BatonError(Code.INVALID_CONFIG, f"{error} Check {setting}") from None
    return None


def _find(model: str, setting: str, *alternatives: str) -> Path:
    """The first of some files that a model has. One already here is never fetched again."""
    if path := _find_here(model, setting, *alternatives):
        return path
    cause = ""
    for file in alternatives:
        try:
            return hub.fetch(model, file)
        except OSError as error:
            cause = str(error)
    raise BatonError(
        Code.INVALID_CONFIG, f"cannot get {alternatives[-1]} of {model}: {cause}. Check {setting}"
    )
