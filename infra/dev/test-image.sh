#!/usr/bin/env bash
# Builds the image with buildah, and runs a task in it. Run as root from the repository's root.
# With BASE unset, the base is made with debootstrap, so no container registry is needed.
set -euo pipefail

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
buildah() { infra/dev/buildah.sh "$scratch" --storage-driver vfs "$@"; }

bootstrap_base() {
  local container
  container=$(buildah from scratch)
  infra/dev/bootstrap-debian.sh "$(buildah mount "$container")"
  buildah config --env PATH=/usr/local/bin:/usr/sbin:/usr/bin "$container"
  buildah commit --quiet --rm "$container" "$1" >/dev/null
}

if [ -z "${BASE:-}" ]; then
  BASE=localhost/debian-python
  bootstrap_base "$BASE"
fi
buildah build --file infra/Dockerfile --build-arg "BASE=$BASE" --tag baton .

# The image holds no broker, so the task's private one is this machine's program.
nats=$(.venv/bin/python -c 'from baton.stack.nats_binary import find_nats_server as f; print(f())')
container=$(buildah from baton)
inside() {
  buildah run --volume "$nats:/usr/local/bin/nats-server:ro" \
    --volume "$PWD/charts/baton/smoke-test.yaml:/smoke-test.yaml:ro" "$container" -- "$@"
}
test "$(inside id -u)" = 10001
test "$(inside baton run -w /smoke-test.yaml)" = 76127
refusal=$(inside sh -c 'touch rows.parquet && ! baton run -w /smoke-test.yaml -i rows.parquet' 2>&1)
grep 'pip install pyarrow' <<<"$refusal"
buildah images --format '{{.Name}} {{.Size}}'
