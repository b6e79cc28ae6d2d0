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

# Every figure in the README and docs/performance.md, which describes DATA. Run it again to continue.
WORK ?= runs/figures/$(shell git rev-parse --short HEAD)
REPEATS ?= 1
SETS := tut2017 esc50
ifeq ($(MAKECMDGOALS),figures)
$(foreach part,$(SETS:=/labels.csv) tau2020 microphones,$(if $(wildcard $(DATA)/$(part)),,\
    $(error $(DATA)/$(part) is missing. Run `make figures DATA=DIR`, as docs/performance.md describes)))
endif

figures: $(WORK)/speed.md $(WORK)/scale.md $(WORK)/soak.txt $(WORK)/accuracy.txt
	@tail -n +1 $^

# Timings need the machine to themselves, and only a finished part gets its name.
.NOTPARALLEL:
$(WORK)/speed.md: | .venv/.installed-dev .venv/autrainer/.installed
	$(BIN)/pip install --quiet librosa
	mkdir -p $(WORK)
	$(BIN)/python -m benchmarks.speed --repeats $(REPEATS) --json $(WORK)/speed.jsonl \
	    --scenes $(DATA)/tut2017/labels.csv --autrainer .venv/autrainer/bin/python > $@.part
	mv $@.part $@

$(WORK)/scale.md:
	$(BIN)/python -m benchmarks.scale "$$(dirname "$$(find $(DATA)/tau2020/ -name meta.csv)")" > $@.part
	mv $@.part $@

$(WORK)/soak.txt:
	$(BIN)/python benchmarks/soak.py > $@.part
	mv $@.part $@

$(WORK)/accuracy.txt:
	for set in $(SETS); do \
	    $(BIN)/asc-dist prepare $(DATA)/$$set/labels.csv --to $(WORK)/$$set/data >&2 || exit; \
	    for recipe in probe probe-robust fast best; do \
	        $(BIN)/python -m benchmarks.accuracy $$recipe --data $(WORK)/$$set/data --out $(WORK)/$$set/$$recipe \
	            --microphones $(DATA)/microphones || exit; \
	    done; \
	done > $@.part
	mv $@.part $@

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
