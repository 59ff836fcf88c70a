# Every target builds .venv first. The reproduce targets take:
#   MODELS=smolvlm-500m,...  LIMIT=8  DATA=DIR  WORKERS=N  DRY=1  ARGS="any=override"
# For an NVIDIA driver older than 580, add TORCH=cu126 to any target.
TORCH :=
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
OVERRIDES = $(if $(MODELS),model=$(MODELS)) $(if $(DATA),data=$(DATA)) $(if $(WORKERS),workers=$(WORKERS)) \
	$(if $(DRY),--dry-run) $(ARGS)
RUN = $(BIN)/foveate run $(if $(LIMIT),limit=$(LIMIT)) $(OVERRIDES)
# With LIMIT, calibration is a small trial, kept apart so that no full run takes its statistics.
TRIAL = $(if $(LIMIT),'statistics=$${store}/trial-statistics')
TABLES := table1 table2 table3 table4 figure7
BENCHES := commands costs edits tables host judge scoring tiles

.PHONY: demo test test-all test-compiled lint crash-test bench bench-gpu gpu-check $(BENCHES:%=bench-%) $(TABLES:%=reproduce-%) reproduce-adaiat reproduce-adaiat-ablations reproduce-adaiat-quality reproduce-rivals reproduce-general spacy-model

demo: $(VENV)/has-hub
	$(RUN) experiment=demo

PYTEST = $(BIN)/pytest -q -n auto --maxprocesses 4 --dist worksteal $(ARGS)

test: $(VENV)/has-dev
	$(PYTEST) -m 'not slow'

test-all: test test-compiled
	$(PYTEST) -m slow

# The exactness and oracle tests once more, with compile=true on LLaVA.
test-compiled: $(VENV)/has-dev
	TEST_COMPILED=llava $(BIN)/pytest -q tests/engine/test_exactness.py tests/methods/test_*oracles.py -k 'not (qwen or janus or smolvlm)'

lint: $(VENV)/has-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

$(TABLES:%=reproduce-%): reproduce-%: $(VENV)/has-hub
	$(RUN) experiment=carve_$*
reproduce-table3: $(VENV)/has-yolo

reproduce-adaiat: $(VENV)/has-hub
	-$(call calibrate)
	$(RUN) $(TRIAL) experiment=adaiat_table1

reproduce-adaiat-ablations: $(VENV)/has-hub
	-$(if $(MODELS),$(call calibrate))
	$(RUN) $(TRIAL) experiment=adaiat_ablations

# The judge goes in ARGS="judge.url=URL judge.model=NAME". Without one, OpenCHAIR and SHR are stored to be judged later.
reproduce-adaiat-quality: $(VENV)/has-openchair $(if $(DRY),,spacy-model)
	-$(if $(MODELS),$(call calibrate))
	$(RUN) $(TRIAL) experiment=adaiat_quality

spacy-model: $(VENV)/has-openchair
	$(BIN)/python scripts/install_spacy_model.py

reproduce-general: $(VENV)/has-hub
	$(RUN) experiment=general

reproduce-rivals: $(VENV)/has-hub
	-$(if $(MODELS),$(call calibrate))
	-$(BIN)/foveate calibrate experiment=vti_calibration $(filter-out judge.% dataset.% method.%,$(OVERRIDES)) $(TRIAL) \
		$(if $(LIMIT),demonstrations.count=4 demonstrations.trials=2) $(VTI_ARGS)
	$(RUN) $(TRIAL) experiment=rivals

# The targets go on if this fails, so that only the cells that lack their statistics are missing from the table.
calibrate = $(BIN)/foveate calibrate experiment=adaiat_calibration $(filter-out judge.% dataset.bert%,$(OVERRIDES)) $(TRIAL) \
	$(if $(LIMIT),dataset.count=24 min_mentions=3) $(CALIBRATION_ARGS)

bench: $(VENV)/has-hub
	PYTHONPATH=testbed $(BIN)/python scripts/bench.py $(ARGS)
	$(if $(ARGS),,PYTHONPATH=testbed $(BIN)/python scripts/bench_edits.py)

$(BENCHES:%=bench-%): bench-%: $(VENV)/has-hub
	PYTHONPATH=testbed $(BIN)/python scripts/bench_$*.py $(ARGS)
bench-judge: $(VENV)/has-judge

crash-test: $(VENV)/has-hub
	PYTHONPATH=testbed $(BIN)/python scripts/crash_test.py $(ARGS)

# These two run on the host's own Python, which needs only torch, torchvision, transformers, OpenCV and SciPy.
BARE_PYTHON = PYTHONPATH=src:testbed$${PYTHONPATH:+:$$PYTHONPATH} $(if $(wildcard $(BIN)/python),$(BIN)/python,$(PYTHON))
bench-gpu:
	$(BARE_PYTHON) scripts/bench_gpu.py $(ARGS)

gpu-check:
	$(BARE_PYTHON) scripts/gpu_check.py $(ARGS)

# A venv that was made by a Python of the wrong version is made again. The stamp bears the time of its making.
HAS_VERSION := -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 14))'
$(VENV)/python-checked:
	@test -x $(BIN)/pip && $(BIN)/python $(HAS_VERSION) || { \
		$(PYTHON) $(HAS_VERSION) || { echo "foveate needs Python 3.11 to 3.13: add, say, PYTHON=python3.12"; exit 1; }; \
		clear=$$(test -f $(VENV)/pyvenv.cfg && ! $(BIN)/python $(HAS_VERSION) && echo --clear); \
		$(PYTHON) -m venv $$clear $(VENV); }
	@touch -r $(BIN)/pip $@

$(VENV)/torch-%: $(VENV)/python-checked
	rm -f $(VENV)/torch-*
	$(BIN)/pip uninstall --quiet --yes torch torchvision
	$(BIN)/pip install --quiet --index-url https://download.pytorch.org/whl/$* $$(grep '^torch' constraints.txt)
	touch $@
.PRECIOUS: $(VENV)/torch-%

$(VENV)/has-%: $(VENV)/python-checked pyproject.toml constraints.txt $(if $(TORCH),$(VENV)/torch-$(TORCH))
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[$*]'
	touch $@
