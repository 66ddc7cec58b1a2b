#!/usr/bin/env bash
# Installs NVIDIA's Triton server into .tools/triton, with what the CPU models need.
# Run from the repository's root.
set -euo pipefail
uv=${UV:-uv}
prefix=$PWD/.tools/triton

if [ "$(uname -s)" != Linux ]; then
  echo "Triton runs only on Linux, so it is not installed and its tests are skipped." >&2
  mkdir -p "$prefix"
  exit
fi

# Triton embeds Python, so the interpreter must come with its shared library.
embeddable() {
  "$1" 2>/dev/null <<'PYTHON'
import pathlib, sys, sysconfig
library = pathlib.Path(sysconfig.get_config_var("LIBDIR"), "libpython3.11.so.1.0")
sys.exit(sys.version_info[:2] != (3, 11) or not library.exists())
PYTHON
}

find_python() {
  for python in .venv/bin/python $(type -ap python3.11); do
    if embeddable "$python"; then
      "$python" -c 'import sys; print(sys.executable)'
      return
    fi
  done
  if command -v micromamba >/dev/null; then
    micromamba create --yes --quiet --prefix "$prefix-python" --override-channels \
      --channel conda-forge python=3.11 >&2 && echo "$prefix-python/bin/python"
  else
    export UV_PYTHON_INSTALL_DIR=$prefix-python
    "$uv" python install --no-bin 3.11 >&2 && "$uv" python find --system --managed-python 3.11
  fi
}

python=$(find_python)
"$uv" venv --quiet --clear --python "$python" "$prefix"
# Only the server in this wheel is used.
"$uv" pip install --quiet --python "$prefix" --no-deps nvidia-pytriton==0.7.0
# Its Python backend crashes on numpy 2.
"$uv" pip install --quiet --python "$prefix" --editable . numpy==1.26.4 \
  --constraints <(grep -v '^numpy==' requirements.lock)

ln -s lib/python3.11/site-packages/pytriton/tritonserver "$prefix/server"
cp "$prefix/server/python_backend_stubs/3.11/triton_python_backend_stub" \
  "$prefix/server/backends/python/"
