//go:build cuda

// Defines the driver's functions inside the binary, so that it links and starts without a driver.
// They are hidden, so libraries such as cuBLASLt still find the real ones.

#include "trampolines.h"

#define HIDDEN __attribute__((visibility("hidden")))

#if defined(__x86_64__)
#define JUMP(target) "jmp *" target "(%rip)"
#elif defined(__aarch64__)
#define JUMP(target) "adrp x16, " target "\nldr x16, [x16, :lo12:" target "]\nbr x16"
#else
#error "the CUDA build needs x86-64 or arm64"
#endif

static const char *_Atomic missing_call;

const char *last_missing_call(void) { return missing_call; }

// A target starts as a function that fails, and stays so if the driver lacks the call.
#define TARGET(name)                       \
	static int missing_##name(void) {      \
		missing_call = #name;              \
		return MISSING_CALL;               \
	}                                      \
	HIDDEN void *target_##name = missing_##name;

#define CALL(name)                                                              \
	TARGET(name)                                                                \
	__asm__(".pushsection .text\n.p2align 2\n.globl " #name "\n.hidden " #name  \
	        "\n.type " #name ", %function\n" #name ":\n" JUMP("target_" #name) \
	        "\n.popsection");
#include "calls.h"
#undef CALL

// gorgonia calls cuInit as the process starts, and exits if it fails. So this one does nothing.
HIDDEN int cuInit(unsigned flags) { return 0; }

TARGET(cuInit)

int init_driver(void) { return ((int (*)(unsigned))target_cuInit)(0); }

#define CALL(name) {#name, &target_##name},
const trampoline trampolines[] = {
	CALL(cuInit)
#include "calls.h"
};
const int trampoline_count = sizeof trampolines / sizeof *trampolines;
