PYTHON ?= python3
VENV := .venv
DEMO := .demo
SEED ?= 0
COUNT ?= 100

.PHONY: bench demo test test-mojo test-quick test-random test-rocm test-slow test-windows lint clean

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/python -m pip install --quiet --editable '.[dev]'
	touch $@

test: $(VENV)/.installed
	PATH="$$PWD/$(VENV)/bin:$$PATH" $(VENV)/bin/python -m pytest --numprocesses auto --dist worksteal $(PYTEST_ARGS)

test-quick: export ARCHBUILD_TEST_QUICK = 1
test-quick: PYTEST_ARGS = -rfE
test-quick: test

test-random: export ARCHBUILD_REQUIRE_TOOLCHAINS = 1
test-random: export ARCHBUILD_RANDOM_SEED = $(SEED)
test-random: export ARCHBUILD_RANDOM_COUNT = $(COUNT)
test-random: PYTEST_ARGS = tests/wrapper/test_random_edits.py
test-random: test

test-mojo: export ARCHBUILD_REQUIRE_TOOLCHAINS = 1
test-mojo: PYTEST_ARGS = -m mojo --numprocesses 0
test-mojo: test

test-rocm: export ARCHBUILD_REQUIRE_TOOLCHAINS = 1
test-rocm: PYTEST_ARGS = -m rocm
test-rocm: test

test-slow: PYTEST_ARGS = -m slow --numprocesses 0
test-slow: test

test-windows: export ARCHBUILD_REQUIRE_TOOLCHAINS = 1
test-windows: PYTEST_ARGS = -m windows --numprocesses 0
test-windows: test

lint: $(VENV)/.installed
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

bench: $(VENV)/.installed
	PATH="$$PWD/$(VENV)/bin:$$PATH" PYTHONPATH=tests $(VENV)/bin/python benchmarks/run.py $(BENCH_ARGS)

demo:
	$(PYTHON) -m venv $(DEMO)
	$(DEMO)/bin/python examples/demo.py

clean:
	rm -rf $(VENV) $(DEMO)
