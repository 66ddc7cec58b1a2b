#!/usr/bin/env bash
# Serves the GPU models, inside NVIDIA's tritonserver:YY.MM-vllm-python-py3 image.
# Arguments go to tritonserver.
set -euo pipefail

# The vLLM backend reads its model's name only from a file, and this folder may be read-only.
repository=$(mktemp -d)
cp -RL "$(dirname "$0")"/gpu/* "$repository"
chmod -R u+w "$repository"
python3 - "$repository/vllm_model/1/model.json" <<'PYTHON'
import json, os, pathlib, sys

path = pathlib.Path(sys.argv[1])
engine = json.loads(path.read_text())
if model := os.environ.get("LLM_MODEL"):
    engine["model"] = model
if context_tokens := os.environ.get("LLM_CONTEXT_TOKENS"):
    engine["max_model_len"] = int(context_tokens)
engine |= json.loads(os.environ.get("LLM_ENGINE_ARGS") or "{}")
path.write_text(json.dumps(engine))
PYTHON

exec tritonserver --model-repository="$repository" "$@"
