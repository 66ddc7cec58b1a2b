#!/usr/bin/env bash
# Makes sure that the tests have a program from conda-forge. Run from the repository's root.
#   install-program.sh PROGRAM PACKAGE[=VERSION[=BUILD]]
set -euo pipefail
program=$1 package=$2

prefix=$PWD/.tools/${package%%=*}
if [ -x "$prefix/bin/$program" ] || command -v "$program" >/dev/null; then
  exit
fi

if command -v micromamba >/dev/null; then
  echo "Installing $program from conda-forge into $prefix"
  micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$package"
else
  echo "Neither $program nor micromamba is installed: the tests that need it will be skipped." >&2
fi
