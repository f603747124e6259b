PYTHON ?= python3
BIN := .venv/bin
TORCH := torch==2.13.0

.PHONY: demo test lint benchmark

demo: .venv/base-installed
	$(BIN)/wavlm2audio reconstruct src/wavlm2audio/data/demo.flac -o out/demo.wav
	@echo "Play out/demo.wav. The original is src/wavlm2audio/data/demo.flac."

test: .venv/dev-installed
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

lint: .venv/dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

benchmark: .venv/dev-installed
	$(BIN)/python -m benchmarks

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/base-installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install $(TORCH) --editable .
	@touch $@

.venv/dev-installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install $(TORCH) uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python $(TORCH) --editable ".[dev]"
	@touch $@
