#!/usr/bin/env bash
# Runs a command in the node's namespaces, which are new, once they can change nothing outside.
#   isolate.sh FOLDER ADDRESS COMMAND...
set -euo pipefail
folder=$1 address=$2
shift 2

# A kubelet would tune the kernel, and runc would make cgroups. In a user namespace, both do without.
for point in $(findmnt --submounts --list --noheadings --output TARGET /sys); do
  mount -o remount,bind,ro "$point"
done
mount --bind /proc/sys /proc/sys
mount --bind /proc/sys/net /proc/sys/net # These belong to the network namespace.
mount -o remount,bind,ro /proc/sys

# What a node writes at fixed paths.
mount -t tmpfs tmpfs /run
for name in lib log; do
  mkdir -p "$folder/var/$name"
  mount --bind "$folder/var/$name" "/var/$name"
done
mount --make-rshared /

# A bridge with no ports holds the address. There is no default route, and no way out.
ip link set lo up
ip link add node type bridge
ip address add "$address/32" dev node
ip link set node up
ip route add 10.0.0.0/24 dev node # Services, whose addresses kube-proxy rewrites.

exec "$@"
