# The CUDA toolchain and the compiled kernels. The top Makefile includes this.

CUDA_TOOLS := .tools/cuda/installed
COMPILE_CUDA := $(PYTHON) kernels/cuda/compile.py --toolchain .tools/cuda
KERNELS := $(patsubst kernels/cuda/device/%.cu,kernels/cuda/compiled/%.fatbin,$(wildcard kernels/cuda/device/*.cu))

# gorgonia.org/cu includes cuda.h, and only the environment can tell it where that is.
CUDA_ENV := CGO_CFLAGS="-O2 -g -I$(CURDIR)/.tools/cuda/nvidia/cuda_runtime/include"

.PHONY: kernels
kernels: $(KERNELS) $(CUDA_TOOLS)

$(CUDA_TOOLS): requirements-cuda.txt
	rm -rf $(@D)
	$(PYTHON) -m venv $(@D)/installer
	$(@D)/installer/bin/pip install --quiet --disable-pip-version-check --no-deps --no-compile --target $(@D) --requirement $<
	@touch $@

kernels/cuda/compiled/%.fatbin: kernels/cuda/device/%.cu $(wildcard kernels/cuda/device/*.cuh kernels/cuda/device/*.h) kernels/cuda/compile.py $(CUDA_TOOLS)
	$(COMPILE_CUDA) $< $@
