// The formats of weights. A matrix is row-major, padded with zeros to multiples of 16 each way. A
// format says how its bytes in a shared tile become the BF16 operand of a product, 16 columns at a time.
#pragma once
#include "tiles.cuh"

struct Bf16Weights {
  static constexpr int BITS = 16;
  using Loaded = FragmentA;

  template <class T> static INLINE u32 offset(u32 first_row, u32 lane) { return offset_of_a<T>(first_row, lane); }
  static INLINE void load(Loaded& w, u32 row) { load_matrices(w.at[0], w.at[1], w.at[2], w.at[3], row); }
  static INLINE FragmentA unpack(const Loaded& w) { return w; }
};

// Each row has a scale, which is applied to the product. Within 16 columns, word t holds columns
// 2t, 2t + 8, 2t + 1 and 2t + 9: what one lane needs, in the order that is cheapest to unpack.
struct Int8Weights {
  static constexpr int BITS = 8;
  struct Loaded { u32 upper, lower; };

  template <class T> static INLINE u32 offset(u32 first_row, u32 lane) { return T::offset(first_row + lane % 16, 0); }
  static INLINE void load(Loaded& w, u32 row) { load_matrices(w.upper, w.lower, row); }
  static INLINE FragmentA unpack(const Loaded& w) {
    return {even_bytes(w.upper), even_bytes(w.lower), even_bytes(w.upper >> 8), even_bytes(w.lower >> 8)};
  }

  // Gives columns 0 to 7 of 16, or 8 to 15, as BF16.
  static INLINE uint4 unpack_half(uint4 bytes, int half) {
    const int shift = 8 * half;
    return {even_bytes(bytes.x >> shift), even_bytes(bytes.y >> shift), even_bytes(bytes.z >> shift), even_bytes(bytes.w >> shift)};
  }

  // Rounds 16 columns, which are already divided by their scale.
  static INLINE uint4 pack(const Eight& left, const Eight& right) {
    const auto byte = [](float x) { return u32(__float2int_rn(x)) & 0xff; };
    const auto word = [&](int t) {
      return byte(left[2 * t]) | byte(right[2 * t]) << 8 | byte(left[2 * t + 1]) << 16 | byte(right[2 * t + 1]) << 24;
    };
    return {word(0), word(1), word(2), word(3)};
  }

 private:
  // Converts bytes 0 and 2 exactly, in three instructions. The BF16 0x4300 is 128, and its mantissa
  // counts in ones: the low seven bits make 128 + low, and the sign bit turns -128 into -256.
  static INLINE u32 even_bytes(u32 word) {
    constexpr u32 ONES = 0x3f803f80, AND_THEN_OR = 0xea;
    u32 low, sign, both;
    asm("lop3.b32 %0, %1, 0x007f007f, 0x43004300, %2;" : "=r"(low) : "r"(word), "n"(AND_THEN_OR));
    asm("lop3.b32 %0, %1, 0x00800080, 0xc300c300, %2;" : "=r"(sign) : "r"(word), "n"(AND_THEN_OR));
    asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(both) : "r"(low), "r"(ONES), "r"(sign));
    return both;
  }
};
