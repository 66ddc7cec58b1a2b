#!/usr/bin/env bash
# Installs the peers and their servers into .tools/peers. Run from the repository's root.
set -euo pipefail

folder=$PWD/.tools/peers
for program in micromamba npm; do
  if ! command -v $program >/dev/null; then
    echo "The peers' servers come from conda-forge and npm. Install $program." >&2
    exit 1
  fi
done

"${UV:-uv}" venv --quiet --allow-existing --python .venv/bin/python "$folder/venv"
"${UV:-uv}" pip sync --quiet --compile-bytecode --python "$folder/venv/bin/python" \
  bench/peers/requirements.lock
micromamba create --yes --quiet --prefix "$folder/servers" --override-channels \
  --channel conda-forge 'redis-server=8.8.0' 'temporalio-cli=1.7.0'
# Restate's makers publish its server on npm. The package's scripts would report the install.
npm install --silent --prefix "$folder/restate" --ignore-scripts --no-audit --no-fund \
  @restatedev/restate-server@1.8.1
