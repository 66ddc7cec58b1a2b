#!/usr/bin/env bash
# Makes sure that the tests have Prometheus and promtool. Run from the repository's root.
set -euo pipefail

folder=$PWD/.tools/prometheus
if PATH=$folder:$PATH type prometheus promtool >/dev/null 2>&1; then
  exit
fi
if ! command -v apt-get >/dev/null; then
  echo "Prometheus and promtool are not installed: the tests that need them will be skipped." >&2
  exit
fi

echo "Unpacking Debian's Prometheus into $folder"
mkdir -p "$folder"
scratch=$(mktemp -d "$folder/.XXXXXX")
trap 'rm -rf "$scratch"' EXIT
mkdir -p "$scratch/lists/partial"
cd "$scratch"
# With lists of its own, apt needs no root. Installing the package would start a server.
apt=(apt-get -qq -o "Dir::State::Lists=$scratch/lists" -o "Dir::Cache=$scratch" -o "APT::Sandbox::User=$(id -un)")
"${apt[@]}" update
unpack() { "${apt[@]}" download "$1" && dpkg-deb --extract "$1"_*.deb root; }
unpack prometheus
[ -x root/usr/bin/promtool ] || unpack promtool # A package of its own since Debian 13.
mv root/usr/bin/{prometheus,promtool} "$folder"
