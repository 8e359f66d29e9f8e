# Each target sets up what it needs in .venv. They need Python 3.11 or newer, make and g++.
MAKEFLAGS += --silent
PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip --disable-pip-version-check
FUZZ_FIRST ?= 1000
FUZZ_COUNT ?= 5000

RUNTIME := $(wildcard native/runtime/*.cpp)
HEADERS := $(shell find native -name '*.h')
NATIVE := $(filter-out native/tests/%,$(wildcard native/*/*.cpp)) $(HEADERS) CMakeLists.txt
NATIVE_FLAGS := -std=c++17 -g -O1 -Wall -Wextra -Inative -Inative/include -pthread

.PHONY: demo install test lint bench fuzz ulp sanitize test-aarch64 test-wheel clean

demo: install
	$(BIN)/opsmith demo

install: .venv/installed

test: .venv/installed-test
	$(BIN)/pytest -q -n auto --maxprocesses 4

lint: .venv/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/clang-format --dry-run --Werror $$(find native examples tests benchmarks -name '*.cpp' -o -name '*.[ch]')
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed-bench
	$(BIN)/python -m benchmarks.run

fuzz: install
	PYTHONPATH=tests $(BIN)/python -m support.fuzz $(FUZZ_FIRST) $(FUZZ_COUNT)

ulp: .venv/installed-test
	$(BIN)/python tools/measure_ulp.py

sanitize: build/runtime_test-address build/runtime_test-thread
	build/runtime_test-address
	build/runtime_test-thread

# This one also needs Debian's qemu-user and g++-aarch64-linux-gnu.
test-aarch64: .venv/installed-test build/run_image-aarch64
	$(BIN)/pytest -q -n auto --maxprocesses 4 -m emulated

# Builds a wheel from the source distribution, and runs its demo outside the checkout.
test-wheel: .venv/installed-lint
	rm -rf build/wheel
	$(BIN)/python -m build --outdir build/wheel . > build/wheel.log
	cd "$$(mktemp -d)" && trap 'rm -rf "$$PWD"' EXIT && "$(CURDIR)/$(BIN)/python" -m venv env \
	  && env/bin/pip install -q "$(CURDIR)"/build/wheel/*.whl && env/bin/opsmith demo > demo.txt \
	  && tail -n 8 demo.txt

clean:
	rm -rf .venv build

.venv/tools: pyproject.toml
	echo "Setting up .venv."
	$(PYTHON) -m venv .venv
	$(PIP) install -q scikit-build-core nanobind numpy cmake ninja
	touch $@

.venv/installed: .venv/tools $(NATIVE) $(wildcard examples/*.py)
	echo "Building the native runtime; the first time, this takes about a minute."
	PATH="$(CURDIR)/$(BIN):$$PATH" $(PIP) install -q --no-build-isolation -Cbuild-dir=build/native -e .
	touch $@

.venv/installed-%: .venv/tools | .venv/installed
	echo "Installing the $* dependencies."
	$(PIP) install -q $$($(BIN)/python -c "import tomllib; \
	  print(*tomllib.load(open('pyproject.toml', 'rb'))['project']['optional-dependencies']['$*'])")
	touch $@

SANITIZER_address := address,undefined
SANITIZER_thread := thread

build/runtime_test-%: native/tests/runtime_test.cpp $(RUNTIME) $(HEADERS)
	mkdir -p build
	$(CXX) $(NATIVE_FLAGS) -fsanitize=$(SANITIZER_$*) -fno-sanitize-recover=all $< $(RUNTIME) -ldl -o $@

build/run_image-aarch64: native/tests/run_image.cpp $(RUNTIME) $(HEADERS)
	mkdir -p build
	aarch64-linux-gnu-g++ $(NATIVE_FLAGS) $< $(RUNTIME) -ldl -o $@
