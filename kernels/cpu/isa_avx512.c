// The kernels for AVX-512 with VNNI: Intel since Cascade Lake, AMD since Zen 4.
#include "jobs.h"

#if defined(__x86_64__)

#define ISA_NAME "AVX-512 VNNI"

#include "avx512.h"
#include "ops.h"

END_TARGET

const instruction_set *avx512_kernels(void) { return &kernels; }

#else

const instruction_set *avx512_kernels(void) { return NULL; }

#endif
