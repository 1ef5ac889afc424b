PYTHON ?= python3
BIN := .venv/bin
KERNEL_TESTS := tests/kernels tests/cluster tests/index/test_collection.py tests/ingest/test_analysis.py \
	tests/index/test_dense_vectors.py tests/ingest/test_languages.py tests/ingest/test_records.py tests/ingest/test_sgml.py \
	tests/search/test_ranking.py tests/search/test_neighbour_graph.py tests/evaluate/test_describe.py

.PHONY: demo test test-bounds lint bench install

demo: .venv/covey
	$(BIN)/covey demo

test: .venv/dev
	$(BIN)/pytest -n 2 --dist loadfile

test-bounds: .venv/dev
	NUMBA_BOUNDSCHECK=1 $(BIN)/pytest -n 2 --dist loadfile $(KERNEL_TESTS)

lint: .venv/dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/bench
	for script in $$(grep -l '^    run_benchmarks(' benchmarks/*.py); do $(BIN)/python $$script || exit 1; done

install: .venv/covey

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/covey: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/dev .venv/bench: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$(@F)]'
	touch $@
