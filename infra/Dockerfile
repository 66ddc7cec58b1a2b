# One image for every service. Build it from the repository's root:
#   docker build -f infra/Dockerfile -t baton:0.2.0 .

# Any Debian or Ubuntu image with Python 3.11 or newer, and its venv module.
ARG BASE=python:3.11-slim

# The dependencies are a layer of their own, so a change to Baton rebuilds and pushes little.
FROM ${BASE} AS dependencies
RUN apt-get update && apt-get install --yes --no-install-recommends binutils
WORKDIR /source
COPY infra/image/install.sh pyproject.toml requirements.lock ./
RUN ./install.sh

FROM dependencies AS package
COPY README.md LICENSE ./
COPY services services
RUN /opt/baton/bin/pip install --no-cache-dir --no-compile --no-deps --prefix /package .

FROM ${BASE}
# llama.cpp, which runs local models, needs OpenMP.
RUN apt-get update \
 && apt-get install --yes --no-install-recommends libgomp1 \
 && apt-get clean \
 && rm -rf /var/lib/apt/lists/* \
 && useradd --uid 10001 --user-group --create-home --home-dir /var/lib/baton baton
COPY --from=dependencies /opt/baton /opt/baton
COPY --from=package /package /opt/baton
COPY infra/image/preload.py /opt/baton/
RUN /opt/baton/bin/python -I /opt/baton/preload.py
ENV PATH=/opt/baton/bin:$PATH HOME=/var/lib/baton
WORKDIR /var/lib/baton
# A number, so that Kubernetes can tell that it is not root.
USER 10001:10001
ENTRYPOINT ["baton"]
CMD ["--help"]
