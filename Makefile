PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: demo test test-quick lint docs test-bounds test-install bench simulate

$(BIN)/polars-loo:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -e .

.venv/dev: pyproject.toml | $(BIN)/polars-loo
	$(BIN)/python -m pip install --quiet -e ".[dev]"
	touch $@

build/sleepstudy.parquet: | $(BIN)/polars-loo
	mkdir -p build
	$(BIN)/python -c "import polars_loo as plo; plo.example('sleepstudy').write_parquet('$@')"

demo: build/sleepstudy.parquet | $(BIN)/polars-loo
	$(BIN)/polars-loo compare $<

test: .venv/dev
	$(BIN)/pytest -q -n auto

test-quick: .venv/dev
	$(BIN)/pytest -q -n auto --ignore tests/processes

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/dev
	$(BIN)/mkdocs build --strict

test-bounds: .venv/dev
	NUMBA_BOUNDSCHECK=1 $(BIN)/pytest -q -n auto tests/kernels tests/engine/test_layouts.py \
		tests/verbs/test_awkward.py tests/verbs/test_checks.py tests/verbs/test_sampler.py

test-install: .venv/dev
	$(BIN)/python .ci/check_install.py

# `make simulate ONLY=calibration` runs one section.
simulate: .venv/dev
	$(BIN)/python benchmarks/simulate.py $(ONLY)

# ArviZ's two lines cannot share an environment.
.venv-arviz0/ready:
	$(PYTHON) -m venv --clear .venv-arviz0
	.venv-arviz0/bin/python -m pip install --quiet arviz==0.23.4
	touch $@

.venv-arviz1/ready:
	$(PYTHON) -m venv --clear .venv-arviz1
	.venv-arviz1/bin/python -m pip install --quiet "arviz>=1,<2"
	touch $@

# `make bench ONLY="headline memory"` runs some of the benchmarks.
bench: .venv/dev .venv-arviz0/ready .venv-arviz1/ready
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python benchmarks/run.py $(ONLY)
