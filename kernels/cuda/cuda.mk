# The CUDA toolchain and the compiled kernels. The top Makefile includes this.

CUDA_TOOLS := .tools/cuda/installed
COMPILE_CUDA := $(PYTHON) kernels/cuda/compile.py --toolchain .tools/cuda
KERNELS := $(patsubst kernels/cuda/device/%.cu,kernels/cuda/compiled/%.fatbin,$(wildcard kernels/cuda/device/*.cu))

# gorgonia.org/cu includes cuda.h, and only the environment can tell it where that is.
CUDA_ENV := CGO_CFLAGS="-O2 -g -I$(CURDIR)/.tools/cuda/nvidia/cuda_runtime/include"

# The first is empty where NVIDIA publishes no toolchain, and the second where no driver is installed.
CUDA_PLATFORM := $(filter Linux-x86_64 Linux-aarch64,$(shell uname -s)-$(shell uname -m))
NVIDIA_DRIVER := $(wildcard /dev/nvidiactl /proc/driver/nvidia/version /usr/lib/wsl/lib/libcuda.so.1)

.PHONY: kernels fatbins
kernels: ## Compile the CUDA kernels, after installing the toolchain into .tools/cuda
ifdef CUDA_PLATFORM
	@$(MAKE) --no-print-directory $(if $(filter -j%,$(MAKEFLAGS)),,-j$$(nproc)) fatbins
else
	@echo "The CUDA toolchain needs Linux on x86-64 or arm64. Build there, or for the CPU with CUDA=0." >&2; exit 1
endif

fatbins: $(KERNELS)
	@:

$(CUDA_TOOLS): requirements-cuda.txt
	rm -rf $(@D)
	$(PYTHON) -m venv $(@D)/installer
	$(@D)/installer/bin/pip install --quiet --disable-pip-version-check --no-deps --no-compile --target $(@D) --requirement $<
	@touch $@

kernels/cuda/compiled/%.fatbin: kernels/cuda/device/%.cu $(wildcard kernels/cuda/device/*.cuh) kernels/cuda/compile.py $(CUDA_TOOLS)
	$(COMPILE_CUDA) $< $@

kernels/cuda/compiled/linear_fp8.fatbin: COMPILE_CUDA += --architecture 89
