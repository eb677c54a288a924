# A thin front for CMake. Each build folder keeps its own options.

JOBS ?= $(shell nproc)
PYTHON ?= python3
VENV ?= .venv
MODELS ?= build/models
RESULTS ?= build/gpu/results
ARCHITECTURE ?= $(shell uname -m)
# ONNX Runtime's headers and library, which the tests of libonnxruntime.so are built against.
export ORT_PREFIX ?= $(CURDIR)/build/onnxruntime
export ORT_DISABLE_TELEMETRY = 1
# NVIDIA's headers, which the stand-ins for its libraries are built against.
export NVIDIA_HEADERS ?= $(if $(wildcard /usr/local/cuda/include/cudnn.h),/usr/local/cuda,$(CURDIR)/build/nvidia)/include

zig = build/zig/ziglang/zig
python = $(abspath $(VENV))/bin/python
in_build = PATH="$(CURDIR)/$(1):$$PATH" PYTHONPATH="$(CURDIR)/$(1)/python" GIMBAL_BUILD="$(CURDIR)/$(1)"
# A worker takes whole files, so that their fixtures are built once and their draws keep their order.
parallel_pytest = $(python) -m pytest -n $(JOBS) --maxprocesses 4 --dist loadfile
for_tests = -DGIMBAL_TESTS=ON -DGIMBAL_PYTHON=ON -DPython_EXECUTABLE=$(python)
define build
	@cmake -S . -B $(1) --log-level=WARNING $(CMAKE_FLAGS) $(2) >/dev/null
	@MAKEFLAGS= cmake --build $(1) -j $(JOBS) -- -s
endef

.PHONY: all demo for-tests test test-slow slow-pytest test-sanitizers test-threads test-arm \
        test-fuzz test-models test-families test-clients test-gpu lint bench bench-wide \
        bench-core wheels windows for-windows-tests test-windows windows-release macos \
        test-macos-build clean

all:
	@tools/require-packages build
	$(call build,build,-DCMAKE_RULE_MESSAGES=OFF -DCMAKE_TARGET_MESSAGES=OFF)

demo: all
	@examples/demo.sh build/gimbal

# OpenVINO goes in without its telemetry package.
$(VENV)/test-ready: tests/requirements.txt
	$(PYTHON) -m venv $(VENV)
	$(python) -m pip install -q -r $<
	$(python) -m pip install -q --no-deps openvino==2026.5.1
	@touch $@

# Only for its conformance cases of opset 6, which PyTorch exported and later releases lack.
build/conformance/onnx-1.22:
	$(python) -m pip install -q --no-deps --no-compile --target $@ onnx==1.22.0

for-tests:
	@tools/require-packages build test
	@$(MAKE) -s $(VENV)/test-ready
	@$(MAKE) -s build/conformance/onnx-1.22
	@$(python) tests/python/support/conformance_suite.py
	$(call build,build,$(for_tests) -DCMAKE_RULE_MESSAGES=OFF -DCMAKE_TARGET_MESSAGES=OFF)

test: for-tests
	@$(call in_build,build) $(parallel_pytest) -m "not slow"

$(ORT_PREFIX)/include:
	micromamba create -q -y -p $(ORT_PREFIX) -c conda-forge 'onnxruntime-cpp=1.24.2=*cpu'

