export GOTOOLCHAIN := go1.27.3

SHELL := bash
.SHELLFLAGS := -eu -o pipefail -c
.DEFAULT_GOAL := help
.DELETE_ON_ERROR:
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

include kernels/cpu/cpu.mk
include kernels/cuda/cuda.mk
include internal/weights/store/store.mk
include internal/fleet/deploy/deploy.mk
include server/clients/clients.mk
include server/load/load.mk
include bench/bench.mk
include deploy/deploy.mk

CUDA ?= $(if $(and $(CUDA_PLATFORM),$(NVIDIA_DRIVER)),1,0)
ifeq ($(filter 0 1,$(CUDA)),)
$(error CUDA must be 1 to build with CUDA or 0 to build without, not "$(CUDA)")
endif
WITH_CUDA := $(filter 1,$(CUDA))
BUILD = go build -trimpath -ldflags "-X main.version=$(VERSION)"

# Code behind a build tag is found by its constraint, so that a new package needs no line here.
# $(call tagged,CONSTRAINT,FILE PATTERN) lists files; the others take such a list.
tagged = $(shell grep -rlE --include '$(2)' '^//go:build ($(1))$$' ./*/)
packages = $(sort $(patsubst %/,%,$(dir $(1))))
test-names = $(or $(shell grep -hoE '^func Test\w+' $(1) | cut -c 6- | paste -sd '|' -),$(error no tests in "$(1)"))
only-their-tests = -run '^($(test-names))$$' $(call packages,$(1))
UNDER_CUDA := cuda( && !sim)?
UNDER_SIM := cuda|sim|cuda && sim
UNDER_SLOW := .*slow
SKIP_CUDA := @echo "Skipping the CUDA code: its toolchain needs Linux on x86-64 or arm64."

.PHONY: help run build build-server build-sim test test-cpu test-cuda slow integration fuzz lint lint-go lint-cuda lint-python lint-proto \
	generate install dist gpu-bundle clean

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "make %-12s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

run: build-server ## Serve a small chat model at 8 bits, or MODEL=name-or-folder as stored (ARGS=flags)
ifeq ($(MODEL),$(DEFAULT_MODEL))
	@HF_HUB_OFFLINE=1 bin/penstock download $(MODEL) >/dev/null 2>&1 || bin/penstock download $(MODEL) >/dev/null || { \
		echo "The default model, $(MODEL), is not available. Serve another one, or a folder:"; \
		echo "  make run MODEL=openai-community/gpt2"; \
		echo "  make run MODEL=/path/to/model"; \
		exit 1; } >&2
endif
	exec bin/penstock serve "$(MODEL)" $(if $(filter $(DEFAULT_MODEL),$(MODEL)),--quantize int8) $(ARGS)

BUILD_FOR_HOST = $(if $(WITH_CUDA),$(CUDA_ENV) $(BUILD) -tags cuda,$(BUILD))

build: build-server ## Build bin/penstock and bin/penstockctl, with CUDA where there is an NVIDIA driver (CUDA=1 or CUDA=0 decides)
	$(BUILD_FOR_HOST) -o bin/penstockctl ./cmd/penstockctl

build-server: $(if $(WITH_CUDA),kernels) ## Build only bin/penstock
	$(BUILD_FOR_HOST) -o bin/penstock ./cmd/penstock

build-sim: kernels ## Build bin/penstock-sim, whose cuda:0 and cuda:1 are simulated
	$(CUDA_ENV) $(BUILD) -tags cuda,sim -o bin/penstock-sim ./cmd/penstock

test: test-cpu test-cuda ## Run the tests; needs Go, a C compiler, Python and the network

# The race detector would slow the kernels' arithmetic and the simulator many times over.
test-cpu:
	go test -race -timeout 30m $$(go list ./... | grep -vE '/kernels(/|$$)')
	go test -timeout 30m ./kernels/...

# Some of these tests build programs, whose sources the test cache knows nothing of: hence -count=1.
test-cuda: $(if $(CUDA_PLATFORM),kernels)
ifdef CUDA_PLATFORM
	$(CUDA_ENV) go test -tags cuda -count=1 ./kernels/cuda/internal/driver
	@echo "go test -tags cuda,sim (the tests that need those tags)"
	@$(CUDA_ENV) go test -tags cuda,sim -count=1 -timeout 30m $(call only-their-tests,$(call tagged,$(UNDER_SIM),*_test.go))
else
	$(SKIP_CUDA)
endif

slow: build-sim ## Run the tests that are too long for CI; installs PyTorch
	$(CUDA_ENV) go test -tags cuda,sim,slow -count=1 -timeout 3h -v -run '^TestSlow' $(call packages,$(call tagged,$(UNDER_SLOW),*_test.go))

integration: integration-s3 ## Run the S3 tests, and those that read the tokenizers and templates in PENSTOCK_TEST_DATA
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
			go test -run '^$$' -fuzz "^$$target\$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 100x $$(dirname $$file); \
		done; \
	done

lint: lint-go lint-cuda lint-python lint-proto ## Check the Go, the Python and the generated code

EVERY_TAG := cuda,sim,slow
vet-and-lint = go vet -tags '$(1)' $(2); .tools/bin/golangci-lint run --allow-serial-runners --build-tags '$(1)' $(2)

lint-go: $(LINTER)
	"$$(go env GOROOT)/bin/gofmt" -d ./*/
	go mod tidy -diff
	$(call vet-and-lint,,./...)

# Only the packages that the tags change are checked again.
lint-cuda: $(if $(CUDA_PLATFORM),$(LINTER) kernels)
ifdef CUDA_PLATFORM
	export $(CUDA_ENV); $(call vet-and-lint,cuda,$(call packages,$(call tagged,$(UNDER_CUDA),*.go)))
	export $(CUDA_ENV); $(call vet-and-lint,$(EVERY_TAG),$(call packages,$(call tagged,$(UNDER_SIM)|$(UNDER_SLOW),*.go)))
else
	$(SKIP_CUDA)
endif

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

install: build ## Install penstock and penstockctl into PREFIX/bin (PREFIX=/usr/local, DESTDIR=)
	install -d "$(DESTDIR)$(PREFIX)/bin"
	install -m 755 bin/penstock bin/penstockctl "$(DESTDIR)$(PREFIX)/bin"

dist: build ## Make a release archive in dist/
	@name=penstock-$(VERSION)-$$(go env GOOS)-$$(go env GOARCH)$(if $(WITH_CUDA),-cuda); \
	rm -rf "dist/$$name"; mkdir -p "dist/$$name"; \
	cp -R bin/penstock bin/penstockctl README.md CHANGELOG.md LICENSE docs examples "dist/$$name"; \
	tar -C dist -czf "dist/$$name.tar.gz" "$$name"; \
	rm -r "dist/$$name"; \
	echo "dist/$$name.tar.gz"

gpu-bundle: kernels ## Pack the checks and benchmarks for a GPU host into dist/ (see docs/gpu-bundle.md)
	$(CUDA_ENV) bash bench/gpu/pack.sh "$(VERSION)" dist cuda -trimpath

clean: ## Remove what was built and the installed tools; downloaded models stay
	rm -rf bin dist .tools kernels/cuda/compiled

$(GO_TOOL)/%:
	GOBIN="$$PWD/.tools/bin" go install $*
	@mkdir -p $(@D); rm -f $(firstword $(subst @, ,$@))@*; touch $@

$(PYTHON_TOOLS): requirements-tools.txt
	$(PYTHON) -m venv --clear $(VENV)
	$(VENV)/bin/pip install --quiet --requirement $<
	@touch $@
