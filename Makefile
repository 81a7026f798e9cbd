# Every target does its own set-up, given Python 3.11 or later and a C compiler.

PYTHON ?= python3
VENV ?= .venv
BENCH_VENV ?= .venv-bench
BIN := $(VENV)/bin

GPU_EXTRA := $(if $(shell command -v nvidia-smi),cuda)
# NVRTC needs no card, so the tests compile the CUDA kernels wherever its wheels exist.
NVRTC_EXTRA := $(if $(filter Linux-x86_64,$(shell uname -s)-$(shell uname -m)),cuda)
comma := ,
BENCH_EXTRAS := bench,openvino$(if $(GPU_EXTRA),$(comma)cuda)
TEST_EXTRAS := dev mpi openvino stablehlo $(NVRTC_EXTRA)
installed = $(addprefix $(VENV)/.installed-,$(1))

.PHONY: demo test gpu-test gpu-check gpu-wheels lint bench pins

# make demo [MODEL=model.onnx] [ARGS="--dim batch=1"]
demo: $(call installed,openvino $(GPU_EXTRA))
	@mkdir -p build
	@model=$${MODEL:-$$($(BIN)/python -m benchmarks.suite squeezenet)} && \
		$(BIN)/intarsia tune "$$model" -o build/demo.plan $(ARGS)
	@echo
	@echo "To see this job, its costs and its layouts, run  $(BIN)/intarsia serve  and open http://127.0.0.1:8000/"

test: $(call installed,$(TEST_EXTRAS)) $(VENV)/torch
	$(BIN)/pytest --numprocesses 2 --dist loadfile $(ARGS)

gpu-test: $(call installed,dev openvino cuda)
	$(BIN)/pytest -m gpu $(ARGS)

lint: $(call installed,$(TEST_EXTRAS))
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# A copy of the tree that has .wheels and no environment is on a machine without a network: see docs/gpu.md.
OFFLINE ?= $(if $(wildcard $(VENV)),,$(wildcard .wheels))
ifneq ($(OFFLINE),)
CHECK_NEEDS := build/site/.installed
BENCH_NEEDS := build/site/.installed
CHECK_PYTHON := PYTHONPATH=$(subst $() ,:,$(abspath . cli migrations service store worker build/site)) $(PYTHON)
BENCH_PYTHON := $(CHECK_PYTHON)
else
CHECK_NEEDS := $(call installed,dev cuda)
BENCH_NEEDS := $(BENCH_VENV)/.installed
CHECK_PYTHON := $(BIN)/python
BENCH_PYTHON := $(BENCH_VENV)/bin/python
endif

gpu-check: $(CHECK_NEEDS)
	$(CHECK_PYTHON) -m benchmarks.gpu.check $(ARGS)

gpu-wheels: $(call installed,dev cuda)
	$(BIN)/python -m benchmarks.gpu.wheels .wheels $(ARGS)

# make bench [DEVICE=cuda] [SUITE=traffic] [ARGS="resnet50 bert-base"]
SUITE ?= compare
bench: $(BENCH_NEEDS)
	$(BENCH_PYTHON) -m benchmarks.$(if $(filter cuda,$(DEVICE)),gpu.)$(SUITE) $(ARGS)

build/site/.installed: $(wildcard .wheels/*.whl)
	$(PYTHON) -m pip install -q --no-index --no-deps --no-cache-dir --upgrade --target $(@D) $^
	@touch $@

# Needs uv. Pins stay where they can; ARGS=--upgrade moves them.
pins:
	uv pip compile pyproject.toml --extra cuda --extra dev --extra mpi --extra openvino --extra stablehlo \
		--universal --python-version 3.11 \
		--no-annotate --custom-compile-command "make pins" --quiet --output-file requirements.txt $(ARGS)

$(BIN)/pip $(BENCH_VENV)/bin/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "Intarsia needs Python 3.11 or later; name one, as in: make PYTHON=python3.12" >&2; exit 1; }
	$(PYTHON) -m venv $(dir $(@D))

# pip compiles the dependencies to bytecode, but not an editable project.
$(VENV)/.installed-%: pyproject.toml requirements.txt | $(BIN)/pip
	@echo "Installing Intarsia with its $* extra into $(VENV)"
	@$(BIN)/pip install -qq --constraint requirements.txt --editable ".[$*]"
	@$(BIN)/python -m compileall -q intarsia cli migrations service store worker
	@touch $@

# For the tests that need PyTorch. It lies apart, since PyTorch may want other versions of NVIDIA's libraries.
$(VENV)/torch: | $(BIN)/pip
	@echo "Installing PyTorch into $@"
	@grep -v '^nvidia-' requirements.txt > $@.pins
	@$(BIN)/pip install -qq --no-compile --constraint $@.pins --target $@ torch==2.13.0 onnxscript==0.7.2 xxhash

# PyTorch brings gigabytes, and its own versions of NVIDIA's libraries, so it gets an environment apart.
$(BENCH_VENV)/.installed: pyproject.toml requirements.txt | $(BENCH_VENV)/bin/pip
	@echo "Installing Intarsia and the model exporters into $(BENCH_VENV)"
	@grep -v '^nvidia-' requirements.txt > $(BENCH_VENV)/pins.txt
	@$(BENCH_VENV)/bin/pip install -qq --constraint $(BENCH_VENV)/pins.txt --editable ".[$(BENCH_EXTRAS)]"
	@touch $@
