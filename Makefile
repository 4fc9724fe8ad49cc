# Each target makes the virtual environment that it needs. Only Python 3.14 or later is required.
PYTHON ?= python3
# For example: make test ARGS="tests/config -n 0", make demo ARGS="--listen 127.0.0.1:8000"
ARGS ?=

DEMO := .venv-demo
DEV := .venv

.PHONY: demo test lint grafana

demo: $(DEMO)/installed
	$(DEMO)/bin/fairness-exporter demo $(ARGS)

test: $(DEV)/installed
	OMP_NUM_THREADS=1 $(DEV)/bin/pytest -n 2 --dist loadgroup $(ARGS)

lint: $(DEV)/installed
	$(DEV)/bin/ruff check .
	$(DEV)/bin/ruff format --check .
	$(DEV)/bin/mypy
	$(DEV)/bin/lint-imports

# Rewrites the committed dashboards and alert rules from their definitions in grafana/.
grafana: $(DEV)/installed
	$(DEV)/bin/python -m exporter.grafana

$(DEMO)/installed: EXTRAS :=
$(DEV)/installed: EXTRAS := [test,lint]
%/installed: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 14) or sys.exit("Python 3.14 or later is needed: make PYTHON=python3.14")'
	$(PYTHON) -m venv $*
	$*/bin/pip install --quiet --disable-pip-version-check --editable '.$(EXTRAS)'
	@touch $@
