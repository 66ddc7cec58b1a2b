#!/usr/bin/env bash
# Serves the CPU models on loopback with the Triton that install.sh put into .tools.
# Arguments go to tritonserver.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
prefix=$here/../../.tools/triton

if [ ! -x "$prefix/server/bin/tritonserver" ]; then
  echo "Triton is not installed. On Linux, run: make triton-install" >&2
  exit 1
fi

# Triton's embedded Python finds its packages through PATH.
PATH=$(cd "$prefix/bin" && pwd):$PATH
library=$(python -c 'import sysconfig; print(sysconfig.get_config_var("LIBDIR"))')
export LD_LIBRARY_PATH=$library${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}

exec "$prefix/server/bin/tritonserver" \
  --model-repository="$here/cpu" \
  --backend-directory="$prefix/server/backends" \
  --grpc-address=127.0.0.1 --http-address=127.0.0.1 --metrics-address=127.0.0.1 \
  --reuse-grpc-port=false --allow-gpu-metrics=false \
  "$@"
