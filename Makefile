# Ray, which the tests need, has no build for Python 3.15.
PYTHON ?= $(shell command -v python$$(cat .python-version) || echo python3)
BIN ?= .venv/bin
HUMANEVAL ?= ../shared/data/HumanEvalPlus.jsonl.gz
PIP_FLAGS =
TESTS = -m "not slow"
QUICK = config engine ledger losses manual reading report sandbox sweep tokenizer training
ON_GPU = kernels.py engine.py retries.py losses.py memory.py methods.py shares.py resume.py serve.py failures.py::TestDevices

.PHONY: install demo test test-all test-quick lint pytest tables bench gpu-check

install: .venv/.base

demo: .venv/.base
	$(BIN)/harness run -m experiment=demo

test: lint pytest

test-all: TESTS =
test-all: lint pytest

# About a minute: the maths, the configs and whole tiny runs. It needs no download.
test-quick: TESTS += $(QUICK:%=tests/test_%.py)
test-quick: pytest

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo

# Compiled first, for the many processes that the tests start.
pytest: .venv/.dev
	$(BIN)/python -m compileall -q harness hydra_plugins
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder $(TESTS)

tables: .venv/.base
	$(BIN)/python -m experiments.publish

bench: .venv/.bench
	$(BIN)/python -m benchmarks.versus_trl short long_replies long_prompts long_both --humaneval $(HUMANEVAL)

# Installs nothing, so that it works offline. It needs the dev and bench extras in $(BIN)'s environment.
gpu-check:
	$(BIN)/python -c "import sys, torch; sys.exit(0 if torch.cuda.is_available() else 'no CUDA device')"
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -q --numprocesses 8 --dist worksteal $(ON_GPU:%=tests/test_%)
	$(BIN)/python -m benchmarks.decoding 4/1 64/1 84/21
	$(BIN)/python -m benchmarks.versus_trl gpu --trl no_autocast --trl-limit 100
	$(BIN)/python -m benchmarks.decoding 4/1 64/1 84/21 --compile
	$(BIN)/python -m benchmarks.versus_trl gpu --trl --set engine.compile=true

.venv/bin/python:
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml constraints.txt | .venv/bin/python
	.venv/bin/python -m pip install --quiet $(PIP_FLAGS) -c constraints.txt -e .
	touch $@

.venv/.dev .venv/.bench: .venv/.%: pyproject.toml constraints.txt | .venv/bin/python
	.venv/bin/python -m pip install --quiet $(PIP_FLAGS) -c constraints.txt -e ".[$*]"
	touch $@ .venv/.base
