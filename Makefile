PYTHON ?= python3
BIN := .venv/bin

# The install compiles nothing, so without a cache each worker and subprocess compiles torch anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test types pytest

demo: .venv/installed
	$(BIN)/causalexempt audit canonical2 --critical coding

test: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(MAKE) --jobs 2 types pytest

types:
	$(BIN)/mypy

pytest:
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist worksteal

.venv/installed: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable ".[dev]"
	touch $@
