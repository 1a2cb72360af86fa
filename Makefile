PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo test lint bench gpu-check gpu-pack

demo: .venv/train.done
	$(BIN)/simreg train demo

# These tests expect a CPU's rounding. gpu-check runs those that are for a GPU.
test: .venv/dev.done
	CUDA_VISIBLE_DEVICES= OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses auto --dist worksteal

lint: .venv/dev.done
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache --no-logo
	$(BIN)/mypy

bench: .venv/bench.done
	$(BIN)/python -m bench.loss

# Installs nothing, since a GPU machine may have no network. It uses .venv and .gpu where they exist.
gpu-check:
	PYTHONPATH=$(CURDIR):$(CURDIR)/kernels$(if $(wildcard $(BIN)/python),,:$(CURDIR)/.gpu/packages) \
		$(or $(wildcard $(BIN)/python),$(PYTHON)) -m bench.gpu_check $(if $(PART),--part $(PART)) $(if $(REHEARSE),--rehearse)

gpu-pack: .venv/train.done
	$(BIN)/python -m bench.gpu_pack

# torch goes first: DeepSpeed looks for it while it builds, and a GPU build brings the Triton that it needs.
.venv/train.done: setup.py constraints.txt
	@echo "Installing into .venv; this takes a few minutes, once."
	$(PYTHON) -m venv .venv
	$(INSTALL) torch
	$(BIN)/python -m pip show --quiet triton 2>/dev/null || $(INSTALL) "triton==3.9.0; platform_system == 'Linux'"
	$(INSTALL) --editable '.[train]'
	touch $@

.venv/dev.done: .venv/train.done
	$(INSTALL) --editable '.[train,dev]'
	$(INSTALL) --no-deps --ignore-requires-python ttsem
	touch $@

.venv/bench.done: .venv/dev.done bench/requirements.txt
	$(INSTALL) --requirement bench/requirements.txt
	touch $@
