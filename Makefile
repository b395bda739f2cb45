export GOTOOLCHAIN := go1.27.3

SHELL := bash
.SHELLFLAGS := -eu -o pipefail -c
.DEFAULT_GOAL := help
.DELETE_ON_ERROR:
MAKEFLAGS += --no-builtin-rules

DEFAULT_MODEL := HuggingFaceTB/SmolLM2-135M-Instruct
RANKER := cross-encoder/ms-marco-MiniLM-L6-v2
# A flag overrides its variable, so the user's own submission has to be named here.
RANKED := $(or $(PENSTOCK_SUBMISSION),examples/best-of-n/relevance.yaml)
MODEL ?= $(DEFAULT_MODEL)
ARGS ?=
VERSION = $(shell git describe --tags --always --dirty 2>/dev/null || echo devel)
PREFIX ?= /usr/local
DESTDIR ?=
PYTHON ?= python3
FUZZTIME ?= 10s
PENSTOCK_TEST_DATA ?= $(wildcard ../shared/data)

# Tools are installed on demand. A stamp is named after its version, so a new pin reinstalls.
# The linter is compiled, because it must be built with a Go as new as the one that it checks.
VENV := .tools/venv
PYTHON_TOOLS := $(VENV)/installed
GO_TOOL := .tools/installed
LINTER := $(GO_TOOL)/github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0
PROTO_TOOLS := $(PYTHON_TOOLS) \
	$(GO_TOOL)/google.golang.org/protobuf/cmd/protoc-gen-go@v1.36.12 \
	$(GO_TOOL)/google.golang.org/grpc/cmd/protoc-gen-go-grpc@v1.6.2 \
	$(GO_TOOL)/github.com/grpc-ecosystem/grpc-gateway/v2/protoc-gen-grpc-gateway@v2.34.0
GENERATE := PATH="$$PWD/.tools/bin:$$PWD/$(VENV)/bin:$$PATH" sh proto/generate.sh

# $(call need,PROGRAM,ADVICE) is a command that fails if the program is missing.
need = command -v $(1) >/dev/null || { echo "$(1) is missing. $(2)" >&2; exit 1; }
GET_MICROMAMBA := https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html
conda-install = rm -rf $(1); micromamba create --quiet --yes --prefix "$$PWD/$(1)" --override-channels --channel conda-forge $(2)
# APT_INSTALL=1 lets root install what is missing.
MAY_APT_INSTALL = test "$(APT_INSTALL)" = 1 && test "$$(id -u)" = 0 && command -v apt-get >/dev/null
apt-install = { apt-get update -qq; DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends $(1); }

include kernels/cpu/cpu.mk
include kernels/cuda/cuda.mk
include internal/weights/store/store.mk
include internal/fleet/deploy/deploy.mk
include server/clients/clients.mk
include server/load.mk
include server/playground.mk
include bench/bench.mk
include deploy/deploy.mk
include deploy/monitoring.mk

CUDA ?= $(if $(and $(CUDA_PLATFORM),$(NVIDIA_DRIVER)),1,0)
ifeq ($(filter 0 1,$(CUDA)),)
$(error CUDA must be 1 to build with CUDA or 0 to build without, not "$(CUDA)")
endif
WITH_CUDA := $(filter 1,$(CUDA))
BUILD = go build -trimpath -ldflags "-X main.version=$(VERSION)"

# Tagged code is found by comparing what go list sees with and without the tags.
# $(call only-with,TAGS,OTHER TAGS,KINDS OF FILE) lists the files that the first tags build and the others don't.
TESTS := TestGoFiles XTestGoFiles
SOURCES := GoFiles CgoFiles $(TESTS)
files = $(shell GOTOOLCHAIN=$(GOTOOLCHAIN) go list -e -find -tags '$(1)' \
	-f '{{$$dir := slice .ImportPath (len .Module.Path)}}$(foreach kind,$(2),{{range .$(kind)}}.{{$$dir}}/{{.}} {{end}})' ./...)
