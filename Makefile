# Every target sets up what it needs, in .venv. orjson and Ray have no builds for Python 3.15 yet.
PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: test test-slow test-ray test-services demo lint format bench clean

# Three even on two cores, since many tests wait for a process.
test: .venv/dev-installed
	$(BIN)/pytest --numprocesses 3 --dist loadfile $(ARGS)

test-slow: .venv/dev-installed
	$(BIN)/pytest --numprocesses 2 -m 'slow and not ray' $(ARGS)

test-ray: .venv/dev-installed
	$(BIN)/pytest -m ray --timeout 240 $(ARGS)

test-services: .venv/dev-installed
	$(BIN)/pytest tests/services --timeout 240 $(ARGS)

demo: .venv/installed
	@$(BIN)/streamflow demo $(ARGS)

lint: .venv/dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

format: .venv/dev-installed
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

bench: .venv/dev-installed
	$(BIN)/python -m benchmarks $(ARGS)

clean:
	rm -rf .venv .services benchmarks/.work

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[web]'
	@touch $@

.venv/dev-installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	@touch $@ .venv/installed
