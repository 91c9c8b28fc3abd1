PYTHON ?= python3
BIN := .venv/bin
UV := .uv/bin/uv
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

.PHONY: install demo test test-quick lint benchmarks

install: .venv/installed

# Any Python 3 can install uv. uv then finds or downloads the interpreter that .python-version names.
# The recipe leaves this directory because pyenv would otherwise require that interpreter for `python3`.
$(UV):
	cd / && $(PYTHON) -m venv "$(CURDIR)/.uv"
	.uv/bin/python -m pip install --quiet uv

.venv/installed: pyproject.toml .python-version | $(UV)
	$(UV) venv --quiet --clear --seed .venv
	$(UV) pip install --quiet --compile-bytecode --python .venv --editable ".[dev]"
	touch $@

demo: install
	$(BIN)/swm demo

test: install
	$(PYTEST)

test-quick: install
	$(PYTEST) -m "not slow"

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmarks: install
	$(BIN)/python benchmarks/run.py $(ARGS)
