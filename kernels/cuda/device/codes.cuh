// Quantizes a matmul's inputs to 8-bit codes and their scales. The kernel that produces the inputs does this, if it can.
#pragma once
#include "reduce.cuh"

// Codes lie in the order of ByteWeights. FP8 has a scale for each token, and int8 a table of
// [group][token], padded like any row. A kernel that can write codes takes the first three fields
// as its last arguments.
struct Codes {
  u8* codes;  // null if none are wanted
  float* scales;
  int group_shift;  // 6 or 7, for the inputs that share a scale in int8; zero for FP8
  int tokens = gridDim.x;

  // The whole block calls this, each thread with the largest of its share of a token's row.
  INLINE float row_factor(u32 largest_bits, int token) const { return group_shift ? 0 : scale_row(largest_bits, MAX_E4M3, scales + token); }

  // The whole warp calls these, with successive columns in BF16 from the start of a group. Columns from stride on must be zeros.
  INLINE void store(uint4 packed, float row_factor, int token, int column, int stride) const {
    if (group_shift) return store_int8(packed, token, column, stride);
    Eight x = widen_bf16(packed);
    x *= row_factor;
    interleave(eight_codes(x, e4m3_code), token, column, stride);
  }

  INLINE void store_int8(uint4 packed, int token, int column, int stride) const {
    const Eight x = widen_bf16(packed);
    u32 bits = reduce_lanes(x.largest_bits(), Largest(), 8);
    if (group_shift == 7) bits = max(bits, __shfl_xor_sync(ALL_LANES, bits, 8));
    const float largest = __uint_as_float(bits), factor = largest == 0 ? 0 : 127 / largest;
    const int group = column >> group_shift;
    if (column == group << group_shift && column < stride) scales[group * padded(tokens) + token] = largest / 127;
    const auto code = [&](float number) { return __float_as_uint(__fadd_rn(__fmul_rn(number, factor), INTEGER_BIAS)); };
    interleave(eight_codes(x, code), token, column, stride);
  }

  // Two neighbouring lanes interleave their codes, and each stores half.
  INLINE void interleave(uint2 own, i64 token, int column, int stride) const {
    const bool odd = threadIdx.x % 2;
    const u32 other = __shfl_xor_sync(ALL_LANES, odd ? own.x : own.y, 1), first = odd ? other : own.x, second = odd ? own.y : other;
    if (column < stride) *(uint2*)(codes + token * stride + column) = {__byte_perm(first, second, 0x5140), __byte_perm(first, second, 0x7362)};
  }

  // Quantizes the block's row. source(column) gives eight of its numbers. Until the row's
  // scale is known, HELD of them wait in shared memory, and any more in spare.
  template <int HELD, class Source> INLINE void store_row(int stride, bf16* spare, Source source) const {
    __shared__ uint4 held[HELD / 8];
    u32 largest = 0;
    _Pragma("unroll 1") for (int column = 8 * threadIdx.x; column < stride; column += 8 * blockDim.x) {
      const uint4 packed = narrow_eight<bf16>(source(column));
      largest = max(largest, widen_bf16(packed).largest_bits());
      if (column < HELD) {
        held[column / 8] = packed;
      } else {
        *(uint4*)(spare + column) = packed;
      }
    }
    const float factor = row_factor(largest, blockIdx.x);
    _Pragma("unroll 1") for (int first = 0; first < stride; first += 8 * blockDim.x) {
      const int column = first + 8 * threadIdx.x;
      uint4 packed = {};
      if (column < min(stride, HELD)) packed = held[column / 8];
      if (column >= HELD && column < stride) packed = *(const uint4*)(spare + column);
      store(packed, factor, blockIdx.x, column, stride);
    }
  }
};
