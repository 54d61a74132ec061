PYTHON ?= python3
BIN := .venv/bin
# More workers than cores, since a test with a control plane spends most of its time waiting.
WORKERS ?= 5
PYTEST := $(BIN)/pytest -n $(WORKERS) --dist loadfile --no-loadscope-reorder

.PHONY: demo test test-unit test-policies kube-programs lint bench generate

demo: .venv/installed
	$(BIN)/python policies/demo/run.py

test: test-policies
	$(PYTEST) $(ARGS)

test-unit: .venv/installed
	$(PYTEST) -m "not control_plane" $(ARGS)

test-policies: .venv/installed
	$(BIN)/gpuwarden test -p policies -c policies/demo/cluster.yaml --now 2027-01-15T01:30:00Z policies/tests
	$(BIN)/gpuwarden test -p policies/five-teams -c policies/five-teams/cluster.yaml --now 2027-01-18T06:00:00Z policies/five-teams/tests

kube-programs: .venv/installed
	$(BIN)/python -c 'from tests.support.control_plane import programs; print(programs())'

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed
	$(BIN)/python -m benchmarks $(ARGS)

generate: .venv/installed
	$(BIN)/python charts/generate.py
	$(BIN)/python docs/generate.py

.venv/installed: setup.cfg
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	$(BIN)/python -m compileall -q webhook
	touch $@
