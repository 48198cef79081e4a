PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python \
	--constraint constraints.txt --editable

.PHONY: demo test test-unit test-floors lint kafka schemas constraints bench-setup browser

demo: $(VENV)/demo,tools.installed
	$(BIN)/modsieve demo

test: $(VENV)/dev.installed browser
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadgroup $(ARGS)

# Needs no broker and downloads no model.
test-unit: $(VENV)/dev.installed
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadgroup tests/unit $(ARGS)

# The unit and integration tiers, with the lowest version that pyproject.toml allows for each
# runtime dependency. The schema files' descriptions depend on pydantic's version, so only the
# pinned one checks that they are current.
test-floors: | $(BIN)/uv
	$(BIN)/uv pip compile --quiet --resolution lowest-direct --no-deps --extra files --extra tools \
		--python $(BIN)/python --no-annotate --no-header pyproject.toml > $(VENV)/floors.txt
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(VENV)/floors
	$(BIN)/uv pip install --quiet --python $(VENV)/floors/bin/python \
		--constraint $(VENV)/floors.txt --editable '.[dev]'
	OMP_NUM_THREADS=1 $(VENV)/floors/bin/pytest --numprocesses 2 --dist loadgroup \
		-k 'not test_schemas_are_current' $(or $(ARGS),tests/unit tests/integration)

lint: $(VENV)/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

kafka: $(VENV)/dev.installed
	$(BIN)/python -m tests.support.kafka

schemas: $(VENV)/dev.installed
	$(BIN)/python schemas/generate.py

# Keeps the current pins where it can. ARGS='--upgrade-package NAME' moves one.
constraints: | $(BIN)/uv
	$(BIN)/uv pip compile --quiet --universal --all-extras --python-version 3.11 --no-annotate \
		--custom-compile-command 'make constraints' --output-file constraints.txt pyproject.toml $(ARGS)

bench-setup: $(VENV)/bench.installed

# The HTML report is tested in Chromium. Where this cannot install it, those tests say how.
browser:
	@if ! command -v chromium >/dev/null && [ "$$(id -u)" = 0 ] && command -v apt-get >/dev/null; \
	then apt-get update -qq && apt-get install -qq --no-install-recommends chromium >/dev/null; fi

$(BIN)/uv:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt uv

$(VENV)/%.installed: pyproject.toml constraints.txt | $(BIN)/uv
	@echo "Installing modsieve[$*] into $(VENV)"
	$(INSTALL) '.[$*]'
	@touch $@
