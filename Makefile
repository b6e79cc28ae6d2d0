PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint figures

demo: .venv/.installed
	$(BIN)/asc-dist demo

test: .venv/.installed-dev
	$(BIN)/pytest -q -m gpu
	$(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Every figure in the README and docs/performance.md, which describes DATA. It takes hours.
WORK ?= runs/figures
figures: .venv/.installed-dev .venv/autrainer/.installed
	$(BIN)/pip install --quiet librosa
	$(BIN)/python -m benchmarks.speed --scenes $(DATA)/tut2017/labels.csv --autrainer .venv/autrainer/bin/python
	$(BIN)/python -m benchmarks.scale "$$(dirname "$$(find $(DATA)/tau2020/ -name meta.csv)")"
	$(BIN)/python benchmarks/soak.py
	for set in tut2017 esc50; do \
	    $(BIN)/asc-dist prepare $(DATA)/$$set/labels.csv --to $(WORK)/$$set || exit; \
	    for recipe in probe probe-robust fast best; do \
	        $(BIN)/python -m benchmarks.accuracy $$recipe --data $(WORK)/$$set --out $(WORK)/$$set-$$recipe \
	            --microphones $(DATA)/microphones || exit; \
	    done; \
	done

.venv/autrainer/.installed: | $(BIN)/pip
	$(PYTHON) -m venv .venv/autrainer
	.venv/autrainer/bin/pip install --quiet 'autrainer==0.10.*' timm
	touch $@

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/.installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@ .venv/.installed
