PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/pip install --quiet --no-compile --disable-pip-version-check --constraint constraints.txt

# Packages are installed without bytecode. Unless Python may keep its own, every new process compiles PyTorch's source.
unexport PYTHONDONTWRITEBYTECODE

PYTEST_ARGS := --numprocesses auto --maxprocesses 8 --dist loadgroup $(ARGS)
OLDEST_PYTHON ?= 3.11
NEWEST_PYTHON ?= 3.13
VERSION_ENVS ?= $(VENV)
# The slow tests that depend most on versions: other people's envs, wandb, ONNX and Inductor.
VERSION_TESTS := tests/envs/test_packages.py tests/loggers tests/runs/test_exports.py tests/compiler/test_compiled.py

.PHONY: run test test-slow lint docs gpu-check test-versions test-oldest test-newest install-oldest install-newest

run: $(VENV)/.core
	$(BIN)/python run.py $(ARGS)

test: $(VENV)/.dev
	$(BIN)/pytest -m "not slow" $(PYTEST_ARGS)

test-slow: $(VENV)/.slow
	$(BIN)/pytest -m slow $(PYTEST_ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

docs: $(VENV)/.dev
	$(BIN)/python docs/generate --check
	$(BIN)/sphinx-build --quiet --fail-on-warning --nitpicky --fresh-env --doctree-dir $(VENV)/doctrees docs site

device ?= cuda
gpu-check: $(VENV)/.core
	$(INSTALL) pytest
	$(BIN)/python tests/gpu_check.py device=$(device) $(ARGS)
	LONGREIN_TEST_DEVICE=$(device) $(BIN)/pytest --quiet tests/test_devices.py -k "wait_for_the_gpu"

# The tests on both ends of what pyproject.toml allows, each in an environment of its own.
# With UV_TORCH_BACKEND=cpu, uv takes the CPU build of PyTorch, which saves 3 GB of downloads for each.
test-versions: test-oldest test-newest
test-oldest test-newest: test-%: install-%
	$(VERSION_ENVS)/$*/bin/pytest -m "not slow" $(PYTEST_ARGS)
	$(VERSION_ENVS)/$*/bin/pytest -m slow $(VERSION_TESTS) $(PYTEST_ARGS)

install-oldest: INTERPRETER := $(OLDEST_PYTHON)
install-oldest: RESOLUTION := lowest-direct
install-newest: INTERPRETER := $(NEWEST_PYTHON)
install-newest: RESOLUTION := highest
install-oldest install-newest: install-%: $(VENV)/.dev
	$(BIN)/uv venv --allow-existing --python $(INTERPRETER) $(VERSION_ENVS)/$*
	$(BIN)/uv pip install --python $(VERSION_ENVS)/$* --exact --upgrade --resolution $(RESOLUTION) --editable '.[all,test-slow]'

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.core: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable .
	touch $@

$(VENV)/.dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable '.[dev]'
	touch $@ $(VENV)/.core

$(VENV)/.slow: $(VENV)/.dev
	$(INSTALL) --editable '.[test-slow]'
	touch $@
