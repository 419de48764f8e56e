PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed

.PHONY: run test lint proto lock bench differential import-graph pizzeria fixture-db

$(READY): requirements.lock
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --requirement requirements.lock
	$(BIN)/python -m pip install --quiet --no-deps --editable .
	touch $@

run: $(READY)
	$(BIN)/python examples/order/run.py

test: $(READY)
	$(BIN)/pytest --numprocesses auto --dist worksteal

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Needs Temporal's CLI, on PATH or named by TEMPORAL_CLI.
differential: $(READY)
	$(BIN)/pytest differential

pizzeria: $(READY)
	$(BIN)/python examples/pizzeria/run.py

import-graph: $(READY)
	$(BIN)/python scripts/import_graph.py

proto: $(READY)
	$(BIN)/python scripts/generate_proto.py

# Needs uv.
lock:
	uv pip compile pyproject.toml --all-extras --group dev --universal --python-version 3.11 \
		--no-header --no-annotate --quiet --output-file requirements.lock
