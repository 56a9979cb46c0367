PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# The extra for the newest CUDA that the driver and the cards support; empty without a driver.
CUDA := $(shell nvidia-smi 2>/dev/null | sed -nE 's/.*CUDA (UMD )?Version: *(12|13).*/,cuda\2/p' | head -n 1)
# CUDA 13 compiles for nothing older than compute capability 7.5.
ifneq ($(shell nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null | grep -E '^([1-6]\.|7\.[0-4])'),)
CUDA := $(CUDA:13=12)
endif

.PHONY: run cache test lint

run: $(VENV)/installed-run
	$(BIN)/autotune run pool

cache: $(VENV)/installed-run
	$(BIN)/python benchmarks/ship.py $(ARGS)

test: $(VENV)/installed-test
	$(BIN)/pytest --numprocesses auto --maxprocesses 8

lint: $(VENV)/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	git ls-files -z '*.cu' '*.cuh' '*.h' '*.cpp' | xargs -0 $(BIN)/clang-format --dry-run --Werror
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

EXTRAS_run := report
EXTRAS_test := test,report,cluster
EXTRAS_lint := lint,report,cluster

$(VENV)/installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$(EXTRAS_$*)$(CUDA)]'
	touch $@
