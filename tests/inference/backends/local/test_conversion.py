import json

import gguf

from baton.inference import hub
from baton.inference.backends.local.conversion import convert


def test_every_added_token_is_marked_to_be_read_whole(monkeypatch, tmp_path):
    shape = ["num_hidden_layers", "max_position_embeddings", "hidden_size", "intermediate_size"]
    shape += ["num_attention_heads", "num_key_value_heads", "rms_norm_eps", "rope_theta"]
    config = dict.fromkeys([*shape, "vocab_size", "bos_token_id", "eos_token_id"], 1)
    tokenizer = {
        "pre_tokenizer": {"pretokenizers": [{"type": "Split"}, {"type": "ByteLevel"}]},
        "model": {"vocab": {"a": 0, "aa": 1}, "merges": [["a", "a"]]},
        "added_tokens": [
            {"id": 2, "content": "<think>", "special": False},
            {"id": 3, "content": "<|im_end|>", "special": True},
        ],
    }
    (tmp_path / "config.json").write_text(json.dumps(config | {"model_type": "smollm3"}))
    (tmp_path / "tokenizer.json").write_text(json.dumps(tokenizer))
    (tmp_path / "tokenizer_config.json").write_text("{}")
    (tmp_path / "model.safetensors").write_bytes((2).to_bytes(8, "little") + b"{}")
    monkeypatch.setattr(hub, "fetch", lambda _, file: tmp_path / file)

    convert("owner/model", ["model.safetensors"], tmp_path / "model.gguf")

    types = gguf.GGUFReader(tmp_path / "model.gguf").fields["tokenizer.ggml.token_type"].contents()
    names = [gguf.TokenType(each).name for each in types]
    assert names == ["NORMAL", "NORMAL", "USER_DEFINED", "CONTROL"]
