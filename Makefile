PYTHON ?= python3
# rejax and mdpsolver do not run on Python 3.15.
PEERS_BASE_PYTHON ?= python3.14
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --only-binary :all: --constraint constraints.txt

.PHONY: demo test check bench docs

demo: .venv/installed-runtime
	$(BIN)/dynaplan run grazing

test: .venv/installed
	$(BIN)/pytest -n 2 --dist loadgroup

check: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed .venv-peers/installed
	$(BIN)/python -m benchmarks $(ONLY)

docs: .venv/installed
	$(BIN)/python docs/write_settings.py

.venv/installed-runtime: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) --editable .
	touch $@

.venv/installed: .venv/installed-runtime
	$(INSTALL) --editable ".[cluster,dev]"
	touch $@

.venv-peers/installed: benchmarks/peers/requirements.txt
	$(PEERS_BASE_PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install --quiet --requirement $<
	touch $@