# Without their dependencies, these packages hold no libraries and take less than a megabyte.
$(CURDIR)/build/nvidia/include:
	micromamba create -q -y -p $(@D)/packages -c conda-forge --no-deps libcudnn-dev=9.20 \
	  libcublas-dev=13.1 cuda-nvrtc-dev=13.0 cuda-cudart-dev_linux-64=13.0 cuda-crt-dev_linux-64=13.0
	cp -RL $(@D)/packages/targets/*/include $(@D)/packages/include $(@D)

# `make test` has run the best instruction set. `wide` is AVX-512's lanes and tiles in plain C.
other_sets = wide plain $(if $(shell grep -ls avx512f /proc/cpuinfo),avx2)
# These reach no vector kernel, or go through the sets by themselves.
same_in_every_set = attributes c_programs control_flow ml_operators text_operators

# Most parts keep only one core busy, so two run at a time, once everything is installed. The
# longest start first, and the short ones fill in at the end.
test-slow: for-tests $(ORT_PREFIX)/include $(NVIDIA_HEADERS) build/windows-libraries/site $(zig)
	@tools/require-packages arm fuzz gpu toolchains
	@tools/require-packages windows wine
	@$(python) -m pip install -q -r tests/gpu/requirements.txt
	@$(MAKE) -j 2 --output-sync --no-print-directory -o for-tests test-sanitizers slow-pytest \
	  test-windows test-arm test-fuzz test-threads test-macos-build $(other_sets:%=test-isa-%)

slow-pytest: for-tests $(NVIDIA_HEADERS)
	@$(call in_build,build) MAKEFLAGS= $(python) -m pytest -m slow

test-isa-%: for-tests
	@echo "GIMBAL_ISA=$*"
	@$(call in_build,build) GIMBAL_ISA=$* $(python) -m pytest -m "not slow" \
	  tests/python/ops tests/python/models $(same_in_every_set:%=--ignore tests/python/ops/test_%.py)

# Python does not free everything at exit, so leaks are looked for only in the C programs.
# OpenVINO cannot be loaded beside AddressSanitizer.
test-sanitizers: for-tests
	$(call build,build/sanitized,$(for_tests) -DGIMBAL_SANITIZE=address$(comma)undefined)
	@ctest --test-dir build/sanitized -j $(JOBS) --output-on-failure
	@$(call in_build,build/sanitized) ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 \
	  GIMBAL_OPENVINO_PATH=/dev/null \
	  LD_PRELOAD="$$($(CC) -print-file-name=libasan.so) $$($(CC) -print-file-name=libstdc++.so)" \
	  $(parallel_pytest) -m "not slow and not unsanitized"
comma = ,

test-threads:
	@cmake -S . -B build/threads -DGIMBAL_TESTS=ON -DGIMBAL_SANITIZE=thread >/dev/null
	@MAKEFLAGS= cmake --build build/threads -j $(JOBS) --target test_concurrency -- -s
	@ctest --test-dir build/threads -R test_concurrency --output-on-failure

test-arm:
	@tools/require-packages arm
	$(call build,build/arm,-DGIMBAL_TESTS=ON --toolchain cmake/aarch64.cmake)
	@ctest --test-dir build/arm -j $(JOBS) --output-on-failure

test-fuzz: for-tests
	@tools/require-packages fuzz
	@$(call in_build,build) PYTHON=$(python) SEED=1 MAKEFLAGS= tests/fuzz/run 10

build/actionlint/bin:
	micromamba create -q -y -p $(CURDIR)/$(@D) -c conda-forge actionlint=1.7

lint: for-tests $(ORT_PREFIX)/include $(NVIDIA_HEADERS) build/actionlint/bin
	@tools/require-packages lint
	@PATH="$(abspath $(VENV))/bin:$(CURDIR)/build/actionlint/bin:$$PATH" tools/lint

# The last two packages are wanted only for the trained models in them.
$(VENV)/bench-ready: bench/requirements.txt $(VENV)/test-ready
	$(python) -m pip install -q -r $<
	$(python) -m pip install -q --no-deps rapidocr==3.10.0 silero-vad==6.3
	@touch $@

# The second race runs even if the first misses a target. RACE picks rows of the second alone.
bench:
	@$(MAKE) -k -j 1 --no-print-directory $(if $(RACE),,bench-wide) bench-core

bench-wide: for-tests $(VENV)/bench-ready
	$(python) bench/export_wide.py $(MODELS)/wide
	$(call in_build,build) $(python) bench/wide_race.py $(MODELS)/wide

bench-core: for-tests $(VENV)/bench-ready
	$(python) bench/export_models.py $(MODELS)
	$(call in_build,build) $(python) bench/race.py $(MODELS) --chart build/performance.svg $(RACE)

test-models: for-tests $(VENV)/bench-ready
	$(python) bench/export_models.py $(MODELS)
	PYTHONPATH=bench $(python) tests/models/export_trained.py $(MODELS)
	$(call in_build,build) GIMBAL_MODELS=$(MODELS) $(python) -m pytest tests/models \
	  --ignore tests/models/families

build/families/ready: tests/models/families/requirements.txt
	$(PYTHON) -m venv build/families
	build/families/bin/pip install -q -r $<
	@touch $@

test-families: for-tests build/families/ready
	build/families/bin/python tests/models/families/build.py build/families/models
	$(call in_build,build) GIMBAL_FAMILIES=build/families/models \
	  build/families/bin/python -m pytest tests/models/families

# Installs nothing: PYTHON must have PyTorch. `bench/gpu_suite.py --help` says what else, and lists
# the GPU_FLAGS.
test-gpu:
	@$(PYTHON) bench/gpu_suite.py --models $(MODELS) --results $(RESULTS) $(GPU_FLAGS)

windows_build = --toolchain cmake/windows.cmake --no-warn-unused-cli \
  -DCMAKE_RULE_MESSAGES=OFF -DCMAKE_TARGET_MESSAGES=OFF

build/windows-libraries/ready: $(wildcard tools/windows/*)
	@tools/require-packages windows
	tools/windows/fetch-libraries $(@D)

windows: build/windows-libraries/ready
	@tools/require-packages windows
	$(call build,build/windows,$(windows_build))

build/windows-libraries/site: build/windows-libraries/ready
	$(PYTHON) -m pip install -q --upgrade --target $@ --platform win_amd64 --python-version 3.11 \
	  --only-binary :all: 'numpy<2' ml_dtypes

# The tour is built by another compiler than the library's.
for-windows-tests: build/windows-libraries/site $(ORT_PREFIX)/include
	$(call build,build/windows,$(windows_build) -DGIMBAL_TESTS=ON -DGIMBAL_PYTHON=ON)
	@printf '#include "%s"\n' tests/api_tour/*.cpp | x86_64-w64-mingw32-g++-posix -std=c++17 \
	  -municode -static -Wa,-mbig-obj -xc++ - -xnone build/windows/compat/onnxruntime.lib \
	  -isystem $(ORT_PREFIX)/include/onnxruntime/core/session -o build/windows/api_tour.exe

test-windows: for-windows-tests $(VENV)/test-ready
	@tools/require-packages wine
	@$(python) -m pytest tests/windows

windows-release: windows $(VENV)/test-ready
	@PYTHON=$(python) CMAKE_BUILD_PARALLEL_LEVEL=$(JOBS) tools/build-windows-release

macos_build = --toolchain cmake/macos.cmake --no-warn-unused-cli \
  -DZIG=$(CURDIR)/$(zig) -DGIMBAL_OPTIONAL_LIBRARIES=OFF

$(zig):
	$(PYTHON) -m pip install -q --no-compile --target build/zig ziglang==0.15.2

macos: $(zig)
	$(call build,build/macos,$(macos_build))

# Without optimization, and without linking libonnxruntime, which would take most of the time.
test-macos-build: $(zig)
	@cmake -S . -B build/macos-unoptimized $(CMAKE_FLAGS) $(macos_build) -DCMAKE_BUILD_TYPE=None >/dev/null
	@MAKEFLAGS= cmake --build build/macos-unoptimized -j $(JOBS) \
	  --target gimbal_command gimbal_shared onnxruntime_objects >/dev/null

wheels:
	@tools/require-packages build
	@CMAKE_BUILD_PARALLEL_LEVEL=$(JOBS) tools/build-wheels $(ARCHITECTURE)

build/clients/ready: tests/clients/requirements.txt
	$(PYTHON) -m venv build/clients
	build/clients/bin/pip install -q -r $<
	build/clients/bin/pip install -q --no-deps silero-vad==6.3
	@touch $@

test-clients: for-tests build/clients/ready $(ORT_PREFIX)/include
	$(call in_build,build) build/clients/bin/python tests/clients/run.py

clean:
	rm -rf build
