PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed
BENCH_READY := .venv/.installed-for-benchmarks
RESTATE_READY := benchmarks/restate-server/node_modules/.package-lock.json

.PHONY: run test test-fences test-floors lint proto reference lock bench bench-isolation bench-all differential simulate chaos chaos-quick import-graph pizzeria token-stream rolling-deploy callbacks nexus job-queue role-services scheduler fixture-db

$(READY): requirements.lock
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --requirement requirements.lock
	$(BIN)/python -m pip install --quiet --no-deps --editable .
	touch $@

run: $(READY)
	$(BIN)/python examples/order/run.py

test: $(READY)
	$(BIN)/pytest --numprocesses auto --dist worksteal

# Removes each fence of each backend in turn. `make test` removes only some.
test-fences: $(READY)
	ALL_FENCES=1 $(BIN)/pytest --numprocesses auto --verbose --durations 0 tests/backends/test_fences.py

# Needs a package index.
test-floors: $(READY)
	$(BIN)/pytest packaging/test_floors.py

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Needs Temporal's CLI, on PATH or named by TEMPORAL_CLI.
differential: $(READY)
	$(BIN)/pytest differential

$(BENCH_READY): $(READY) benchmarks/requirements.lock
	$(BIN)/python -m pip install --quiet --requirement benchmarks/requirements.lock
	touch $@

# Without npm, the benchmarks leave Restate out and say so.
$(RESTATE_READY): benchmarks/restate-server/package-lock.json
	-npm ci --prefix benchmarks/restate-server --ignore-scripts --no-audit --no-fund

# The comparisons. docs/performance.md says what they need.
COMPARISONS := sdks against_temporal standalone_activities against_baseline deployments shard_count commits contention hops
bench: $(BENCH_READY) $(RESTATE_READY)
	$(BIN)/pytest -rfEs --continue-on-collection-errors $(COMPARISONS:%=benchmarks/test_%.py)

bench-isolation: $(READY)
	$(BIN)/pytest benchmarks/test_isolation.py

bench-all: $(BENCH_READY) $(RESTATE_READY)
	$(BIN)/pytest benchmarks

SEEDS ?= 0:1000
simulate: $(READY)
	$(BIN)/python -m simulation --seeds $(SEEDS) --jobs $(shell getconf _NPROCESSORS_ONLN)

# Both need Postgres and PgBouncer.
chaos: $(READY)
	$(BIN)/python -m chaos

chaos-quick: $(READY)
	$(BIN)/python -m chaos --workflows 100 --concurrency 20 --seed 1 \
		--fault pause-history --fault kill-matching --fault promote-standby --fault fill-disk \
		--fault kill-combined --fault cut-connections

pizzeria: $(READY)
	$(BIN)/python examples/pizzeria/run.py

# To hold later releases to the file, copy it into tests/operations/kept/.
fixture-db: $(READY)
	$(BIN)/python -m tests.operations.specimen build/fixture.db

token-stream: $(READY)
	$(BIN)/python examples/token-stream/run.py

rolling-deploy: $(READY)
	$(BIN)/python examples/rolling-deploy/run.py

callbacks: $(READY)
	$(BIN)/python examples/callbacks/run.py

nexus: $(READY)
	$(BIN)/python examples/nexus/run.py

job-queue: $(READY)
	$(BIN)/python examples/job-queue/run.py

role-services: $(READY)
	$(BIN)/python examples/role-services/run.py

scheduler: $(READY)
	$(BIN)/python examples/scheduler/run.py

import-graph: $(READY)
	$(BIN)/python scripts/import_graph.py

proto: $(READY)
	$(BIN)/python scripts/generate_proto.py

reference: $(READY)
	$(BIN)/python scripts/generate_reference.py

lock: $(READY)
	$(BIN)/uv pip compile pyproject.toml --all-extras --group dev --universal --python-version 3.11 \
		--no-header --no-annotate --quiet --output-file requirements.lock
	$(BIN)/uv pip compile --group bench --constraints requirements.lock --universal --python-version 3.11 \
		--no-header --no-annotate --quiet --output-file benchmarks/requirements.lock
