#!/usr/bin/env bash
# Makes sure that the tests have grpcurl. Run from the repository's root.
set -euo pipefail

prefix=$PWD/.tools/grpcurl
if [ -x "$prefix/bin/grpcurl" ] || command -v grpcurl >/dev/null; then
  exit
fi

if command -v micromamba >/dev/null; then
  echo "Installing grpcurl from conda-forge into $prefix"
  micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge grpcurl
else
  echo "Neither grpcurl nor micromamba is installed: the grpcurl test will be skipped." >&2
fi
