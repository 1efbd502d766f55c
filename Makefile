# Every target makes .venv and installs what it needs.
PYTHON ?= python3
BIN := .venv/bin
INPUTS := pyproject.toml constraints.txt scripts/install.py

.PHONY: help install demo test test-quick test-long lint docs

help:
	@echo "make install             install repsnet into .venv (GPU=0 or GPU=1 overrules detection)"
	@echo "make demo [SOURCE=PATH]  ingest, train, index, evaluate, serve and ask (ARGS= adds flags)"
	@echo "make demo ARGS=--worklist  end with a worklist of phantoms in the browser"
	@echo "make test                run the tests, except those that take minutes"
	@echo "make test-quick          run the tests that need no Ray, download or real data"
	@echo "make test-long           run the tests that take minutes, such as the faults on a cluster"
	@echo "make lint                check style, types and the order of imports"
	@echo "make docs                write docs/reference.md from the code"

install: .venv/.installed

demo: .venv/.installed
	@$(BIN)/repsnet demo $(if $(SOURCE),"$$SOURCE") $(ARGS)

test: .venv/.installed-dev
	$(BIN)/pytest $(ARGS)

# With models this small, a second thread only waits: twice as long on a busy machine.
test-quick: .venv/.installed-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile -m "not slow and not long" $(ARGS)

test-long: .venv/.installed-dev
	$(BIN)/pytest -m long $(ARGS)

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.installed
	$(BIN)/python scripts/reference.py

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("error: repsnet needs Python 3.11 or newer. Name one with PYTHON=python3.11.")'
	$(PYTHON) -m venv .venv

.venv/.installed: $(INPUTS) | $(BIN)/pip
	$(BIN)/python scripts/install.py
	@touch $@

.venv/.installed-dev: $(INPUTS) | $(BIN)/pip
	$(BIN)/python scripts/install.py --dev
	@touch $@ .venv/.installed
