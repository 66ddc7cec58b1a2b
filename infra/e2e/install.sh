#!/usr/bin/env bash
# Unpacks the programs of a Kubernetes node, and of its stand-in images, into FOLDER.
# Nothing is installed on the machine, where a package would start its service.
#   install.sh FOLDER
set -euo pipefail
infra=$(realpath "$(dirname "$0")/..")
mkdir -p "$1"
cd "$1"

# micromamba gets a home of its own, in which to keep its downloads and its list of environments.
conda() {
  mkdir -p home
  [ ! -f ~/.condarc ] || cp ~/.condarc home
  HOME=$PWD/home micromamba create --yes --quiet --root-prefix "$PWD/home" \
    --override-channels --channel conda-forge "$@"
  rm -rf home
}

if [ ! -d node ]; then
  rm -rf partial && mkdir partial
  conda --no-deps --prefix "$PWD/partial/conda" \
    kubernetes-{server,node,client}=1.34 coredns
  (
    cd partial
    apt-get -qq -o APT::Sandbox::User=root download containerd runc containernetworking-plugins \
      catatonit nftables libnftables1 libnftnl11 libmnl0 libxtables12 libjansson4 libedit2
    for package in *.deb; do dpkg-deb --extract "$package" debian && rm "$package"; done
  )
  mv partial node
fi

if [ ! -d postgres ]; then
  rm -rf partial
  conda --prefix "$PWD/partial" --relocate-prefix /opt/postgres postgresql=18 pgvector=0.8
  mv partial postgres
fi

if [ ! -d debian ]; then
  rm -rf partial
  "$infra/dev/bootstrap-debian.sh" partial
  mv partial debian
fi
