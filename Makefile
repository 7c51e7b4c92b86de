# The everyday commands. They need only Python 3.11+ and make, and install the rest themselves.

PYTHON ?= python3
BIN := .venv/bin
PY := $(BIN)/python

# The tests start hundreds of processes, and each would compile all of PARL again.
unexport PYTHONDONTWRITEBYTECODE

.DEFAULT_GOAL := help
.NOTPARALLEL:
.PHONY: help install dev tools demo demo-kafka lint schemas test test-model bench bench-peers bench-growth bench-load soak chaos simulate fuzz clean

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-12s %s\n", $$1, $$2 }' Makefile

install: .venv/.installed ## Install PARL into .venv, editable, with its servers and WASM

dev: .venv/.installed-dev ## The same, with every extra, the linters and pytest

tools: dev ## Install whichever servers and toolchains the tests need and lack
	$(PY) -m scripts.install_tools

demo: install ## Run the dispatch example in one process
	$(PY) -m examples.dispatch

demo-kafka: install ## Run the same example on a temporary Kafka and Redis
	PARL_APP=examples.dispatch:app $(PY) -m scripts.with_stack $(PY) -m examples.dispatch

lint: dev ## Check style, types, import rules and the JSON Schemas
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(PY) -m parl_schemas.export --check schemas/json

schemas: install ## Write the JSON Schemas again
	$(PY) -m parl_schemas.export schemas/json

test: dev ## Install what is missing, lint meanwhile, and run pytest with ARGS
	$(MAKE) tools & tools=$$!; $(MAKE) lint; linted=$$?; wait $$tools && exit $$linted
	$(PY) -m pytest --numprocesses=3 $(ARGS)

test-model: dev ## Try real small models: a question through Kafka, 30 from BFCL, and each spelling
	$(PY) -m scripts.check_model
	$(PY) -m scripts.score_model
	$(PY) -m scripts.compare_spellings $(ARGS)

bench: .venv/.installed-bench ## Run the benchmarks with ARGS
	$(PY) -m benchmarks.run $(ARGS)

bench-peers: install ## Time PARL beside Restate, LangGraph, DBOS and Temporal, with ARGS
	$(PY) -m benchmarks.peers.run $(ARGS)

bench-growth: .venv/.installed-bench ## Measure how costs grow, and idling and starting, with ARGS
	$(PY) -m benchmarks.growth $(ARGS)

bench-load: .venv/.installed-bench ## Measure latency, overload, cost and spreading, with ARGS
	$(PY) -m benchmarks.load.run $(ARGS)

soak: .venv/.installed-bench ## Watch memory under 20 minutes of mixed load, with ARGS
	$(PY) -m benchmarks.load.soak $(ARGS)

chaos: dev ## Kill real processes under load, with ARGS
	$(PY) -m tests.system.chaos.run $(ARGS)

simulate: dev ## Run the fault simulator with ARGS
	$(PY) -m tests.system.simulator.run $(ARGS)

fuzz: .venv/.installed-fuzz ## Fuzz the plan parser, with libFuzzer's ARGS
	$(PY) -m tests.core.plan.fuzz $(ARGS)

clean: ## Remove .venv, build output and tool caches; keep the runs in .parl
	rm -rf .venv dist .mypy_cache .pytest_cache .ruff_cache .import_linter_cache
	find . -name __pycache__ -type d -prune -exec rm -rf {} +

# A failed `venv` leaves a python but no pip, so pip marks a usable environment.
$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo 'PARL needs Python 3.11 or newer: run make with PYTHON=python3.11' >&2; exit 1; }
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/pip
	$(PY) -m pip install --quiet --disable-pip-version-check --editable '.[server,wasm]'
	@touch $@

# pip would take minutes over the libraries that the tests use.
.venv/.installed-%: pyproject.toml | $(BIN)/pip
	$(PY) -m pip install --quiet --disable-pip-version-check uv
	$(PY) -m uv pip install --quiet --editable '.[$*]'
	@touch $@ .venv/.installed
