# Needs only Python 3.11+ and make. uv goes into .tools/ unless it is on PATH.
PYTHON ?= python3
UV := $(or $(shell command -v uv),.tools/bin/uv)
BIN := .venv/bin
READY := .venv/.ready
LOWEST := build/lowest

.PHONY: install demo test test-slow test-browser test-runtimes test-codegen test-wheel test-lowest lint proto bench

install: $(READY)

$(READY): pyproject.toml uv.lock | $(UV)
	$(UV) sync --frozen --python $(PYTHON)
	$(BIN)/python -m compileall -q maptools server
	@touch $@

.tools/bin/uv:
	$(PYTHON) scripts/get_uv.py .tools

demo: $(READY)
	$(BIN)/maptools demo --output build/demo

test: $(READY)
	$(BIN)/pytest -n auto -m "not slow and not browser and not runtimes and not codegen and not packaging"

test-slow: $(READY)
	$(BIN)/pytest -n 2 -m "slow and not runtimes"

test-browser: $(READY)
	$(BIN)/pytest -n 2 -m browser

test-runtimes: $(READY)
	$(BIN)/pytest -n 2 --dist worksteal -m runtimes

# scripts/get_codegen_tools.sh installs what this needs.
test-codegen: $(READY)
	$(BIN)/pytest -n 2 --maxschedchunk 1 -m codegen tests/bindings

test-wheel: $(READY)
	UV=$(UV) $(BIN)/pytest -m packaging

# The oldest versions that pyproject.toml allows, in an environment of their own.
test-lowest: | $(UV)
	$(UV) venv -q --clear --python $(PYTHON) $(LOWEST)
	$(UV) pip install -q --python $(LOWEST) --resolution lowest-direct -e '.[dask]'
	$(UV) pip install -q --python $(LOWEST) pytest pytest-timeout psutil
	$(LOWEST)/bin/maptools demo --output $(LOWEST)/demo
	$(LOWEST)/bin/pytest -m "not slow" tests/frontend tests/data tests/core

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/buf lint
	for schema in tests/compatibility/*/schema.binpb; do $(BIN)/buf breaking --against $$schema || exit 1; done
	$(BIN)/buf format --diff --exit-code
	$(BIN)/python -m scripts.generate --check

proto: $(READY)
	$(BIN)/buf format --write
	$(BIN)/python -m scripts.generate

bench: $(READY)
	$(BIN)/python -m benchmarks.noc
