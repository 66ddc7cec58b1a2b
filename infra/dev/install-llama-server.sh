#!/usr/bin/env bash
# Makes sure that the tests have llama.cpp's server. Run from the repository's root.
set -euo pipefail

prefix=$PWD/.tools/llama.cpp
if [ -x "$prefix/bin/llama-server" ] || command -v llama-server >/dev/null; then
  exit
fi

if command -v micromamba >/dev/null; then
  echo "Installing llama.cpp from conda-forge into $prefix"
  micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge \
    'llama.cpp=*=cpu*'
else
  echo "Neither llama-server nor micromamba is installed: the llama-server tests will be skipped." >&2
fi
