#!/bin/sh
# Installs Baton's dependencies into /opt/baton, less what no service loads. The Dockerfile runs it.
set -eu
python3 -m venv /opt/baton
# The largest package by far serves only Parquet files, which clients read and services never do.
python3 -c 'import tomllib, sys; print(*tomllib.load(sys.stdin.buffer)["project"]["dependencies"], sep="\n")' \
  <pyproject.toml | grep -v '^pyarrow' >/opt/baton/requirements.txt
# As constraints, the lock fixes every version but brings in none of the development tools.
/opt/baton/bin/pip install --no-cache-dir --no-compile --constraint requirements.lock \
  --requirement /opt/baton/requirements.txt
/opt/baton/bin/pip uninstall --yes setuptools

cd /opt/baton/lib/python3*/site-packages
find . -type d \( -name __pycache__ -o -name tests \) -prune -exec rm -r {} +
find . -type f \( -name '*.pyx' -o -name '*.[ch]' -o -name '*.a' \) -delete
# A second copy of ONNX Runtime, for C programs.
rm onnxruntime/capi/libonnxruntime.so.*
# NumPy's and SciPy's libraries were rewritten after linking, in a way that does not survive stripping.
find . -name '*.so' -size +1M -not -path './numpy*' -not -path './scipy*' -exec strip --strip-unneeded {} +
