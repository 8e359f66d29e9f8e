# Each target sets up what it needs in .venv. They need Python 3.11 or newer, make and g++.
MAKEFLAGS += --silent
# Packages are installed without bytecode, which is then written for only what is imported.
unexport PYTHONDONTWRITEBYTECODE
PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip --disable-pip-version-check
FUZZ_FIRST ?= 1000
FUZZ_COUNT ?= 5000
DEVICE ?= cuda
WHEELS ?= build/gpu-wheels
SHARE ?= 1
FOR ?= 3.12
OLD ?= HEAD
PYTHONS ?= 3.11 3.12 3.13 3.14
MACHINE := $(shell uname -m)
CONDA_PLATFORM := linux-$(subst x86_,,$(MACHINE))
CONDA := micromamba create -q -y --override-channels -c conda-forge -p
PYTEST_FLAGS := -q -n auto --maxprocesses 4 --dist worksteal $(if $(ALL),--all --timeout 3600)
PYTEST := $(BIN)/pytest $(PYTEST_FLAGS)
REQUIREMENTS := $(PYTHON) tools/requirements.py
NVCC := $(if $(shell command -v nvcc),,.venv/installed-nvcc)

RUNTIME := $(wildcard native/runtime/*.cpp)
TESTED := $(RUNTIME) $(wildcard native/extensions/*.cpp native/acl_host/*.cpp native/graph/*.cpp)
HEADERS := $(shell find native -name '*.h')
NATIVE := $(TESTED) $(wildcard native/gpu/*.cpp native/frameworks/*.cpp native/profiler/*.cpp native/python/*.cpp) $(filter-out native/tests/%,$(HEADERS)) CMakeLists.txt

.PHONY: demo install test test-slow test-docs test-gpu-code test-mindspore test-floors test-slow-floors gpu-check gpu-wheels lint bench compare encoder fuzz npbench ulp sanitize test-aarch64 wheels test-wheel docs clean

demo: install
	$(BIN)/opsmith demo

install: .venv/installed

SLOW_TESTS := $(addprefix tests/,backends/test_gpu_code.py library/test_onnx.py profiler/test_distributed.py)

# A test whose program is missing is skipped, unless REQUIRE_PROGRAMS is set.
test: .venv/installed-test $(NVCC)
	$(PYTEST) $(addprefix --ignore ,tests/test_docs.py $(SLOW_TESTS))

test-slow: .venv/installed-test $(NVCC)
	$(PYTEST) $(SLOW_TESTS)

test-docs: .venv/installed-test
	$(PYTEST) tests/test_docs.py

# Oclgrind cannot serve two threads, so it gets no streams.
test-gpu-code: .venv/installed-test $(NVCC)
	$(PYTEST) --device double --share $(if $(ALL),1,17)
	$(PYTEST) --device opencl --share $(if $(ALL),1,23)
	$(PYTEST) --device oclgrind $(addprefix tests/backends/test_,gpu_races.py gpu_products.py kernels.py)

test-mindspore: build/mindspore/linked
	build/mindspore/bin/python -m pytest -q tests/frameworks/test_mindspore.py

# MindSpore has an environment of its own, which shares this one's build.
build/mindspore/linked: build/mindspore/installed .venv/installed
	cp .venv/lib/*/site-packages/*opsmith*.p* build/mindspore/lib/python3*/site-packages
	ln -sfn "$(CURDIR)"/.venv/lib/python3*/site-packages/opsmith -t build/mindspore/lib/python3*/site-packages
	touch $@

build/mindspore/installed: pyproject.toml
	echo "Installing MindSpore."
	$(PYTHON) -m venv build/mindspore
	build/mindspore/bin/pip --disable-pip-version-check install -q --no-compile pytest pytest-timeout \
	  'numpy==1.26.*' $$($(REQUIREMENTS) core mindspore)
	touch $@

# The newer releases in .venv have pytest plugins that the oldest lack.
FLOOR_PYTEST := build/floors/bin/python -m pytest --disable-plugin-autoload -p timeout -p xdist
FLOOR_TESTS := $(addprefix tests/,backends/test_gpu_code.py::test_names_stay_names \
  cli/test_commands.py graph/test_models.py graph/test_packages.py \
  profiler/test_prediction.py::test_one_long_chunk_holds_the_other_cores_up \
  runtime/test_calling.py runtime/test_gpus.py::test_binaries_are_cached runtime/test_interop.py \
  runtime/test_streams.py test_requirements.py)

# Runs a selection of the tests on the oldest releases that pyproject.toml allows.
test-floors: build/floors/installed .venv/installed-test $(NVCC)
	$(FLOOR_PYTEST) $(PYTEST_FLAGS) $(FLOOR_TESTS) -k 'not example'
	$(FLOOR_PYTEST) -q --device double tests/runtime/test_cuda_host.py

# What it lacks, it takes from .venv: our build, pytest, and PyTorch, which is at its floor there.
build/floors/installed: pyproject.toml | .venv/tools
	echo "Installing the oldest dependencies."
	$(PYTHON) -m venv --clear --without-pip build/floors
	$(PIP) --python build/floors/bin/python install -q --no-compile 'pyopencl[pocl]' \
	  $$($(REQUIREMENTS) --floors core cuda opencl)
	cd build/floors/lib/python3*/site-packages && \
	  echo "import site; site.addsitedir('$$(echo "$(CURDIR)"/.venv/lib/python3*/site-packages)')" > venv.pth
	touch $@

# The floors that take minutes to test: those of the build's tools, of MindSpore and of nvcc.
test-slow-floors: SLOW := build/slow-floors/bin
test-slow-floors:
	$(PYTHON) -m venv --clear build/slow-floors
	$(SLOW)/pip install -q --no-compile cmake ninja pytest pytest-timeout $$($(REQUIREMENTS) --floors build)
	PATH="$(CURDIR)/$(SLOW):$$PATH" $(SLOW)/pip install -q --no-deps --no-build-isolation .
	$(SLOW)/pip install -q --no-compile $$($(REQUIREMENTS) --floors core cuda mindspore nvcc)
	$(SLOW)/pytest -q tests/frameworks/test_mindspore.py
	CUDACXX="$$(echo "$(CURDIR)"/build/slow-floors/lib/*/site-packages/nvidia/cu13/bin/nvcc)" \
	  $(SLOW)/python -c "import opsmith; opsmith.CustomOpBuilder('axpy', 'examples/cuda/axpy.cu', 'CUDA').load()"

gpu-check:
	$(PYTHON) tools/gpu_check.py --device '$(DEVICE)' --wheels '$(WHEELS)' --share '$(SHARE)'

gpu-wheels:
	$(PYTHON) tools/gpu_check.py --download '$(FOR)' --wheels '$(WHEELS)'

lint: .venv/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/clang-format --dry-run --Werror $$(find native examples tests benchmarks -name 'format-*' -prune -o \( -name '*.cpp' -o -name '*.cu' -o -name '*.[ch]' \) -print)
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed-bench build/mindspore/linked
	$(BIN)/python -m benchmarks.run

compare: .venv/installed-bench
	$(BIN)/python -m benchmarks.revisions '$(OLD)' $(CASES)

encoder: .venv/installed-encoder
	$(BIN)/python examples/graphs/encoder.py

fuzz: .venv/installed-test
	PYTHONPATH=tests $(BIN)/python -m support.prototypes 200000
	PYTHONPATH=tests $(BIN)/python -m support.damage $(FUZZ_COUNT)
	PYTHONPATH=tests $(BIN)/python -m support.fuzz $(FUZZ_FIRST) $(FUZZ_COUNT)
	PYTHONPATH=tests $(BIN)/python -m support.fuzz $(FUZZ_FIRST) $$((($(FUZZ_COUNT) + 9) / 10)) opencl
	PYTHONPATH=tests $(BIN)/python -m support.random_contractions $(FUZZ_FIRST) $$((($(FUZZ_COUNT) + 4) / 5))
	PYTHONPATH=tests $(BIN)/python -m support.random_contractions $(FUZZ_FIRST) $$((($(FUZZ_COUNT) + 9) / 10)) double
	PYTHONPATH=tests $(BIN)/python -m support.random_rows $(FUZZ_FIRST) $$((($(FUZZ_COUNT) + 9) / 10)) double
	for kind in windows accumulations ranges nests integers kernels; do \
	  PYTHONPATH=tests $(BIN)/python -m support.random_$$kind $(FUZZ_FIRST) $$((($(FUZZ_COUNT) + 4) / 5)) || exit; \
	done
	PYTHONPATH=tests $(BIN)/python -m support.random_numpy $(FUZZ_FIRST) $$(($(FUZZ_COUNT) * 2))
	PYTHONPATH=tests $(BIN)/python -m support.random_gradients $(FUZZ_FIRST) $(FUZZ_COUNT)
	PYTHONPATH=tests $(BIN)/python -m support.random_graphs $(FUZZ_FIRST) $$((($(FUZZ_COUNT) + 1) / 2))
	PYTHONPATH=tests $(BIN)/python -m support.random_graphs $(FUZZ_FIRST) $$((($(FUZZ_COUNT) + 49) / 50)) opencl

npbench: .venv/installed-test $(if $(PEERS),build/npbench/env/installed)
	$(BIN)/python -m benchmarks.npbench $(or $(SUITE),$(error Give the suite's folder: make npbench SUITE=...)) \
	  --preset $(or $(PRESET),S) $(if $(PEERS),--peers build/npbench/env/bin/python)

# DaCe needs older releases of NumPy and NetworkX. Both also need Debian's libopenblas-dev and liblapacke-dev.
build/npbench/env/installed:
	$(PYTHON) -m venv --clear build/npbench/env
	build/npbench/env/bin/pip --disable-pip-version-check install -q dace 'networkx<3.6' pythran scipy
	touch $@

ulp: .venv/installed-test
	$(BIN)/python tools/measure_ulp.py

sanitize: build/address/tests/main build/thread/tests/main
	build/address/tests/main
	build/thread/tests/main

# This one also needs Debian's qemu-user and g++-aarch64-linux-gnu.
test-aarch64: .venv/installed-test build/aarch64/run_image build/aarch64/libopsmith.so
	$(PYTEST) -m emulated

# Wheels for glibc 2.17, in dist/. The compiler and the Pythons come from conda-forge, by micromamba.
wheels: $(addprefix wheel-,$(PYTHONS))

# No system of that age has a recent C++ library, so each of our libraries has a private copy.
MANYLINUX := CXX="$(CURDIR)/build/toolchain/bin/$(MACHINE)-conda-linux-gnu-g++" \
  LDFLAGS='-static-libstdc++ -Wl,--exclude-libs,ALL -Wl,--gc-sections'
wheel-%: build/python%/installed build/toolchain/installed .venv/installed-wheels
	echo "Building the wheel for Python $*."
	rm -rf build/unrepaired/$*
	PATH="$(CURDIR)/$(BIN):$$PATH" $(MANYLINUX) flock build/toolchain \
	  build/python$*/bin/python -m pip wheel -q --no-deps --no-build-isolation -Cbuild-dir=build/manylinux -w build/unrepaired/$* .
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/auditwheel repair --only-plat \
	  --plat manylinux_2_17_$(MACHINE) -w dist build/unrepaired/$*/*.whl 2> build/unrepaired/$*/log \
	  || { cat build/unrepaired/$*/log; false; }

# The compiler's specs would write this folder into each library's search path.
build/toolchain/installed:
	$(CONDA) build/toolchain gxx_impl_$(CONDA_PLATFORM)=14 sysroot_$(CONDA_PLATFORM)=2.17
	rm build/toolchain/lib/gcc/*/*/specs
	touch $@

.PRECIOUS: build/python%/installed .venv/installed-%
build/python%/installed: pyproject.toml
	$(CONDA) build/python$* python=$* pip
	build/python$*/bin/python -m pip install -q --no-compile --root-user-action=ignore $$($(REQUIREMENTS) build)
	touch $@

# These depend most on Python's version: they cover its syntax, its frames and its C interface.
CORE_TESTS := $(addprefix tests/,frontend language/test_control_flow.py runtime/test_calling.py \
  arrays/test_lists.py graph/test_building.py)

# Installs the wheel for the newest Python where no compiler can be found, and runs its demo and the
# core tests. It also checks that the source distribution has every source.
test-wheel: NEWEST = $(lastword $(PYTHONS))
test-wheel: wheel-$(lastword $(PYTHONS))
	$(BIN)/python -m build --no-isolation --sdist --outdir dist . > build/sdist.log
	tar -tf "$$(ls -t dist/*.tar.gz | head -1)" --wildcards $(addprefix '*/,$(addsuffix ',$(NATIVE))) > /dev/null
	build/python$(NEWEST)/bin/python -m venv --clear build/newest
	build/newest/bin/pip --disable-pip-version-check install -q --no-compile \
	  "$$(ls -t dist/*-cp$(subst .,,$(NEWEST))-*.whl | head -1)"
	cd / && env -i PATH="$(CURDIR)/build/newest/bin" OPSMITH_CACHE_DIR="$(CURDIR)/build/newest/cache" \
	  opsmith demo > "$(CURDIR)/build/newest/demo.txt"
	tail -n 14 build/newest/demo.txt
	build/newest/bin/python examples/aclnn/run.py
	build/newest/bin/pip --disable-pip-version-check install -q --no-compile ipython pytest pytest-timeout pytest-xdist
	build/newest/bin/pytest $(PYTEST_FLAGS) $(CORE_TESTS)
	$(PYTHON) tests/support/pages.py build/newest/tutorials
	cd build/newest/tutorials && "$(CURDIR)/$(BIN)/mypy" --config-file= --python-executable ../bin/python \
	  --check-untyped-defs --ignore-missing-imports .
	cd build/newest/tutorials && echo '{"reportMissingImports": false}' > pyrightconfig.json \
	  && PYRIGHT_PYTHON_IGNORE_WARNINGS=1 "$(CURDIR)/$(BIN)/pyright" --pythonpath ../bin/python

# The manual as a site, in build/site. A broken link is an error.
docs: .venv/installed-docs
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict
	echo "To read it, run: python3 -m http.server --bind 127.0.0.1 --directory build/site"

clean:
	rm -rf .venv build

.venv/tools: pyproject.toml
	echo "Setting up .venv."
	$(PYTHON) -m venv .venv
	$(PIP) install -q --no-compile cmake ninja $$($(REQUIREMENTS) build)
	touch $@

.venv/installed: .venv/tools $(NATIVE) $(wildcard examples/*.py)
	echo "Building the native runtime; the first time, this takes about a minute."
	PATH="$(CURDIR)/$(BIN):$$PATH" $(PIP) install -q --no-build-isolation -Cbuild-dir=build/native -e .
	touch $@

.venv/installed-%: .venv/tools | .venv/installed
	echo "Installing the $* dependencies."
	$(PIP) install -q --no-compile $$($(REQUIREMENTS) $*)
	touch $@

FLAGS := -std=c++17 -g1 -Wall -Wextra -Inative -Inative/include -pthread
CXX_address := $(CXX) $(FLAGS) -fsanitize=address,undefined -fno-sanitize-recover=all
CXX_thread := $(CXX) $(FLAGS) -fsanitize=thread
CXX_aarch64 := aarch64-linux-gnu-g++ $(FLAGS) -fPIC

# The rules for build/$1, which CXX_$1 compiles.
define flavour
build/$1/standard.h.gch: native/standard.h
	mkdir -p $$(@D)
	$(CXX_$1) -x c++-header $$< -o $$@
build/$1/%.o: native/%.cpp $(HEADERS) build/$1/standard.h.gch
	mkdir -p $$(@D)
	$(CXX_$1) -include build/$1/standard.h -c $$< -o $$@
build/$1/tests/main: $(patsubst native/%.cpp,build/$1/%.o,$(TESTED) native/tests/main.cpp $(wildcard native/tests/*_test.cpp))
	$(CXX_$1) $$^ -rdynamic -ldl -o $$@
endef
$(foreach name,address thread aarch64,$(eval $(call flavour,$(name))))

build/aarch64/run_image: build/aarch64/tests/run_image.o $(RUNTIME:native/%.cpp=build/aarch64/%.o)
	$(CXX_aarch64) $^ -ldl -o $@

build/aarch64/libopsmith.so: $(RUNTIME:native/%.cpp=build/aarch64/%.o)
	$(CXX_aarch64) -shared $^ -ldl -o $@
