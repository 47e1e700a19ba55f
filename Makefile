PYTHON ?= python3
INSTALLED := .venv/.installed
# Stages run `python`, so the environment has to be on the path, as after `activate`.
IN_VENV := PATH="$(CURDIR)/.venv/bin:$$PATH"
# Most of the tests' time goes on starting processes, which uses one core.
IN_PARALLEL := --numprocesses logical --maxprocesses 4 --dist loadfile --no-loadscope-reorder

.PHONY: setup run test test-scenarios lint cluster-up cluster-down test-cluster gpu-check

setup: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(None if (3, 11) <= sys.version_info < (3, 15) else "Aurora needs Python 3.11 to 3.14; try `make PYTHON=python3.11`")'
	$(PYTHON) -m venv .venv
	.venv/bin/python -m pip install --quiet --constraint constraints.txt --editable '.[cluster,dev,zarr]'
	@touch $@

# DVC needs a repository, which an unpacked archive lacks.
.git:
	git init --quiet

run: setup | .git
	$(IN_VENV) dvc repro

test: setup
	$(IN_VENV) pytest $(IN_PARALLEL)

test-scenarios: setup
	$(IN_VENV) pytest $(IN_PARALLEL) -m scenario

lint: setup
	$(IN_VENV) ruff check .
	$(IN_VENV) ruff format --check .
	$(IN_VENV) mypy
	$(IN_VENV) lint-imports

cluster-up: setup
	$(IN_VENV) python -m infra.local install
	$(IN_VENV) python -m infra.local up

cluster-down: setup
	$(IN_VENV) python -m infra.local down

test-cluster: setup
	$(IN_VENV) python -m infra.local install
	$(IN_VENV) pytest -m cluster

# Without a GPU it runs the same commands on the CPU, with few steps.
gpu-check: setup
	$(IN_VENV) python -m infra.gpu_check
