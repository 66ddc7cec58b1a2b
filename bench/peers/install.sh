#!/usr/bin/env bash
# Installs the peers and their servers into .tools/peers. Run from the repository's root.
set -euo pipefail

folder=$PWD/.tools/peers
if ! command -v micromamba >/dev/null; then
  echo "Redis and Temporal's server come from conda-forge. Install micromamba." >&2
  exit 1
fi

"${UV:-uv}" venv --quiet --allow-existing --python .venv/bin/python "$folder/venv"
"${UV:-uv}" pip sync --quiet --compile-bytecode --python "$folder/venv/bin/python" \
  bench/peers/requirements.lock
micromamba create --yes --quiet --prefix "$folder/servers" --override-channels \
  --channel conda-forge 'redis-server=8.8.0' 'temporalio-cli=1.7.0'
