# Every target sets up what it needs in .venv.
PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
export PATH := $(BIN):$(PATH)

RANKS ?= 4
DATA ?= /usr/share/datasets/fashion-mnist
EXAMPLE := examples/fashion_mnist

.PHONY: demo demo-full test test-slow bytecode lint schema benchmark

demo: $(VENV)/with-mpich
	cd $(EXAMPLE) && $(BIN)/python prepare.py
	cd $(EXAMPLE) && $(BIN)/mpirun -np $(RANKS) $(BIN)/python -m mpicaffe train solver.prototxt

demo-full: $(VENV)/with-mpich
	cd $(EXAMPLE) && $(BIN)/python prepare.py "$(abspath $(DATA))"
	cd $(EXAMPLE) && $(BIN)/mpirun -np $(RANKS) $(BIN)/python -m mpicaffe train solver_full.prototxt

test: $(VENV)/with-mpich $(VENV)/with-test bytecode
	$(BIN)/python -m pytest -rsfE --durations=10 -n 2 --dist worksteal -m "not slow"

test-slow: $(VENV)/with-mpich $(VENV)/with-test bytecode
	$(BIN)/python -m pytest -rsfE -m slow

# Under PYTHONDONTWRITEBYTECODE, every process that a test starts would compile the package again.
bytecode: | $(VENV)/pyvenv.cfg
	$(BIN)/python -m compileall -q mpicaffe

lint: $(VENV)/with-lint
	$(BIN)/ruff check . launch/gpu-check
	$(BIN)/ruff format --check . launch/gpu-check
	$(BIN)/mypy
	$(BIN)/lint-imports

schema: $(VENV)/with-test
	$(BIN)/python proto/generate.py

benchmark: $(VENV)/with-mpich
	$(BIN)/python -c "import torch" 2>/dev/null || $(BIN)/pip install torch==2.13.0
	$(BIN)/python benchmarks/compare.py $(ARGS)

$(VENV)/with-%: setup.cfg | $(VENV)/pyvenv.cfg
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@

$(VENV)/pyvenv.cfg:
	$(PYTHON) -m venv $(VENV)
