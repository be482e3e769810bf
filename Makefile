PYTHON ?= python3
KALDI ?= $(CURDIR)/.kaldi
BIN := .venv/bin

.PHONY: install demo test lint test-live recordings generated benchmark

install: .venv/installed
	@$(BIN)/python -m compileall -q pykaldi_nnet

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	@touch $@

demo: install
	recipes/nnet1/run.sh
	recipes/nnet3/run.sh --epochs 4 --num-jobs 2

# Compares with recordings of Kaldi, or with Kaldi itself if KALDI_PREFIX is set.
test: install
	$(BIN)/pytest -q -n auto

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(KALDI)/bin/nnet-info:
	micromamba create -y -q -p $(KALDI) -c conda-forge 'kaldi=5.5.1172=cpu*'

test-live: install $(KALDI)/bin/nnet-info
	KALDI_PREFIX=$(KALDI) $(BIN)/pytest -q -n auto

recordings: install $(KALDI)/bin/nnet-info
	rm -rf tests/recordings
	KALDI_PREFIX=$(KALDI) $(BIN)/pytest -q -n auto --record

generated: install
	$(BIN)/python scripts/generate.py

benchmark: install $(KALDI)/bin/nnet-info
	$(BIN)/python -m benchmarks exp/benchmarks --kaldi $(KALDI)/bin
