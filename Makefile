PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/pip install --quiet --no-compile --disable-pip-version-check --constraint constraints.txt

# Packages are installed without bytecode. Unless Python may keep its own, every new process compiles PyTorch's source.
unexport PYTHONDONTWRITEBYTECODE

PYTEST_ARGS := --numprocesses auto --maxprocesses 8 --dist loadgroup $(ARGS)
OLDEST_PYTHON ?= 3.11
NEWEST_PYTHON ?= 3.13

.PHONY: run test test-all lint gpu-check test-versions test-oldest test-newest

run: $(VENV)/.core
	$(BIN)/python run.py $(ARGS)

test: $(VENV)/.dev
	$(BIN)/pytest --sample $(PYTEST_ARGS)

test-all: $(VENV)/.dev
	$(BIN)/pytest $(PYTEST_ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

device ?= cuda
gpu-check: $(VENV)/.core
	$(INSTALL) pytest
	$(BIN)/python tests/gpu_check.py device=$(device) $(ARGS)
	$(BIN)/pytest --quiet tests/test_devices.py -k "wait_for_the_gpu"

# The tests on both ends of what pyproject.toml allows, each in an environment of its own.
test-versions: test-oldest test-newest
test-oldest: CHOICE := --python $(OLDEST_PYTHON)
test-oldest: RESOLUTION := lowest-direct
test-newest: CHOICE := --python $(NEWEST_PYTHON)
test-newest: RESOLUTION := highest
test-oldest test-newest: test-%: $(VENV)/.dev
	$(BIN)/uv venv --clear $(CHOICE) $(VENV)/$*
	$(BIN)/uv pip install --python $(VENV)/$* --resolution $(RESOLUTION) --editable '.[all,test]'
	$(VENV)/$*/bin/pytest $(PYTEST_ARGS)

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.core: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable .
	touch $@

$(VENV)/.dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable '.[dev]'
	touch $@ $(VENV)/.core
