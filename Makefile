PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready

.PHONY: demo test test-docs test-faults test-gpu test-browser test-cluster lint format lock

demo: $(READY)
	$(BIN)/python -m search.run spaces/demo.yaml

test: $(READY)
	$(BIN)/pytest $(addprefix --ignore=tests/,docs faults gpu browser cluster)

test-docs test-faults test-gpu test-browser test-cluster: test-%: $(READY)
	$(BIN)/pytest tests/$*

lint: $(READY)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(READY)
	$(BIN)/ruff format
	$(BIN)/ruff check --fix

# torch brings its own pins for the CUDA libraries, which differ from platform to platform.
lock:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable '.[dev]'
	$(BIN)/pip freeze --exclude-editable | grep -Ev '^(cuda-|nvidia-|triton)' > constraints.txt

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
