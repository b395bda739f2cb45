// The kernels for any 64-bit Arm processor.
#include "jobs.h"

#if defined(__aarch64__)

#define ISA_NAME "NEON"

#include "neon.h"

// Two products sum to at most 2 × 128 × 127, so they fit 16 bits.
INLINE ivec v_dot_bytes(ivec sum, ivec weights, ivec inputs) {
  int8x16_t w = (int8x16_t)weights, x = (int8x16_t)inputs;
  sum = vpadalq_s16(sum, vpaddq_s16(vmull_s8(vget_low_s8(w), vget_low_s8(x)), vmull_high_s8(w, x)));
  __asm__ volatile("" : "+w"(sum));  // or GCC starts all the products first, and runs out of registers
  return sum;
}

#include "integers.h"
#include "ops.h"

const instruction_set *neon_kernels(void) { return &kernels; }

#else

const instruction_set *neon_kernels(void) { return NULL; }

#endif
