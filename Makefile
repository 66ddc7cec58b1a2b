.DEFAULT_GOAL := help
.DELETE_ON_ERROR:

PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
LOCK := requirements.lock

# Where uv is not installed, it is fetched into .tools.
LOCAL_UV := $(CURDIR)/.tools/uv/bin/uv
UV := $(or $(shell command -v uv),$(LOCAL_UV))
COMPILE = $(UV) pip compile --quiet --universal --python-version 3.11 --no-annotate \
	--custom-compile-command "make $@"

##@ Start
.PHONY: help setup demo triton

help: ## List the targets
	@awk -F ':.*## ' '/^##@/ {print substr($$0, 5)} \
		/^[a-z0-9-]+:.*## / {printf "  %-20s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

setup: $(INSTALLED) ## Create .venv, with the locked versions and Baton itself

demo: setup ## Run a goal and a workflow on the local model
	$(BIN)/baton run "What is the sum of the primes below 1000?"
	$(BIN)/baton run -w examples/triage.yaml -i examples/reviews.jsonl

triton: triton-install ## Serve a language model and an embedder on Triton, on this machine's CPU
	infra/triton/serve-cpu.sh

##@ Check
.PHONY: lint site test test-programs test-install test-demo test-image chaos e2e

lint: setup site ## Check style, types, layers, protos, generated code and the manual's links
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/buf lint
	$(BIN)/buf breaking --against tests/compatibility/protos.binpb
	infra/dev/check-generated.sh

site: setup ## Build the manual into site/, checking every link and anchor
	$(BIN)/python -m tests.docs.gather
	$(BIN)/zensical build --strict --clean

TEST_PROGRAMS := nats-server postgres triton-install llama-server prometheus kubernetes grpcurl rclone chromium

test-programs: setup $(TEST_PROGRAMS)

# Reordered by their number of tests, the slowest files would all run last, and together.
test: test-programs ## Run the tests, installing the programs that they need
	$(BIN)/pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder

test-install: | $(UV) ## Run a task from the wheel, and from a git URL, each in a clean venv
	UV="$(UV)" infra/dev/test-install.sh

test-demo: setup ## Check the demo's goal on the default model, which is too slow for CI
	$(BIN)/baton run "What is the sum of the primes below 1000?" | grep -E '76,?127'

test-image: setup ## Build the image with buildah and run a task in it. Needs root and debootstrap
	infra/dev/test-image.sh

chaos: postgres ## Run 10,000 tasks while everything breaks, then cut a batch's power. Needs root
	$(BIN)/python -m tests.chaos $(ARGS)
	$(BIN)/python -m tests.chaos.power_cut

e2e: setup nats-server kubernetes prometheus ## Run the chart on a real node, amid faults. Needs kind, or root and buildah
	$(BIN)/python -m tests.e2e $(ARGS)

##@ Regenerate
.PHONY: proto docs lock bench-lock

proto: setup ## Generate Python code from proto/
	infra/dev/generate-protos.sh services

docs: setup ## Write the manual's reference pages from the code
	$(BIN)/python -m tests.docs.reference

lock: | $(UV) ## Lock the dependencies in pyproject.toml, keeping versions that still fit
	$(COMPILE) --group dev pyproject.toml --output-file $(LOCK)

bench-lock: | $(UV) ## Lock the peers' versions
	$(COMPILE) bench/peers/requirements.in --output-file bench/peers/requirements.lock

##@ Measure speed and scale
BENCH_TARGETS := $(addprefix bench-,busy fairness waiting spread length functions scaling imports startup streaming costs)
.PHONY: bench bench-peers bench-targets $(BENCH_TARGETS) bench-each bench-finished bench-soak bench-report
.PHONY: bench-batch bench-distinct bench-inference bench-memory-scale
.PHONY: bench-prefix-cache bench-prefix-cache-llama

bench: setup .tools/peers/.installed ## Race the peers, measure each target, and update docs/explanation/performance.md
	$(MAKE) --jobs=1 bench-peers bench-targets bench-each bench-report

bench-peers: bench-servers nats-server .tools/peers/.installed ## Race Restate, Celery, DBOS, LangGraph and Temporal: ARGS="--help"
	$(BIN)/python -m bench.peers $(ARGS)

bench-targets: $(BENCH_TARGETS) ## Run bench-busy, -fairness, -waiting, -spread, -length, -functions, -scaling, -imports, -startup, -streaming and -costs

$(BENCH_TARGETS): bench-%: bench-servers
	$(BIN)/python -m bench.targets.$* $(ARGS)

