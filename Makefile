PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready

# The suites that `make test` leaves out: each is slow, or needs more than Python.
SUITES := docs installed published faults gpu browser cluster pretrained export services

.PHONY: demo venv test $(SUITES:%=test-%) lint format lock

demo: $(READY)
	$(BIN)/python -m search.run spaces/demo.yaml

venv: $(READY)

test: $(READY)
	$(BIN)/pytest --numprocesses=2 --dist=loadfile $(SUITES:%=--ignore=tests/%)

$(SUITES:%=test-%): test-%: $(READY)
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
	$(BIN)/pip freeze --exclude-editable | awk '/^nvidia-ml-py/ || !/^(cuda-|nvidia-|triton)/' > constraints.txt

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
