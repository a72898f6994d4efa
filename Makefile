# Each target that needs an environment makes it in .venv. gpu-check uses the machine's own Python, and no network.
PYTHON ?= python3
BIN := .venv/bin
# The extra for the CUDA version that the driver reports, if there is a driver.
CUDA := $(shell nvidia-smi 2>/dev/null | sed -n 's/.*CUDA Version: \([0-9]*\).*/cuda\1/p')
# Without a GPU, the tests emulate one and compile for four.
GPU_PACKAGES := $(if $(CUDA),-e '.[$(CUDA)]',--group lanes)

.PHONY: demo test lint lane bench gpu-check gpu-rehearsal

demo: .venv/installed
	$(BIN)/gpusketch features "$$($(BIN)/python -c 'import sklearn.datasets as d; print(d.__path__[0])')/data/digits.csv.gz" \
		--label-column -1 --degree 3 --components 4096 -o demo.npy

test: .venv/testing
	$(BIN)/pytest -q -n auto --maxprocesses 8 $(if $(CUDA),-m 'not tooling')

lint: .venv/testing
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

lane: .venv/testing
	$(BIN)/python -m tests.lane --all

bench: .venv/testing
	$(BIN)/pip install -q --group peers
	$(BIN)/python -m perf.sweep
	$(BIN)/python -m perf.scaling
	$(BIN)/python -m $(if $(CUDA),perf.sweep --gpu,perf.counted)
gpu-check:
	PYTHONPATH=.:kernels:$$PYTHONPATH $(PYTHON) -m perf.gate

gpu-rehearsal: .venv/testing
	$(BIN)/python -m perf.gate --rehearse

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q 'pip>=25.1'
	$(BIN)/pip install -q -e '.$(if $(CUDA),[$(CUDA)])'
	touch $@

# torch comes first and alone: its CUDA builds ask for another Triton than the lanes do.
.venv/testing: .venv/installed
	$(BIN)/pip install -q torch==2.13.0
	$(BIN)/pip install -q --group test $(GPU_PACKAGES)
	touch $@
