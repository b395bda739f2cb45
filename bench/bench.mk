# `make bench`, and the random weights that it gives the peers. The top Makefile includes this.

SHAPES ?= smollm2-135m llama-3.2-1b
SECTIONS ?= chat7 decode operations avx2 load:$(firstword $(SHAPES)) samples experts start-up
REPEATS ?= 3
THREADS ?= 0
CHART ?=
LLAMA_CPP ?=
LLAMA_CPP_AVX2 ?=
IK_LLAMA_CPP ?=

GGUF_FILES := $(if $(LLAMA_CPP)$(LLAMA_CPP_AVX2)$(IK_LLAMA_CPP),$(foreach format,int8 int4,$(SHAPES:%=.tools/gguf/%.$(format).gguf)))

.PHONY: bench
bench: build-server $(GGUF_FILES) ## Time the CPU against its floor and peers (SECTIONS=, LLAMA_CPP=folder, IK_LLAMA_CPP=folder; see CONTRIBUTING.md)
	go run ./bench/compare --sections "$(SECTIONS)" --repeats $(REPEATS) --threads $(THREADS) --chart "$(CHART)" \
		--llama-cpp "$(LLAMA_CPP)" --llama-cpp-avx2 "$(LLAMA_CPP_AVX2)" --ik-llama-cpp "$(IK_LLAMA_CPP)" \
		--real-model $(DEFAULT_MODEL) $(ARGS) $(SHAPES:%=bench/shapes/%)

define write-gguf
@mkdir -p $(@D)
$(VENV)/bin/python bench/random_gguf.py $< $(1) $@.tmp
@mv $@.tmp $@
endef

.tools/gguf/%.int8.gguf: bench/shapes/%/config.json bench/random_gguf.py | $(PYTHON_TOOLS)
	$(call write-gguf,int8)

.tools/gguf/%.int4.gguf: bench/shapes/%/config.json bench/random_gguf.py | $(PYTHON_TOOLS)
	$(call write-gguf,int4)
