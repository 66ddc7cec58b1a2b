#!/usr/bin/env bash
# Makes sure that the console's tests have a browser.
set -euo pipefail

if command -v chromium >/dev/null; then
  exit
fi

if command -v apt-get >/dev/null; then
  as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi; }
  echo "Installing Chromium"
  as_root apt-get update -qq
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install --yes -qq --no-install-recommends \
    -o DPkg::Lock::Timeout=300 chromium fonts-dejavu-core
else
  echo "There is no chromium on PATH: the console's browser tests will be skipped." >&2
fi
