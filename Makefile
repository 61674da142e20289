PYTHON_VERSION := $(shell cat .python-version)
VENV ?= .venv
PEERS := .venv-peers
BIN := $(VENV)/bin
LTR := $(BIN)/ltr
# The uv on the path, or else a private one. uv downloads PYTHON_VERSION if it is missing.
UV := $(or $(shell command -v uv),.venv-uv/bin/uv)
SYNC := UV_PROJECT_ENVIRONMENT=$(VENV) $(UV) sync --quiet --frozen --inexact --python $(PYTHON_VERSION)

# Sweeps and studies. DATA is a file, a directory or a benchmark's name; ARGS goes to `ltr sweep`.
SPEC = configs/demo.yaml
DATA =
SEEDS =
FOLDS =
ARGS =
GRID = $(if $(filter configs/demo.yaml,$(SPEC)),clicks.eta=0$(COMMA)1$(COMMA)2)
STUDIES := study-bias study-sessions study-noise study-click-model study-losses study-online
NOTHING :=
COMMA := ,
DATA_NAME = $(notdir $(patsubst %/,%,$(subst $(NOTHING) $(NOTHING),_,$(DATA))))
OUTPUT_DIRECTORY = runs/$(subst sweep,sweep-$(basename $(notdir $(SPEC))),$@)$(if $(DATA),-$(DATA_NAME))
DATA_KEY = $(shell test -e "$(DATA)" && echo path || echo name)

define sweep
$(LTR) sweep $(1) $(if $(DATA),"dataset={$(DATA_KEY): '$(DATA)'}") $(if $(SEEDS),--seeds $(SEEDS)) \
  $(if $(FOLDS),--folds $(FOLDS)) $(ARGS) --out "$(OUTPUT_DIRECTORY)"
$(LTR) report "$(OUTPUT_DIRECTORY)"
endef

.PHONY: demo install test test-package lint bench bench-full sweep studies smoke $(STUDIES)

demo: install
	$(LTR) run configs/demo.yaml

install: $(VENV)/.installed

sweep: install
	$(call sweep,"$(SPEC)" $(GRID))

studies: $(STUDIES)

$(STUDIES): study-%: install
	$(call sweep,configs/studies/$(subst -,_,$*).yaml)

smoke: install
	rm -rf runs/smoke
	$(LTR) sweep configs/studies/smoke.yaml --out runs/smoke
	$(LTR) report runs/smoke

test: $(VENV)/.installed-test
	$(BIN)/pytest -q -n 2 --dist loadfile

# Installs the wheel, and then the last commit by its git URL, outside the checkout.
test-package: $(VENV)/.installed
	UV="$(abspath $(UV))" bash tests/check_package.sh

lint: $(VENV)/.installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(VENV)/.installed-bench $(PEERS)/.installed .venv-clax/.installed
	$(BIN)/python -m benchmarks

bench-full: $(VENV)/.installed-bench $(PEERS)/.installed .venv-clax/.installed
	$(BIN)/python -m benchmarks --full

.venv-uv/bin/uv:
	python3 -m venv .venv-uv
	.venv-uv/bin/python -m pip install --quiet uv

$(PEERS)/.installed: benchmarks/peers/requirements.txt .python-version | $(UV)
	$(UV) venv --quiet --clear --python $(PYTHON_VERSION) $(PEERS)
	$(UV) pip install --quiet --python $(PEERS) --requirement $<
	$(UV) pip install --quiet --python $(PEERS) --no-deps allRank
	touch $@

.venv-clax/.installed: benchmarks/peers/requirements-clax.txt | $(UV)
	$(UV) venv --quiet --clear --python 3.13 .venv-clax
	$(UV) pip install --quiet --python .venv-clax --requirement $<
	touch $@

$(VENV)/.installed: uv.lock .python-version | $(UV)
	@echo "Installing into $(VENV). On Linux, the first install downloads about 3 GB, mostly CUDA for torch."
	$(SYNC)
	touch $@

$(VENV)/.installed-%: $(VENV)/.installed
	$(SYNC) --group $*
	touch $@
