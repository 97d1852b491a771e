PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
CYTHON_FILES = $(shell find fastonnx -name '*.pyx' -o -name '*.px[di]')
COMPILED_ELSEWHERE = $(subst /,.,$(basename $(filter-out fastonnx/_core/%,$(filter %.pyx,$(CYTHON_FILES)))))
C_HEADERS = $(shell find fastonnx -name '*.h')

BENCH ?= bench
ON_ALL_CORES ?= --numprocesses auto --dist worksteal --benchmark-disable
# The tests that work the compiled code. The others reach it only in ways that these do too.
SANITIZED_TESTS ?= $(addprefix tests/,_core analysis io model ops released rewriting \
	transforms/cutting transforms/simplifying test_random_graphs.py) --ignore tests/io/remote
FUZZ_FLAGS ?= -max_total_time=600

.PHONY: build demo test sweep lint bench sanitized test-sanitized test-floors fuzz clean

# Compiles what has changed, in place. Only a second make sees that installing has just compiled.
build: $(VENV)/build.stamp
	@$(MAKE) --silent $(VENV)/core.stamp

demo: build $(if $(MODEL),,$(VENV)/demo.stamp)
	$(BIN)/python examples/demo.py $(if $(MODEL),"$$MODEL")

test: build $(VENV)/test.stamp
	$(BIN)/python -m pytest $(ON_ALL_CORES)

sweep: build $(VENV)/test.stamp $(VENV)/torch.stamp $(VENV)/bench.stamp
	$(BIN)/python -m pytest $(ON_ALL_CORES) -m sweep

lint: build $(VENV)/lint.stamp $(VENV)/test.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	PATH="$(abspath $(BIN)):$$PATH" cython-lint $(CYTHON_FILES)
	$(BIN)/mypy
	$(BIN)/python -m mypy.stubtest --concise --ignore-missing-stub --ignore-disjoint-bases \
		--allowlist tests/stubtest_allowlist.txt --ignore-unused-allowlist \
		--mypy-config-file pyproject.toml fastonnx._core $(COMPILED_ELSEWHERE)
	$(BIN)/lint-imports --no-logo
	$(BIN)/python scripts/check_cython_imports.py

bench: build $(VENV)/test.stamp $(VENV)/bench.stamp
	$(BIN)/python -m pytest $(BENCH) --quiet

sanitized: build $(VENV)/test.stamp $(VENV)/fuzz.stamp
	fuzz/sanitized $(BIN)/python

test-sanitized: sanitized
	fuzz/sanitized $(BIN)/python -m pytest $(ON_ALL_CORES) $(SANITIZED_TESTS) \
		-m 'not unsanitized and not sweep$(if $(CI), and not slow)'

# Left out are the tests that need S3, Dask or a browser, or the newest onnx as their oracle.
NOT_AT_FLOORS = s3 or dask or segments_pass_the_checker or test_backend_
test-floors:
	scripts/at_floors $(PYTHON) -k 'not ($(NOT_AT_FLOORS))' --ignore tests/cli/test_report.py \
		$(addprefix tests/,_core cli interop io model released running)

fuzz: sanitized
	fuzz/sanitized $(BIN)/python -m fuzz $(abspath build/fuzz) $(FUZZ_TARGETS) $(FUZZ_FLAGS)

clean:
	rm -rf build dist *.egg-info $(VENV)/core.stamp
	find fastonnx -name '*.so' -delete

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet 'pip>=25.1'

$(VENV)/build.stamp: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --group build
	PYTHONWARNINGS='ignore:Editable installation' \
		$(BIN)/python -m pip install --quiet --no-build-isolation --editable .
	touch $@ $(VENV)/core.stamp

$(VENV)/core.stamp: setup.py $(wildcard fastonnx/_core/schema/*.py) \
		$(CYTHON_FILES) $(C_HEADERS)
	$(BIN)/python setup.py --quiet build_ext --inplace
	touch $@

# Installs one dependency group of pyproject.toml.
$(VENV)/%.stamp: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --group $*
	touch $@
