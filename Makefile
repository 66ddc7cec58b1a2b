.DEFAULT_GOAL := help
.DELETE_ON_ERROR:
.PHONY: help setup lock proto test lint demo test-install

PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
LOCK := requirements.lock

# Where uv is not installed, it is fetched into .tools.
LOCAL_UV := $(CURDIR)/.tools/uv/bin/uv
UV := $(or $(shell command -v uv),$(LOCAL_UV))

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "  %-16s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

setup: $(INSTALLED) ## Create .venv, with the locked versions and Baton itself

lock: | $(UV) ## Lock the dependencies in pyproject.toml, keeping versions that still fit
	$(UV) pip compile --quiet --universal --python-version 3.11 --no-annotate \
		--custom-compile-command "make lock" --group dev pyproject.toml --output-file $(LOCK)

proto: setup ## Generate Python code from proto/
	infra/dev/generate-protos.sh services

test: setup ## Run the tests, installing nats-server and PostgreSQL if need be
	$(BIN)/python -c 'from baton.runtime.nats_binary import find_nats_server as find; find(print)'
	infra/dev/install-postgres.sh
	$(BIN)/pytest --numprocesses 3 --dist loadfile

lint: setup ## Check style, types, layers, protos and generated code
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/buf lint
	$(BIN)/buf breaking --against tests/compatibility/protos.binpb
	infra/dev/check-generated.sh

demo: setup ## Run a goal and a workflow on the local model
	$(BIN)/baton run "What is the sum of the primes below 1000?"
	$(BIN)/baton run -w examples/triage.yaml -i examples/reviews.jsonl

test-install: | $(UV) ## Run a goal from the wheel, and from a git URL, each in a clean venv
	UV="$(UV)" infra/dev/test-install.sh

$(LOCAL_UV):
	$(PYTHON) -m venv .tools/uv
	.tools/uv/bin/pip install --quiet uv

$(BIN)/python: | $(UV)
	$(UV) venv --allow-existing --python ">=3.11" .venv

$(INSTALLED): pyproject.toml $(LOCK) | $(BIN)/python $(UV)
	$(UV) pip install --python $(BIN)/python --requirements $(LOCK) --editable .
	@touch $@

.PHONY: triton triton-install
test: triton-install

triton: triton-install ## Serve a language model and an embedder on Triton, on this machine's CPU
	infra/triton/serve-cpu.sh

triton-install: .tools/triton/.installed ## Install Triton into .tools

.tools/triton/.installed: infra/triton/install.sh pyproject.toml $(LOCK) | $(UV)
	UV="$(UV)" infra/triton/install.sh
	@touch $@

.PHONY: llama-server bench-inference
test: llama-server

llama-server:
	infra/dev/install-llama-server.sh

bench-inference: setup ## Compare adaptive admission with fixed concurrency and lock-step batches
	$(BIN)/python -m bench.inference

.PHONY: bench-humaneval bench-tool-recall

bench-humaneval: setup ## Run the python check on right and broken programs: HUMANEVAL=file.jsonl
	$(BIN)/python -m bench.humaneval $(or $(HUMANEVAL),$(error Give HUMANEVAL=file.jsonl))

bench-tool-recall: setup ## Measure retrieval from a catalogue of tools: NESTFUL=folder
	$(BIN)/python -m bench.tool_recall $(or $(NESTFUL),$(error Give NESTFUL=folder))

.PHONY: bench-memory-recall bench-memory-scale
bench-memory-recall: setup ## Measure memory's recall in the top 10: FILES="a.json b.json"
	infra/dev/install-postgres.sh
	$(BIN)/python -m bench.memory_recall $(FILES)

bench-memory-scale: setup ## Compare a search of 100,000 notes with one of 10,000
	infra/dev/install-postgres.sh
	$(BIN)/python -m bench.memory_scale

.PHONY: eval
eval: setup ## Compare a plain call, a workflow and a goal: GSM8K=file.jsonl ARGS="--limit 30"
	$(BIN)/python -m bench.eval $(or $(GSM8K),$(error Give GSM8K=file.jsonl)) $(ARGS)

.PHONY: chaos
chaos: setup ## Run 10,000 tasks while everything breaks, on NATS 2.10 and then the current release
	infra/dev/install-postgres.sh
	$(BIN)/python -m tests.chaos --suite trixie $(ARGS)
	$(BIN)/python -m tests.chaos --suite sid $(ARGS)

.PHONY: prometheus
test: prometheus

prometheus:
	infra/dev/install-prometheus.sh

.PHONY: kubernetes test-image
test: kubernetes

kubernetes: ## Install Helm and a Kubernetes control plane into .tools, for the chart's tests
	infra/dev/install-kubernetes.sh

test-image: setup ## Build the image with buildah and run a task in it. Needs root and debootstrap
	infra/dev/test-image.sh

.PHONY: grpcurl
test: grpcurl

grpcurl:
	infra/dev/install-grpcurl.sh

.PHONY: bench-batch
bench-batch: setup ## Compare a batch of 200,000 rows with one of 20,000: time and memory
	$(BIN)/python -m bench.batch

.PHONY: bench bench-peers bench-targets bench-each bench-soak bench-report bench-lock
BENCH_TARGETS := busy waiting length scaling imports costs

bench: setup .tools/peers/.installed ## Race the peers, measure each target, and update docs/performance.md
	$(MAKE) --jobs=1 bench-peers bench-targets bench-each bench-report

bench-peers: bench-servers .tools/peers/.installed ## Race Celery, DBOS, LangGraph and Temporal: ARGS="--help"
	$(BIN)/python -m bench.peers $(ARGS)

bench-targets: $(BENCH_TARGETS:%=bench-%) ## Run bench-busy, -waiting, -length, -scaling, -imports and -costs

.PHONY: bench-servers $(BENCH_TARGETS:%=bench-%)
$(BENCH_TARGETS:%=bench-%): bench-%: bench-servers
	$(BIN)/python -m bench.targets.$* $(ARGS)

bench-each: bench-servers ## Compare an `each` of 1,000 items with one of 100
	$(BIN)/python -m bench.each $(ARGS)

bench-soak: bench-servers ## Watch each service's memory over 100,000 tasks, with and without outages
	$(BIN)/python -m bench.soak $(ARGS)

bench-report: setup ## Write the saved results into docs/performance.md
	$(BIN)/python -m bench.report

bench-lock: | $(UV) ## Lock the peers' versions
	$(UV) pip compile --quiet --universal --python-version 3.11 --no-annotate \
		--custom-compile-command "make bench-lock" bench/peers/requirements.in \
		--output-file bench/peers/requirements.lock

bench-servers: setup
	infra/dev/install-postgres.sh

.tools/peers/.installed: bench/peers/install.sh bench/peers/requirements.lock | $(BIN)/python $(UV)
	UV="$(UV)" bench/peers/install.sh
	@touch $@

.PHONY: docs
docs: setup ## Write the reference tables of the docs from the code
	$(BIN)/python -m tests.docs.reference

.PHONY: chromium
test: chromium

chromium:
	infra/dev/install-chromium.sh
