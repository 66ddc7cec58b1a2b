#!/usr/bin/env bash
# Fills FOLDER with a small Debian that has Python: a base for images that needs no registry.
#   bootstrap-debian.sh FOLDER
set -euo pipefail
root=${1:?}

# It mounts /proc and /sys in the folder, and would leave them there if it were killed.
unshare --mount debootstrap --variant=minbase --include=python3,python3-venv,ca-certificates \
  bookworm "$root" >/dev/null
# Whatever this machine trusts to reach its package index, a build must trust too.
cp /etc/ssl/certs/ca-certificates.crt "$root/etc/ssl/certs/"
rm -rf "$root"/var/cache/apt/* "$root"/var/lib/apt/lists/* "$root"/usr/share/{doc,locale,man}/*
