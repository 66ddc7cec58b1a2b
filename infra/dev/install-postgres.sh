#!/usr/bin/env bash
# Makes sure that the tests have PostgreSQL with pgvector. Run from the repository's root.
set -euo pipefail

if .venv/bin/python -c 'from tests.support.postgres import available; exit(not available())'; then
  exit
fi

if command -v micromamba >/dev/null; then
  prefix=$(.venv/bin/python -c 'from tests.support.postgres import conda_prefix as p; print(p())')
  echo "Installing PostgreSQL and pgvector from conda-forge into $prefix"
  micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge \
    'postgresql=18' 'pgvector=0.8'
elif command -v apt-get >/dev/null; then
  as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi; }
  as_root apt-get update -qq
  package=$(apt-cache search --names-only '^postgresql-[0-9]+-pgvector$' | cut -d' ' -f1 | sort -V | tail -1)
  if [ -z "$package" ]; then
    echo "This system has no pgvector package (Debian 13 does). Install micromamba or Docker." >&2
    exit 1
  fi
  as_root apt-get install --yes --no-install-recommends "${package%-pgvector}" "$package"
else
  echo "The tests need PostgreSQL with pgvector. Install micromamba or Docker." >&2
  exit 1
fi
