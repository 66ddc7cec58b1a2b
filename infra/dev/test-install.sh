#!/usr/bin/env bash
# Installs Baton as a user would, outside the checkout, and runs a goal with nothing else set up.
# The wheel is built from the working tree; the git URL installs the last commit.
set -euo pipefail
checkout=$PWD
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
unset PYTHONPATH VIRTUAL_ENV "${!BATON_@}"

install_and_run() {
  local name=$1 requirement=$2
  echo "==> baton run, installed from $name"
  mkdir -p "$scratch/$name/work"
  cd "$scratch/$name/work"
  "$UV" venv --quiet --python ">=3.11" ../venv
  "$UV" pip install --quiet --python ../venv/bin/python "$requirement"
  ../venv/bin/baton run "What is the sum of the primes below 1000?" | tee answer
  grep -Eq '76,?127' answer || {
    echo "The answer should be 76127." >&2
    exit 1
  }
}

"$UV" build --quiet --wheel --out-dir "$scratch/dist" "$checkout"
install_and_run wheel "$(echo "$scratch"/dist/*.whl)"
install_and_run git "baton-mesh @ git+file://$checkout@$(git -C "$checkout" rev-parse HEAD)"
