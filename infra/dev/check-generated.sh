#!/usr/bin/env bash
# Fails unless the committed protobuf code is what proto/ generates. Run from the repository's root.
set -euo pipefail
fresh=$(mktemp -d)
trap 'rm -rf "$fresh"' EXIT

infra/dev/generate-protos.sh "$fresh"
for package in "$fresh"/baton/*/; do
  diff -rq -x __pycache__ -x __init__.py "$package" "services/baton/$(basename "$package")" || {
    echo "The generated code is out of date: run 'make proto', and delete files with no proto." >&2
    exit 1
  }
done
