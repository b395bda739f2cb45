// The instructions of AVX-512 BF16. They take subnormal numbers as zeros, and give none.
#pragma once

// Rounds two vectors to BF16, ties to even, and gives their 32 numbers in order.
INLINE ivec v_round_bf16(vec first, vec second);
// Adds to each lane the products of its two pairs of BF16 numbers: the later pair's, and then the earlier's.
INLINE vec v_dot_bf16(vec sum, ivec a, ivec b);

#if defined(STAND_INS)

#include "stand_ins_bf16.h"

#else

INLINE ivec v_round_bf16(vec first, vec second) {
  ivec rounded;
  __asm__("vcvtne2ps2bf16 %1, %2, %0" : "=v"(rounded) : "v"(first), "v"(second));
  return rounded;
}

INLINE vec v_dot_bf16(vec sum, ivec a, ivec b) {
  __asm__("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  return sum;
}

#endif
