PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed
# Two test processes with a thread each: the tests' networks are too small to share between threads.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile
REAL_DATA := ZOO_TEST_DATA=$${ZOO_TEST_DATA:-$(wildcard ../shared/data)}

.PHONY: install demo test lint test-slow benchmark cards

install: $(READY)

$(READY): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

demo: $(READY)
	$(BIN)/zoo demo --out demo

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint
	$(PYTEST)

test-slow: $(READY)
	$(REAL_DATA) $(PYTEST) -m slow

benchmark: $(READY)
	$(REAL_DATA) $(BIN)/python -m benchmarks.speed

cards: $(READY)
	$(BIN)/python -m zoo.workflows.cards model_cards
