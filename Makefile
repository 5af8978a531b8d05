PYTHON ?= python3
PORT ?= 8501
BIN := .venv/bin
READY := .venv/.ready
SPARK := .venv/.spark
TORCH := .venv/.torch

.PHONY: setup run test lint test-slow test-live kills accuracy bench docs screenshots format lock

setup: $(READY)

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv==0.13.15

$(READY): requirements.txt pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --require-hashes -r requirements.txt
	$(BIN)/uv pip install --quiet --python $(BIN)/python --no-deps -e .
	touch $@

run: $(READY)
	$(BIN)/gpuledger --ledger .demo demo
	$(BIN)/gpuledger --ledger .demo serve --port $(PORT)

test: lint
	$(BIN)/pytest -n auto --dist loadfile -m 'not slow and not live and not gpu'

test-slow: $(READY)
	$(BIN)/pytest -n auto --dist loadfile -m slow

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Spark is half a gigabyte, so only the live tests install it.
$(SPARK): requirements-spark.txt | $(READY)
	$(BIN)/uv pip install --quiet --python $(BIN)/python --require-hashes -r requirements-spark.txt
	touch $@

# So is PyTorch, at the least. Which build an index serves differs, so it has no hash.
$(TORCH): | $(READY)
	$(BIN)/pip install --quiet torch==2.13.0
	touch $@

test-live: $(READY) $(SPARK) $(TORCH)
	$(BIN)/pytest -m live

accuracy: $(READY)
	$(BIN)/python -m tests.tools.accuracy $(SEEDS)

kills: $(READY)
	$(BIN)/python -m tests.tools.kills 200

format: $(READY)
	$(BIN)/ruff format --quiet .
	$(BIN)/ruff check --quiet --fix .

lock: | $(BIN)/uv
	$(BIN)/uv export --quiet --all-extras --no-extra spark --no-extra probe --no-emit-project --no-header --output-file requirements.txt
	$(BIN)/uv export --quiet --extra spark --only-emit-package pyspark --only-emit-package py4j --no-header \
		--output-file requirements-spark.txt
	rm uv.lock

bench: $(READY)
	$(BIN)/uv pip install --quiet --python $(BIN)/python slurm2sql==0.9.9
	$(BIN)/python -m tests.tools.benchmarks $(ONLY)

docs: $(READY)
	$(BIN)/python -m tests.tools.reference > docs/cli.md

screenshots: $(READY)
	$(BIN)/python -m tests.tools.screenshots docs/images
