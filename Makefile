PYTHON ?= python3
VENV := .venv
DEMO := .demo
GPU_TESTS ?= build/gpu-tests
SEED ?= 0
PYTEST = PATH="$$PWD/$(VENV)/bin:$$PATH" $(VENV)/bin/python -m pytest --numprocesses auto --dist worksteal $(PYTEST_ARGS)

.PHONY: bench demo docs test test-gpu test-mojo test-quick test-random test-random-edits test-random-projects test-rocm test-slow test-windows lint clean

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/python -m pip install --quiet --editable '.[dev]'
	touch $@

test: $(VENV)/.installed
	$(PYTEST)

test-quick: export ARCHBUILD_TEST_QUICK = 1
test-quick: PYTEST_ARGS = -rfE
test-quick: test

RANDOM = ARCHBUILD_REQUIRE_TOOLCHAINS=1 ARCHBUILD_RANDOM_SEED=$(SEED) ARCHBUILD_RANDOM_COUNT

test-random: test-random-edits test-random-projects

test-random-edits: $(VENV)/.installed
	$(RANDOM)=$(or $(COUNT),100) $(PYTEST) tests/wrapper/test_random_edits.py

test-random-projects: $(VENV)/.installed
	$(RANDOM)=$(or $(COUNT),200) $(PYTEST) tests/audit/test_random_projects.py

test-gpu: $(VENV)/.installed
	PATH="$$PWD/$(VENV)/bin:$$PATH" $(VENV)/bin/python scripts/gpu_tests.py $(GPU_TESTS) $(GPU_ARGS)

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

docs: $(VENV)/.installed
	$(VENV)/bin/mkdocs build

bench: $(VENV)/.installed
	PATH="$$PWD/$(VENV)/bin:$$PATH" PYTHONPATH=tests $(VENV)/bin/python benchmarks/run.py $(BENCH_ARGS)

demo:
	$(PYTHON) -m venv $(DEMO)
	$(DEMO)/bin/python examples/demo.py

clean:
	rm -rf $(VENV) $(DEMO)
