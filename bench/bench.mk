# `make bench`, and the random weights that it gives the peers. The top Makefile includes this.

SHAPES ?= smollm2-135m llama-3.2-1b
SECTIONS ?= chat7 decode ranked-turns scoring operations load:$(firstword $(SHAPES)) samples experts start-up
REPEATS ?= 3
THREADS ?= 0
CHART ?=
LLAMA_CPP ?=
IK_LLAMA_CPP ?=
OPENVINO ?=
ONNXRUNTIME ?=
BASELINE ?=

PEER_MODELS := $(SHAPES:%=%.int8) $(SHAPES:%=%.int4)
# ranked-turns needs the default model's shape, whatever SHAPES says.
GGUF_FILES := $(if $(LLAMA_CPP)$(IK_LLAMA_CPP),$(PEER_MODELS:%=.tools/gguf/%.gguf) .tools/gguf/smollm2-135m.int8.gguf)
OPENVINO_MODELS := $(if $(OPENVINO),$(PEER_MODELS:%=.tools/openvino/%))
ONNX_MODELS := $(if $(ONNXRUNTIME),.tools/onnx/minilm-l6)

export OPENVINO_TELEMETRY_OPTOUT := 1
export ORT_DISABLE_TELEMETRY := 1

.PHONY: bench
bench: build-server $(GGUF_FILES) $(OPENVINO_MODELS) $(ONNX_MODELS) ## Time the CPU against its floor and peers (SECTIONS=, LLAMA_CPP=folder, IK_LLAMA_CPP=folder, OPENVINO=python, ONNXRUNTIME=python; see CONTRIBUTING.md)
	go run ./bench/compare --sections "$(SECTIONS)" --repeats $(REPEATS) --threads $(THREADS) --chart "$(CHART)" \
		--llama-cpp "$(LLAMA_CPP)" --ik-llama-cpp "$(IK_LLAMA_CPP)" --openvino "$(OPENVINO)" --onnxruntime "$(ONNXRUNTIME)" \
		--baseline "$(BASELINE)" --real-model $(DEFAULT_MODEL) $(ARGS) $(SHAPES:%=bench/shapes/%)

define write-gguf
@mkdir -p $(@D)
$(VENV)/bin/python bench/random_gguf.py $< $(1) $@.tmp
@mv $@.tmp $@
endef

.tools/gguf/%.int8.gguf: bench/shapes/%/config.json bench/random_gguf.py | $(PYTHON_TOOLS)
	$(call write-gguf,int8)

.tools/gguf/%.int4.gguf: bench/shapes/%/config.json bench/random_gguf.py | $(PYTHON_TOOLS)
	$(call write-gguf,int4)

define write-openvino
@rm -rf $@ $@.tmp
$(OPENVINO) bench/random_openvino.py $< $(1) $@.tmp
@mv $@.tmp $@
endef

.tools/openvino/%.int8: bench/shapes/%/config.json bench/random_openvino.py
	$(call write-openvino,int8)

.tools/openvino/%.int4: bench/shapes/%/config.json bench/random_openvino.py
	$(call write-openvino,int4)

.tools/onnx/%: bench/shapes/%/config.json bench/random_onnx.py
	@rm -rf $@ $@.tmp
	$(ONNXRUNTIME) bench/random_onnx.py $< $@.tmp
	@mv $@.tmp $@
