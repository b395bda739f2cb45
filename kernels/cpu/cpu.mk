# The CPU kernels on processors that this machine is not: with stand-ins for instructions that no emulator
# has, and under Debian's qemu-user. `make test-cpu` runs every instruction set that it does have.
ifeq ($(shell uname -m),x86_64)
OTHER_GOARCH := arm64
OTHER_MACHINE := aarch64
# $(call emulate,PROCESSOR,THE SETS THAT IT HAS) tests the first of those sets.
EMULATE_NEWER = $(call emulate,neoverse-n1,NEON_dot_product NEON portable)
EMULATE_OLDER = $(call emulate,cortex-a53,NEON portable)
else
OTHER_GOARCH := amd64
OTHER_MACHINE := x86_64
EMULATE_NEWER = $(call emulate,max,AVX2 portable)
EMULATE_OLDER = $(call emulate,Nehalem,portable)
endif
OTHER_CC := $(OTHER_MACHINE)-linux-gnu-gcc
OTHER_TESTS := .tools/cpu-$(OTHER_GOARCH).test
EMULATOR_PACKAGES := qemu-user gcc-$(subst _,-,$(OTHER_MACHINE))-linux-gnu libc6-dev-$(OTHER_GOARCH)-cross
HAS_EMULATOR := hash qemu-$(OTHER_MACHINE) $(OTHER_CC) 2>/dev/null && test -f /usr/$(OTHER_MACHINE)-linux-gnu/include/stdio.h

emulate = qemu-$(OTHER_MACHINE) -L /usr/$(OTHER_MACHINE)-linux-gnu -cpu $(1) $(OTHER_TESTS) -sets '$(2)' -test.skip '$(EMULATOR_SKIPS)' \
	-test.run 'Detection|Extreme|Environment|GroupScales|BrokenLogits|Peak|PassesTheStartUp|Conformance/^$(firstword $(2)),_1_'

.PHONY: test-stand-ins lint-stand-ins integration-cpu slow-cpu emulator needs-emulator

test: test-stand-ins
lint: lint-stand-ins
integration: integration-cpu
needs-integration: needs-emulator
slow: slow-cpu

# From the package's folder, since only then does go test show why it skips them.
test-stand-ins:
	cd kernels/cpu && go test -tags standins -timeout 30m -only amx,avx512bf16,avxvnni

lint-stand-ins: $(LINTER)
	$(call vet-and-lint,standins,./kernels/cpu)

# The reference takes minutes over the largest shapes when it is emulated.
integration-cpu: EMULATOR_SKIPS := Conformance///(prompt:(253|300|5..)_|_(1100|8200|4160|4550|8320)_|_770\]|_20011|hidden:(288|1056)_|every_scale)
integration-cpu: ## Run the conformance suite, less its largest shapes, on the other of x86-64 and Arm, emulated
integration-cpu slow-cpu: emulator
	CC=$(OTHER_CC) GOARCH=$(OTHER_GOARCH) CGO_ENABLED=1 go test -c -o $(OTHER_TESTS) ./kernels/cpu
	$(EMULATE_NEWER) & newer=$$!; failed=0; $(EMULATE_OLDER) || failed=1; wait $$newer && exit $$failed

needs-emulator:
	@$(HAS_EMULATOR) || { $(MAY_APT_INSTALL); } || { \
		echo "Testing the $(OTHER_GOARCH) kernels needs an emulator and a cross compiler. On Debian or Ubuntu:"; \
		echo "  sudo apt-get install $(EMULATOR_PACKAGES)"; \
		exit 1; } >&2

emulator: needs-emulator
	@$(HAS_EMULATOR) || $(call apt-install,$(EMULATOR_PACKAGES))
