# Each target sets itself up from Python alone: uv goes into .tools, and the locked packages into .venv.
#
#   make run     the embedded model does a task on a copy of docs/examples/sample
#                MODEL=ROUTE/MODEL uses yours, TASK="..." sets the task, ARGS="..." adds flags
#   make fleet   PostgreSQL, Temporal and two workers on this machine; ARGS="..." adds flags to the workers
#   make test    every test that can run on this machine without a model; see CONTRIBUTING.md
#   make quick   the fastest tests, for each edit
#   make test-real      the tests that download a model or a package; "make test SLOW=1" runs both sets
#   make test-agents    the real agent CLIs against a scripted model; AGENTS="codex pi" picks some
#   make fuzz    the fuzz tests, unseeded and FUZZ (500) times as long, then schemathesis for FUZZ seconds
#   make lint    ruff, mypy and import-linter
#   make bench   Seamline beside its peers; see docs/performance.md
#   make bench-tasks    how many everyday tasks get done on a real 3B model, beside Pi; takes hours
#   make bench-worlds   a command and a search in the sandbox, in a container and over ssh
#   make bench-eval     what 100 and 1,000 trials of seamline eval cost beside the model
#   make bench-rows     the real 3B model with and without each row for small models; takes hours
#   make bench-search   grep and glob beside ripgrep, on 100,000 files
#   make bench-server   500 sessions that stream at once, and very long ones in Chromium
#   make bench-fleet    one, two and four workers, and what a chunk costs the database
#   make docs    rewrites the seam reference, the public interface and the table of agents from the code
#   make catalog rewrites the shipped model catalog from its published sources

PYTHON ?= python3
FUZZ ?= 500
TASK ?= In notes.txt, change the day that the seeds arrive to Monday.
# A command to put before pytest, such as one that takes the network away.
ISOLATE ?=
# A pytest marker expression that narrows make test, such as "not services".
ONLY ?=

BIN := .venv/bin
UV := .tools/bin/uv
SYNC := $(UV) sync --quiet --frozen --inexact --compile-bytecode --system-certs
PARALLEL := --numprocesses auto --maxprocesses 8 --dist worksteal

# The task and the model reach the command as variables, so that neither make nor the shell reads them as code.
unexport TASK MODEL
export RUN_TASK := $(value TASK)
export RUN_MODEL := $(or $(value MODEL),embedded/default)
EMBEDDED := $(filter embedded/%,$(RUN_MODEL))
RUN_FLAGS := $(if $(EMBEDDED),--patch embedded) --model "$$RUN_MODEL" $(ARGS)

.PHONY: run fleet test quick test-real test-agents test-reach fuzz lint bench bench-tasks bench-worlds bench-eval bench-rows bench-search bench-server bench-fleet docs catalog

run: $(UV)
	@$(SYNC) $(if $(EMBEDDED),--extra embedded)
	@mkdir -p build/sample && cp -R docs/examples/sample/. build/sample
	@cd build/sample && ../../$(BIN)/seamline seams $(RUN_FLAGS)
	@printf '\nIn build/sample: %s\n\n' "$$RUN_TASK"
	@cd build/sample && ../../$(BIN)/seamline $(RUN_FLAGS) -- "$$RUN_TASK" </dev/null
	@diff -ru docs/examples/sample build/sample || true

fleet: $(UV)
	@$(SYNC) --extra fleet
	@PYTHONPATH=tests exec $(BIN)/python -m rig.local_fleet $(ARGS)

test: $(UV) $(if $(SLOW),test-real)
	@$(SYNC) --group test --all-extras $(if $(shell command -v chromium),--group browser)
	$(ISOLATE) $(BIN)/pytest -q -m 'not agents$(if $(SLOW), and not slow)$(if $(ONLY), and ($(ONLY)))' $(PARALLEL)

quick: $(UV)
	@$(SYNC) --no-compile-bytecode --group test --all-extras
	$(BIN)/pytest -q -m 'not (long or services or slow or agents)' $(PARALLEL)

test-real: $(UV)
	@$(SYNC) --group test --all-extras
	SLOW=1 $(BIN)/pytest -q -m slow --numprocesses 2 --dist loadfile

test-agents: $(UV)
	@$(SYNC) --no-compile-bytecode --group test --all-extras
	tests/real_agents/run $(AGENTS)

STACKS ?= 1000
test-reach: $(UV)
	@$(SYNC) --group test --all-extras
	STACKS=$(STACKS) $(ISOLATE) $(BIN)/pytest -q tests/end_to_end/test_reach_is_true.py

fuzz: $(UV)
	@$(SYNC) --group test --group fuzz --all-extras
	FUZZ=$(FUZZ) $(ISOLATE) $(BIN)/pytest -q tests/fuzz $(PARALLEL)
	FUZZ=$(FUZZ) $(ISOLATE) $(BIN)/pytest -q -s tests/fuzz/with_schemathesis.py

lint: $(UV)
	@$(SYNC) --group lint --all-extras
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(UV)
	@$(SYNC)
	PATH="$$PWD/.tools/bin:$$PATH" tests/bench/install_peers
	$(BIN)/python tests/bench/compare.py $(ARGS)
	$(BIN)/python tests/bench/own_costs.py

bench-tasks: $(UV)
	@$(SYNC)
	PATH="$$PWD/.tools/bin:$$PATH" tests/bench/install_peers
	PATH="$$PWD/.tools/bin:$$PATH" tests/real_model/ollama 3B --prepare
	$(BIN)/python tests/bench/solve.py $(ARGS)

bench-worlds: $(UV)
	@$(SYNC) --extra ssh
	$(BIN)/python tests/bench/worlds.py $(ARGS)

bench-eval: $(UV)
	@$(SYNC)
	$(BIN)/python tests/bench/trials.py $(ARGS)

bench-rows: $(UV)
	@$(SYNC)
	PATH="$$PWD/.tools/bin:$$PATH" tests/real_model/ollama 3B --prepare
	tests/bench/rows build/rows held-out constrained-calls environment context-window truncation-check answer-check call-repair
	tests/bench/rows build/rows long context-window truncation-check answer-check call-repair
	tests/bench/rows build/rows environment environment

bench-search: $(UV)
	@$(SYNC) --extra ssh
	$(BIN)/python tests/bench/search.py $(ARGS)

bench-server: $(UV)
	@$(SYNC) --group browser --extra server
	$(BIN)/python tests/bench/server.py $(ARGS)

bench-fleet: $(UV)
	@$(SYNC) --extra fleet
	$(BIN)/python tests/bench/fleet.py $(ARGS)

docs: $(UV)
	@$(SYNC) --group test --all-extras
	$(BIN)/python docs/generate/make_reference.py
	$(BIN)/python docs/generate/make_api.py

catalog: $(UV)
	@$(SYNC)
	$(UV) run --quiet --frozen --no-sync --system-certs --with genai-prices --with litellm docs/generate/make_catalog.py

$(UV):
	@echo "Setting up. This happens once." >&2
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Seamline needs Python 3.11 or later. Name one: make PYTHON=python3.12")'
	@$(PYTHON) -m venv .tools
	@.tools/bin/python -m pip install --quiet --disable-pip-version-check 'uv>=0.13,<0.14'
	@test -d .venv || $(UV) venv --quiet --python .tools/bin/python .venv
