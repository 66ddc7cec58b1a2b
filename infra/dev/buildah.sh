#!/usr/bin/env bash
# Runs buildah, as root, so that it writes only to STORE and to what its arguments name.
#   buildah.sh STORE ARGUMENT...
set -euo pipefail
mkdir -p "$1"
store=$(realpath "$1")
shift

# Left to itself, it makes /etc/cni, even for builds that have no network of their own.
printf '[network]\nnetwork_config_dir = "%s"\n' "$store/networks" >"$store/containers.conf"
export CONTAINERS_CONF=$store/containers.conf BUILDAH_ISOLATION=chroot TMPDIR=$store

# No setting moves its two caches. Every mount ends with the namespace, even if buildah is killed.
exec unshare --mount sh -ec '
  mount -t tmpfs tmpfs /var/lib
  mount -t tmpfs tmpfs /var/cache
  exec buildah "$@"' buildah --root "$store/images" --runroot "$store/run" "$@"
