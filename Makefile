PYTHON ?= python3
BIN := .venv/bin
AS_ROOT = $(if $(filter 0,$(shell id -u)),,--map-root-user)

.PHONY: demo test test-agents lint

demo: .venv/installed
	$(BIN)/agentloop demo

test: .venv/installed
	$(BIN)/pytest -n auto --dist worksteal

# Linux only. The agents see no variable of yours, and no network but loopback.
test-agents: .venv/installed .venv/agents/installed
	env -i PATH="$$PATH" LANG=C.UTF-8 unshare $(AS_ROOT) --net sh -c \
	    'ip link set lo up && $(BIN)/pytest -n 2 --dist worksteal tests/coding_agents'

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

.venv/agents/installed: tests/coding_agents/package.json | .venv/installed
	mkdir -p $(@D) && cp $< $(@D)
	npm install --prefix $(@D) --ignore-scripts --no-audit --no-fund --no-package-lock
	touch $@
