export GOTOOLCHAIN := go1.27.3

SHELL := bash
.SHELLFLAGS := -eu -o pipefail -c
.DEFAULT_GOAL := help
MAKEFLAGS += --no-builtin-rules

DEFAULT_MODEL := HuggingFaceTB/SmolLM2-135M-Instruct
MODEL ?= $(DEFAULT_MODEL)
ARGS ?=
VERSION = $(shell git describe --tags --always --dirty 2>/dev/null || echo devel)
PREFIX ?= /usr/local
DESTDIR ?=
PYTHON ?= python3
FUZZTIME ?= 10s
PENSTOCK_TEST_DATA ?= $(wildcard ../shared/data)
SHAPES ?= smollm2-135m llama-3.2-1b
REPEATS ?= 3
THREADS ?= 0
LLAMA_CPP ?=

# Tools are installed on demand. A stamp is named after its version, so a new pin reinstalls.
VENV := .tools/venv
PYTHON_TOOLS := $(VENV)/installed
GO_TOOL := .tools/installed
LINTER := $(GO_TOOL)/github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0
PROTO_TOOLS := $(PYTHON_TOOLS) \
	$(GO_TOOL)/google.golang.org/protobuf/cmd/protoc-gen-go@v1.36.12 \
	$(GO_TOOL)/google.golang.org/grpc/cmd/protoc-gen-go-grpc@v1.6.2 \
	$(GO_TOOL)/github.com/grpc-ecosystem/grpc-gateway/v2/protoc-gen-grpc-gateway@v2.34.0
GENERATE := PATH="$$PWD/.tools/bin:$$PWD/$(VENV)/bin:$$PATH" sh proto/generate.sh

include kernels/cuda/cuda.mk

.PHONY: help run build test integration fuzz lint lint-go lint-python lint-proto generate install dist bench clean

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z]+:.*## / { printf "make %-12s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

run: build ## Serve a small chat model at 8 bits (MODEL=name-or-folder, ARGS=flags)
ifeq ($(MODEL),$(DEFAULT_MODEL))
	@bin/penstock download $(MODEL) >/dev/null || { \
		echo "The default model, $(MODEL), is not available. Serve another one, or a folder:"; \
		echo "  make run MODEL=openai-community/gpt2"; \
		echo "  make run MODEL=/path/to/model"; \
		exit 1; } >&2
endif
	exec bin/penstock serve "$(MODEL)" --quantize int8 $(ARGS)

build: ## Build bin/penstock
	go build -trimpath -ldflags "-X main.version=$(VERSION)" -o bin/penstock ./cmd/penstock

# The race detector would slow the kernels' arithmetic many times over.
test: ## Run the tests; needs Go, a C compiler and the network
	go test -race -timeout 30m $$(go list ./... | grep -vE '/kernels(/|$$)')
	go test -timeout 30m ./kernels/...

integration: ## Run the tests that read the tokenizers and templates in PENSTOCK_TEST_DATA
	@test -d "$(PENSTOCK_TEST_DATA)" || { \
		echo "The test data is not at \"$(or $(PENSTOCK_TEST_DATA),../shared/data)\". Name the folder that holds tokenizers/ and templates/:"; \
		echo "  make integration PENSTOCK_TEST_DATA=/path/to/data"; \
		exit 1; } >&2
	PENSTOCK_TEST_DATA="$$(cd "$(PENSTOCK_TEST_DATA)" && pwd)" go test -timeout 30m \
		$$(grep -rl --include '*_test.go' PENSTOCK_TEST_DATA ./*/ | xargs -n 1 dirname | sort -u)

fuzz: ## Run each fuzz target briefly (FUZZTIME=10s)
	@for file in $$(grep -rl --include '*_test.go' '^func Fuzz' ./*/); do \
		for target in $$(sed -n 's/^func \(Fuzz[A-Za-z0-9_]*\)(.*/\1/p' $$file); do \
			echo "$$target in $$(dirname $$file)"; \
			go test -run '^$$' -fuzz "^$$target\$$" -fuzztime $(FUZZTIME) $$(dirname $$file); \
		done; \
	done

lint: lint-go lint-python lint-proto ## Check the Go, the Python and the generated code

lint-go: $(LINTER)
	"$$(go env GOROOT)/bin/gofmt" -d ./*/
	go mod tidy -diff
	go vet ./...
	.tools/bin/golangci-lint run --allow-serial-runners ./...

lint-python: $(PYTHON_TOOLS)
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --diff
	$(VENV)/bin/mypy

lint-proto: $(PROTO_TOOLS)
	@fresh=$$(mktemp -d); trap 'rm -rf "$$fresh"' EXIT; \
	$(GENERATE) "$$fresh"; \
	diff -ru -x '*.proto' -x '*.yaml' -x '*.sh' proto "$$fresh" || { \
		echo "The generated code is out of date: run make generate." >&2; exit 1; }

generate: $(PROTO_TOOLS) ## Regenerate the Go code for the .proto files
	$(GENERATE) proto

install: build ## Install penstock into PREFIX/bin (PREFIX=/usr/local, DESTDIR=)
	install -d "$(DESTDIR)$(PREFIX)/bin"
	install -m 755 bin/penstock "$(DESTDIR)$(PREFIX)/bin/penstock"

dist: build ## Make a release archive in dist/
	@name=penstock-$(VERSION)-$$(go env GOOS)-$$(go env GOARCH); \
	rm -rf dist; mkdir -p "dist/$$name"; \
	cp -R bin/penstock README.md LICENSE docs "dist/$$name"; \
	tar -C dist -czf "dist/$$name.tar.gz" "$$name"; \
	rm -r "dist/$$name"; \
	echo "dist/$$name.tar.gz"

bench: build $(if $(LLAMA_CPP),$(SHAPES:%=.tools/gguf/%.gguf)) ## Time chat7 (LLAMA_CPP=folder, SHAPES=, REPEATS=3, THREADS=)
	go run ./bench/compare --repeats $(REPEATS) --threads $(THREADS) --llama-cpp "$(LLAMA_CPP)" \
		--real-model $(DEFAULT_MODEL) $(SHAPES:%=bench/shapes/%)

clean: ## Remove what was built and the installed tools; downloaded models stay
	rm -rf bin dist .tools

$(GO_TOOL)/%:
	GOBIN="$$PWD/.tools/bin" go install $*
	@mkdir -p $(@D); rm -f $(firstword $(subst @, ,$@))@*; touch $@

$(PYTHON_TOOLS): requirements-tools.txt
	$(PYTHON) -m venv --clear $(VENV)
	$(VENV)/bin/pip install --quiet --requirement $<
	@touch $@

.tools/gguf/%.gguf: bench/shapes/%/config.json bench/random_gguf.py | $(PYTHON_TOOLS)
	@mkdir -p $(@D)
	$(VENV)/bin/python bench/random_gguf.py $< $@.tmp
	@mv $@.tmp $@
