PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test lint benchmark benchmark-gpu

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/coverslip demo

# Threads that spin while they wait would take the other process's core.
test: install
	OMP_WAIT_POLICY=passive OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 2 --dist loadfile

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.peers/installed: Makefile
	$(PYTHON) -m venv .peers
	.peers/bin/python -m pip install --quiet lazyslide==0.13.0 torchvision tiffslide fastslide \
		torchmil==1.0.2
	touch $@

benchmark: install .peers/installed
	$(BIN)/python benchmarks/run.py $(PARTS)

benchmark-gpu: install
	$(BIN)/python benchmarks/gpu.py
