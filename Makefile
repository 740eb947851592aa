PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint format reference pins

demo: .venv/.demo
	$(BIN)/python examples/demo.py
	@echo
	$(BIN)/python examples/ask_documents.py

test: .venv/.dev
	$(BIN)/pytest -m 'not heavy' -n 2 --dist loadfile
	$(BIN)/pytest -m heavy  # alone, since a model takes every core

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/.dev
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

reference: .venv/.dev
	$(BIN)/python docs/make_reference.py

pins:
	uv --quiet pip compile pyproject.toml --extra dev --universal --python-version 3.11 \
		--no-header --no-annotate --no-emit-package journeyman -o constraints.txt

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed. Try: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/.demo: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet -c constraints.txt -e '.[local,knowledge]'
	touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet -c constraints.txt -e '.[dev]'
	touch $@
