#!/usr/bin/env bash
# Makes sure that the tests have Helm and a Kubernetes control plane. Run from the repository's root.
set -euo pipefail

folder=$PWD/.tools/kubernetes
programs=(helm etcd kube-apiserver kube-controller-manager)
if (cd "$folder" && ls "${programs[@]}") >/dev/null 2>&1; then
  exit
fi
if ! command -v micromamba >/dev/null; then
  echo "micromamba is not installed: the chart's tests will be skipped." >&2
  exit
fi

echo "Installing ${programs[*]} from conda-forge into $folder"
mkdir -p "$folder"
scratch=$(mktemp -d "$folder/.XXXXXX")
trap 'rm -rf "$scratch"' EXIT
# These Go programs need none of their packages' dependencies, which are most of the size.
CONDA_PKGS_DIRS=$scratch/packages micromamba create --yes --quiet --no-deps --prefix "$scratch/all" \
  --override-channels --channel conda-forge kubernetes-helm=4 kubernetes-server=1.34 etcd
(cd "$scratch/all/bin" && mv "${programs[@]}" "$folder")