bench-each: bench-servers ## Compare an `each` of 1,000 items with one of 100
	$(BIN)/python -m bench.each $(ARGS)

bench-finished: bench-servers ## Watch the broker's memory from 100,000 finished rows to a million
	$(BIN)/python -m bench.targets.finished $(ARGS)

bench-soak: bench-servers ## Watch each service's memory over 100,000 tasks, through outages
	$(BIN)/python -m bench.soak $(ARGS)

bench-report: setup ## Write the saved results into docs/explanation/performance.md
	$(BIN)/python -m bench.report $(ARGS)

bench-batch: setup ## Compare a batch of 200,000 rows with one of 20,000: time and memory
	$(BIN)/python -m bench.batch

bench-distinct: setup ## Compare the cost of `distinct` for a row at a million rows and at 10,000
	$(BIN)/python -m bench.distinct $(ARGS)

bench-inference: setup ## Compare adaptive admission with fixed concurrency and lock-step batches
	$(BIN)/python -m bench.inference

bench-prefix-cache: setup ## Compare admission with hand-set limits on a simulated prefix cache
	$(BIN)/python -m bench.prefix_cache $(ARGS)

bench-prefix-cache-llama: setup llama-server ## Compare it with no limit on llama-server
	$(BIN)/python -m bench.prefix_cache_llama $(ARGS)

bench-memory-scale: postgres ## Compare a search of 100,000 notes with one of 10,000
	$(BIN)/python -m bench.memory_scale

##@ Measure quality
.PHONY: eval bench-tau bench-humaneval bench-tool-recall bench-memory-recall
.PHONY: bench-tune bench-routing

eval: setup ## Compare goals with plain calls: GSM8K=file.jsonl ARGS="--limit 30"
	$(BIN)/python -m bench.quality.goals $(or $(GSM8K),$(error Give GSM8K=file.jsonl)) $(ARGS)

bench-tune: setup ## Tune a prompt on the configured model: BANKING77=train.csv ARGS="--rounds 1"
	$(BIN)/python -m bench.tuning.prompts $(or $(BANKING77),$(error Give BANKING77=train.csv)) $(ARGS)

bench-routing: setup ## Learn to route between two recorded models: MMLU=file.jsonl.gz
	$(BIN)/python -m bench.tuning.routing $(or $(MMLU),$(error Give MMLU=file.jsonl.gz)) $(ARGS)

bench-tau: setup ## Replay tau-bench's conversations through two kills: TAU=file.jsonl.gz
	$(BIN)/python -m bench.tau $(or $(TAU),$(error Give TAU=file.jsonl.gz))

bench-humaneval: setup ## Run the python check on right and broken programs: HUMANEVAL=file.jsonl
	$(BIN)/python -m bench.quality.humaneval $(or $(HUMANEVAL),$(error Give HUMANEVAL=file.jsonl))

bench-tool-recall: setup ## Measure retrieval from a catalogue of tools: NESTFUL=folder
	$(BIN)/python -m bench.quality.tool_recall $(or $(NESTFUL),$(error Give NESTFUL=folder))

bench-memory-recall: postgres ## Measure memory's recall in the top 10: FILES="a.json b.json"
	$(BIN)/python -m bench.quality.memory_recall $(FILES)

# What the targets above install, unless it is there already.
.PHONY: $(TEST_PROGRAMS) bench-servers

nats-server: setup
	$(BIN)/python -c 'from baton.stack.nats_binary import find_nats_server as find; find(print)'

postgres: setup

postgres prometheus kubernetes chromium:
	infra/dev/install-$@.sh

grpcurl rclone:
	infra/dev/install-program.sh $@ $@

llama-server:
	infra/dev/install-program.sh llama-server 'llama.cpp=*=cpu*'

triton-install: .tools/triton/.installed

bench-servers: postgres

$(LOCAL_UV):
	$(PYTHON) -m venv .tools/uv
	.tools/uv/bin/pip install --quiet uv

$(BIN)/python: | $(UV)
	$(UV) venv --allow-existing --python ">=3.11" .venv

$(INSTALLED): pyproject.toml $(LOCK) | $(BIN)/python $(UV)
	$(UV) pip install --python $(BIN)/python --requirements $(LOCK) --editable .
	@touch $@

.tools/triton/.installed: infra/triton/install.sh pyproject.toml $(LOCK) | $(UV)
	UV="$(UV)" infra/triton/install.sh
	@touch $@

.tools/peers/.installed: bench/peers/install.sh bench/peers/requirements.lock | $(BIN)/python $(UV)
	UV="$(UV)" bench/peers/install.sh
	@touch $@