only-with = $(or $(filter-out $(call files,$(2),$(3)),$(call files,$(1),$(3))),$(error go list finds no files that need the tags $(1)))
packages = $(sort $(patsubst %/,%,$(dir $(1))))
their-tests = -run '^($(shell grep -hoE '^func (Test|Fuzz|Example)\w*' $(1) | cut -c 6- | sort -u | paste -sd '|' -))$$' $(call packages,$(1))
packages-mentioning = $(call packages,$(shell grep -rl --include '*_test.go' '$(1)' ./*/))
CUDA_AND_SIM := cuda,sim
EVERY_TAG := cuda,sim,slow
SKIP_CUDA := @echo "Skipping the CUDA code: its toolchain needs Linux on x86-64 or arm64."

.PHONY: help run build build-server build-sim quick test test-cpu test-cuda slow integration integration-models integration-data fuzz \
	lint lint-go lint-cuda lint-python lint-proto needs-lint needs-test needs-integration needs-toolchain \
	generate install dist gpu-bundle clean

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "make %-19s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

# $(call download,MODEL) is a command that succeeds once the model is in the cache.
download = { HF_HUB_OFFLINE=1 bin/penstock download $(1) 2>/dev/null || bin/penstock download $(1); } >/dev/null

run: build-server ## Serve a small chat model's best replies at 8 bits, or MODEL=name-or-folder as stored (ARGS=flags)
ifeq ($(MODEL),$(DEFAULT_MODEL))
	@$(call download,$(MODEL)) || { \
		echo "The default model, $(MODEL), is not available. Serve another one, or a folder:"; \
		echo "  make run MODEL=openai-community/gpt2"; \
		echo "  make run MODEL=/path/to/model"; \
		exit 1; } >&2
	@ranking="--submission $(RANKED)"; $(call download,$(RANKER)) || { \
		ranking=; echo "The classifier $(RANKER) is not available, so replies are not ranked." >&2; }; \
	set -x; exec bin/penstock serve $(MODEL) --quantize int8 $$ranking $(ARGS)
else
	exec bin/penstock serve "$(MODEL)" $(ARGS)
endif

BUILD_FOR_HOST = $(if $(WITH_CUDA),$(CUDA_ENV) $(BUILD) -tags cuda,$(BUILD))

build: build-server ## Build bin/penstock and bin/penstockctl, with CUDA where there is an NVIDIA driver (CUDA=1 or CUDA=0 decides)
	$(BUILD_FOR_HOST) -o bin/penstockctl ./cmd/penstockctl

build-server: $(if $(WITH_CUDA),kernels) ## Build only bin/penstock
	$(BUILD_FOR_HOST) -o bin/penstock ./cmd/penstock

build-sim: kernels ## Build bin/penstock-sim, whose cuda:0 and cuda:1 are simulated
	$(CUDA_ENV) $(BUILD) -tags cuda,sim -o bin/penstock-sim ./cmd/penstock

quick: ## Run most of the tests in under two minutes; needs only Go and a C compiler
	go test -short ./...

test: test-cpu test-cuda ## Run all tests that need no other program or model; installs the CUDA toolchain

# The race detector would slow the kernels' arithmetic and the simulator many times over.
test-cpu:
	go test -race -timeout 30m $$(go list ./... | grep -vE '/kernels(/|$$)')
	go test -timeout 30m ./kernels/...

# Some of these tests build programs, whose sources the test cache knows nothing of: hence -count=1.
# The simulated tests of the backend and the engine build none, and take minutes, so they may be cached.
SIMULATED = $(call only-with,$(CUDA_AND_SIM),,$(TESTS))
CACHEABLE = ./internal/% $(wildcard ./kernels/cuda/*_test.go)
test-cuda: $(if $(CUDA_PLATFORM),kernels)
ifdef CUDA_PLATFORM
	$(CUDA_ENV) go test -tags cuda -count=1 $(call their-tests,$(call only-with,cuda,$(CUDA_AND_SIM),$(TESTS)))
	@echo "go test -tags cuda,sim (the tests that need those tags)"
	@$(CUDA_ENV) go test -tags cuda,sim -timeout 30m $(call their-tests,$(filter $(CACHEABLE),$(SIMULATED)))
	@$(CUDA_ENV) go test -tags cuda,sim -count=1 -timeout 30m $(call their-tests,$(filter-out $(CACHEABLE),$(SIMULATED)))
else
	$(SKIP_CUDA)
endif

slow: build-sim ## Run the tests that are too long for CI; installs PyTorch
	$(CUDA_ENV) go test -tags $(EVERY_TAG) -count=1 -timeout 3h -v $(call their-tests,$(call only-with,$(EVERY_TAG),$(CUDA_AND_SIM),$(TESTS)))

integration: integration-models integration-data ## Run the tests that need real models, servers, clients or an emulator

integration-models: ## Compare SmolLM2, GPT-2 and two encoders with transformers (downloads 1.2 GB), and with PENSTOCK_TEST_DATA eight tokenizers (25 MB)
	PENSTOCK_TEST_MODELS=1 PENSTOCK_TEST_DATA="$(abspath $(PENSTOCK_TEST_DATA))" \
		go test -timeout 30m -run '^TestRealModel' $(call packages-mentioning,^func TestRealModel)

integration-data: ## Test full-size tokenizers and templates (PENSTOCK_TEST_DATA=folder of tokenizers/ and templates/)
ifeq ($(PENSTOCK_TEST_DATA),)
	@echo "Skipping the full-size tokenizers and templates: PENSTOCK_TEST_DATA names no folder."
else
	PENSTOCK_TEST_DATA="$(abspath $(PENSTOCK_TEST_DATA))" go test -timeout 30m $(call packages-mentioning,PENSTOCK_TEST_DATA)
endif

# needs-STAGE installs nothing, and fails if the machine lacks something that the stage needs.
needs-lint needs-test needs-integration: needs-toolchain
needs-toolchain:
	@$(call need,go,Install Go 1.21 or later: https://go.dev/dl)
	@$(call need,$(firstword $(CC)),Install a C compiler.)
	@$(PYTHON) -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null || { \
		echo "$(PYTHON) is missing, older than 3.11, or has no venv module (Debian's python3-venv)." >&2; exit 1; }
	@test -d "$(or $(PENSTOCK_TEST_DATA),.)" || { echo "PENSTOCK_TEST_DATA is not a folder: $(PENSTOCK_TEST_DATA)" >&2; exit 1; }

fuzz: ## Run each fuzz target briefly (FUZZTIME=10s)
	@for file in $$(grep -rl --include '*_test.go' '^func Fuzz' ./*/); do \
		for target in $$(sed -n 's/^func \(Fuzz[A-Za-z0-9_]*\)(.*/\1/p' $$file); do \
			echo "$$target in $$(dirname $$file)"; \
			go test -run '^$$' -fuzz "^$$target\$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 100x $$(dirname $$file); \
		done; \
	done

lint: lint-go lint-cuda lint-python lint-proto ## Check the Go, the Python and the generated code

vet-and-lint = go vet -tags '$(1)' $(2); .tools/bin/golangci-lint run --allow-serial-runners --build-tags '$(1)' $(2)

lint-go: $(LINTER)
	"$$(go env GOROOT)/bin/gofmt" -d ./*/
	go mod tidy -diff
	$(call vet-and-lint,,./...)

# Only the packages that the tags change are checked again.
lint-cuda: $(if $(CUDA_PLATFORM),$(LINTER) kernels)
ifdef CUDA_PLATFORM
	export $(CUDA_ENV); $(call vet-and-lint,cuda,$(call packages,$(call only-with,cuda,,$(SOURCES))))
	export $(CUDA_ENV); $(call vet-and-lint,$(EVERY_TAG),$(call packages,$(call only-with,$(EVERY_TAG),,$(SOURCES))))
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
	rm -rf "dist/$$name"; mkdir -p "dist/$$name/deploy"; \
	cp deploy/grafana.json deploy/alerts.yaml "dist/$$name/deploy"; \
	cp -R bin/penstock bin/penstockctl README.md CHANGELOG.md CONTRIBUTING.md LICENSE docs examples "dist/$$name"; \
	tar -C dist -czf "dist/$$name.tar.gz" "$$name"; \
	rm -r "dist/$$name"; \
	echo "dist/$$name.tar.gz"

gpu-bundle: kernels ## Pack the checks and benchmarks for a GPU host into dist/ (see docs/gpu.md)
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
