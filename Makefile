PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-heavy lint notebooks

demo: .venv/.installed
	@$(BIN)/runback demo

test: .venv/.test
	$(BIN)/pytest -q -n 2 --dist worksteal -m "not heavy"

test-heavy: .venv/.test
	$(BIN)/pytest -q -n 2 --dist worksteal -m heavy

notebooks: .venv/.notebooks
	RUNBACK_STORE=$${RUNBACK_STORE:-$(CURDIR)/.runback} $(BIN)/jupyter lab notebooks

lint: .venv/.test .venv/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright --pythonpath $(BIN)/python
	$(BIN)/lint-imports

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q -e .
	@touch $@

# One stamp for each extra in pyproject.toml.
.venv/.%: .venv/.installed
	$(BIN)/python -m pip install -q -e ".[$*]"
	@touch $@
