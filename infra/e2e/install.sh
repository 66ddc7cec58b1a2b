#!/usr/bin/env bash
# Unpacks the programs of a Kubernetes node, and of its stand-in images, into FOLDER.
# Nothing is installed on the machine, where a package would start its service.
#   install.sh FOLDER
set -euo pipefail
mkdir -p "$1"
cd "$1"

conda() { micromamba create --yes --quiet --override-channels --channel conda-forge "$@"; }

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
  debootstrap --variant=minbase --include=python3,python3-venv,ca-certificates bookworm partial >/dev/null
  # Whatever this machine trusts to reach its package index, a build must trust too.
  cp /etc/ssl/certs/ca-certificates.crt partial/etc/ssl/certs/
  rm -rf partial/var/cache/apt/* partial/var/lib/apt/lists/* partial/usr/share/{doc,locale,man}/*
  mv partial debian
fi
