# Each target sets up what it needs, in .venv. Only Python 3.11+ and make are assumed.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/uv pip install --quiet --constraint constraints.txt
# Many tests start a process, and without cached bytecode each would compile its frameworks afresh.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo reproduce test test-more test-stack matrix matrix-full lint references bench constraints

demo: $(VENV)/.mawl
	@$(BIN)/mawl demo
	@echo "\nFor the mawl command: . $(BIN)/activate"

reproduce: $(VENV)/.dev
	set -e; for lab in examples/labs/*.lab; do $(BIN)/mawl lab run --progress $$lab; done

test: $(VENV)/.dev
	$(BIN)/pytest --quiet --numprocesses logical --dist worksteal

# What is slow, or needs more than Python: Chromium, bubblewrap, Node, an embedding model, clean installs.
test-more: $(VENV)/.dev $(VENV)/.peers
	$(BIN)/python -m mawl.workflows.embedding
	$(BIN)/pytest --quiet --numprocesses logical -m "browser or embedding or install or interop or sandbox or slow"

# Needs Go, Prometheus and Alertmanager.
test-stack: $(VENV)/.dev
	tests/stack/build
	$(BIN)/pytest --quiet -m stack

# Needs Python 3.11 to 3.14, which uv fetches where it can, and Temporal's command line.
matrix matrix-full: export PATH := $(abspath $(BIN)):$(PATH)
matrix: $(VENV)/.dev
	tests/matrix/run ends
	nox --sessions table

matrix-full: $(VENV)/.dev
	tests/matrix/run ends between
	nox --sessions table

lint: $(VENV)/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

# The reference pages and JSON Schemas under docs/, from the code.
references: $(VENV)/.dev
	PYTHONPATH=tools $(BIN)/python -m references

# In an environment of its own, since the instrumentors that it compares with pin OpenTelemetry.
# The last four exit with an error when a figure is over its target. They need redis-server and Node.
bench: $(VENV)/.bench $(VENV)/.dev $(VENV)/.peers
	$(BIN)/python tests/benchmarks/adapters.py
	$(BIN)/python tests/benchmarks/commands.py
	$(BIN)/python tests/benchmarks/evaluator.py
	$(BIN)/python tests/benchmarks/operating.py
	$(BIN)/python tests/benchmarks/run_page.py
	$(BIN)/python tests/benchmarks/server.py
	over=0; for name in provenance proxy replay state; do $(BIN)/python tests/benchmarks/$$name.py || over=1; done; \
		$(VENV)/bench/bin/python tests/benchmarks/sdk.py && exit $$over

constraints: $(BIN)/uv
	$(BIN)/uv pip compile --quiet --upgrade --universal --python-version 3.11 --extra dev --no-annotate \
		--custom-compile-command "make constraints" --output-file constraints.txt pyproject.toml

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "mawl needs Python 3.11+: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt uv

$(VENV)/.mawl: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) --python $(BIN)/python --editable .
	@touch $@

$(VENV)/.bench: pyproject.toml | $(BIN)/uv
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python $(VENV)/bench
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(VENV)/bench/bin/python --editable ".[bench]"
	@touch $@

# Other people's MCP clients and servers, for the proxy to stand between.
$(VENV)/.peers: tests/proxy/peers/package.json tests/proxy/peers/requirements.txt | $(BIN)/uv
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python $(VENV)/peers
	$(INSTALL) --python $(VENV)/peers/bin/python --requirement tests/proxy/peers/requirements.txt
	cp tests/proxy/peers/package.json $(VENV)/peers
	npm install --prefix $(VENV)/peers --ignore-scripts --no-audit --no-fund --no-update-notifier --loglevel error
	@touch $@

$(VENV)/.dev: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) --python $(BIN)/python --editable ".[dev]"
	@touch $@
