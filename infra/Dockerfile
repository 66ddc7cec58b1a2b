# One image for every service. Build it from the repository's root:
#   docker build -f infra/Dockerfile -t baton:0.1.0 .

# Any Debian or Ubuntu image with Python 3.11 or newer, and its venv module.
ARG BASE=python:3.11-slim

FROM ${BASE} AS build
WORKDIR /source
COPY pyproject.toml requirements.lock README.md LICENSE ./
COPY services services
# As constraints, the lock fixes every version but brings in none of the development tools.
RUN python3 -m venv /opt/baton \
 && /opt/baton/bin/pip install --no-cache-dir --constraint requirements.lock .

FROM ${BASE}
# llama.cpp, which runs local models, needs OpenMP.
RUN apt-get update \
 && apt-get install --yes --no-install-recommends libgomp1 \
 && rm -rf /var/lib/apt/lists/* \
 && useradd --uid 10001 --user-group --create-home --home-dir /var/lib/baton baton
COPY --from=build /opt/baton /opt/baton
ENV PATH=/opt/baton/bin:$PATH HOME=/var/lib/baton
WORKDIR /var/lib/baton
# A number, so that Kubernetes can tell that it is not root.
USER 10001:10001
ENTRYPOINT ["baton"]
CMD ["--help"]
