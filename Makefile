PYTHON ?= python3
VENV ?= .venv
EXAMPLES ?= 100
DASK_EXAMPLES ?= $(EXAMPLES)
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet

# Many tests start a new interpreter, and each would compile the sources again.
unexport PYTHONDONTWRITEBYTECODE
# BLAS threads that spin while they wait would take the cores from the other test processes.
test%: export OPENBLAS_THREAD_TIMEOUT = 8
test: export OPENBLAS_THREAD_TIMEOUT = 8

.PHONY: demo test test-jit test-exhaustive lint docs test-torch test-gpu test-install test-oldest fuzz-views fuzz-files conformance conformance-libraries bench

demo: $(VENV)/.demo
	$(BIN)/python examples/ridge_penalties.py

test: $(VENV)/.ready
	$(BIN)/python -m pytest -q -n auto --dist worksteal

test-jit: $(VENV)/.ready
	$(BIN)/python -m pytest -q -n auto --dist worksteal -m jit_tables

test-exhaustive: $(VENV)/.ready
	$(BIN)/python -m pytest -q -n auto --dist worksteal --exhaustive

lint: $(VENV)/.ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python tools/boundaries.py

docs: $(VENV)/.ready
	$(BIN)/python docs/_site/build.py

test-torch: $(VENV)/.torch
	$(BIN)/python -m pytest -q -n auto -m torch

# The test that is left out asks a GPU for host memory with copy=False, which the standard says to refuse.
# `make test-gpu VENV=` installs nothing, and uses the packages that PYTHON has. Each worker takes some GPU memory.
test-gpu: WORKERS ?= 8
test-gpu: RUN := OMP_NUM_THREADS=1 CUPY_NVRTC_USE_PCH=1 $(if $(VENV),$(BIN)/python,$(PYTHON))
test-gpu: $(if $(VENV),$(VENV)/.ready)
	$(RUN) -m pytest -q -rfEs -n $(WORKERS) --dist worksteal --gpu
	$(RUN) conformance/official.py --examples $(EXAMPLES) -n $(WORKERS) --device cuda -k "not test_dunder_dlpack"
	$(RUN) conformance/library_gradients.py --device cuda
	$(if $(VENV),$(MAKE) $(VENV)/.torch)
	$(if $(VENV),$(BIN)/python,$(PYTHON)) benchmarks/gpu.py

test-install: $(VENV)/.ready
	$(BIN)/python -m pytest -q -m install

# PYTHON must be 3.11, since the oldest versions have no wheels for later ones.
test-oldest:
	$(PYTHON) -m venv --clear build/oldest
	$(PYTHON) tests/oldest_versions.py > build/oldest/floors.txt
	build/oldest/bin/python -m pip install --quiet --constraint build/oldest/floors.txt --editable ".[test]"
	build/oldest/bin/python -m pytest -q -n auto

fuzz-views: $(VENV)/.ready
	VIEW_PROGRAMS=20000 $(BIN)/python -m pytest -q tests/autograd/test_view_machine.py --device cpu

fuzz-files: $(VENV)/.ready
	$(BIN)/python -m tests.serialization.fuzz 600

conformance: $(VENV)/.ready
	$(BIN)/python conformance/official.py --examples $(EXAMPLES) -n auto
	$(BIN)/python conformance/official.py --examples $(DASK_EXAMPLES) -n auto --device dask
	$(BIN)/python conformance/official.py --examples $(DASK_EXAMPLES) -n auto --device dask --uneven

conformance-libraries: $(VENV)/.ready
	$(BIN)/python conformance/libraries.py

bench: bench-peers

bench-%: $(VENV)/.peers
	$(BIN)/python benchmarks/$*.py

$(VENV)/.demo: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(PIP) --editable ".[demo]"
	touch $@

# The dev extra includes the demo's.
$(VENV)/.ready: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(PIP) --editable ".[dev]"
	touch $@ $(VENV)/.demo

$(VENV)/.torch: $(VENV)/.ready Makefile
	$(PIP) torch==2.13.0
	$(PIP) --no-deps timm==1.0.32 torchdiffeq==0.2.5 torchvision==0.28.0
	touch $@

$(VENV)/.peers: $(VENV)/.torch
	$(PIP) autograd jax mygrad
	touch $@
