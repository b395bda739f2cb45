// The formats of weights. A matrix is padded with zeros to multiples of 16 each way, and is row-major
// except in MXFP4. A format says how its bytes in shared memory become the 16-row operand of each
// step of a matmul.
#pragma once
#include "tiles.cuh"

INLINE u32 and_then_or(u32 word, u32 mask, u32 bits) {
  asm("lop3.b32 %0, %0, %1, %2, 0xea;" : "+r"(word) : "r"(mask), "r"(bits));
  return word;
}

// Pairs of BF16. sm_80 can only multiply and add at once.
INLINE u32 fma_pairs(u32 a, u32 b, u32 c) {
  asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  return a;
}
INLINE u32 add_pairs(u32 a, u32 b) { return fma_pairs(a, 0x3f803f80, b); }
INLINE u32 multiply_pairs(u32 a, u32 b) { return fma_pairs(a, b, 0x80008000); }

// Two of the BF16 128, whose mantissa counts in ones: integers put there convert in one instruction.
constexpr u32 PAIR_OF_128 = 0x43004300;

// Weights that the tensor cores take as they are, with inputs of the same type.
template <class T> struct PlainWeights {
  using Input = T;
  using Loaded = FragmentA;
  static constexpr int BITS = 8 * sizeof(T);

  template <class Tile> static INLINE u32 offset(u32 first_row, u32 lane) { return offset_of_a<Tile>(first_row, lane); }
  static INLINE void load(Loaded& w, u32 row) { load_matrices(w.at[0], w.at[1], w.at[2], w.at[3], row); }
  static INLINE FragmentA unpack(const Loaded& w, int) { return w; }
};

// Weights that are unpacked to BF16 in registers. Each lane loads a word of an upper and a lower row.
struct PackedWeights {
  using Input = bf16;
  struct Loaded { u32 upper, lower; };

  template <class Tile> static INLINE u32 offset(u32 first_row, u32 lane) { return Tile::offset(first_row + lane % 16, 0); }
  static INLINE void load(Loaded& w, u32 row) { load_matrices(w.upper, w.lower, row); }
};

// Each row has a scale, which the epilogue applies. Within 16 columns, word t holds columns
// 2t, 2t + 8, 2t + 1 and 2t + 9: what one lane needs, in the order that is cheapest to unpack.
// In 8-bit arithmetic they go to the tensor cores as they are, and the inputs take the same order.
template <class Code> struct ByteWeights : PackedWeights {
  static constexpr int BITS = 8;

  static INLINE FragmentA unpack(const Loaded& w, int) {
    return {Code::pair(w.upper, 0), Code::pair(w.lower, 0), Code::pair(w.upper, 1), Code::pair(w.lower, 1)};
  }

  // Gives columns 0 to 7 of 16, or 8 to 15.
  static INLINE uint4 unpack_eight(uint4 w, int half) {
    return {Code::pair(w.x, half), Code::pair(w.y, half), Code::pair(w.z, half), Code::pair(w.w, half)};
  }
};

// Puts 16 columns in that order.
INLINE uint4 order_bytes(uint4 w) {
  return {__byte_perm(w.x, w.z, 0x5140), __byte_perm(w.x, w.z, 0x7362), __byte_perm(w.y, w.w, 0x5140), __byte_perm(w.y, w.w, 0x7362)};
}

// A code converts a word's even bytes or its odd ones, exactly.
struct Int8Code {
  // The low seven bits make 128 + low, and the sign bit turns -128 into -256.
  static INLINE u32 pair(u32 word, int odd) {
    word >>= 8 * odd;
    return add_pairs(and_then_or(word, 0x007f007f, PAIR_OF_128), and_then_or(word, 0x00800080, PAIR_OF_128 | 0x80008000));
  }
};
struct Fp8Code {
  static INLINE u32 pair(u32 word, int odd) { return multiply_pairs(odd_e4m3<8>(odd ? word : word << 8), 0x7b807b80 /* 2^120 */); }
};
using Int8Weights = ByteWeights<Int8Code>;

// After Marlin. Within 32 columns, word t has columns 8i + 2t in its lower half and the next ones in
// its upper, so it serves a lane for two steps. A format places and converts the ith such pair.
template <class Format> struct NibbleWeights : PackedWeights {
  static constexpr int BITS = 4;
  struct Loaded : PackedWeights::Loaded { uint2 groups; };

  static INLINE FragmentA unpack(const Loaded& w, int step) {
    const int i = step % 2 * 2;
    return {Format::pair(w.upper, i, w.groups.x), Format::pair(w.lower, i, w.groups.y),
            Format::pair(w.upper, i + 1, w.groups.x), Format::pair(w.lower, i + 1, w.groups.y)};
  }

  // Puts 32 columns in that order.
  static INLINE uint4 order(const u32* columns) {
    u32 words[4] = {};
    UNROLL for (int i = 0; i < 4; i++) {
      UNROLL for (int t = 0; t < 4; t++) words[t] |= Format::place((columns[i] >> 8 * t & 0xf) | (columns[i] >> 8 * t & 0xf0) << 12, i);
    }
    return {words[0], words[1], words[2], words[3]};
  }
};

// Each group of columns has a word in a table of [group][row]: its scale, and above that
// -(128 + its zero point), both BF16. Within 16 rows, row r's word is followed by row r + 8's.
struct Int4Weights : NibbleWeights<Int4Weights> {
  static INLINE u32 place_in_table(u32 row) { return row / 16 * 16 + row % 8 * 2 + row / 8 % 2; }
  static INLINE u32 group_word(float scale, float zero) { return ::pair<bf16>(scale, -(128 + zero)); }

  // The bytes' low nibbles are then 16 columns in the order of ByteWeights, and the high ones the next 16.
  static INLINE int shift(int i) { return i % 2 * 8 + i / 2 * 4; }
  static INLINE u32 place(u32 codes, int i) { return codes << shift(i); }
  static INLINE u32 pair(u32 word, int i, u32 group) {
    const u32 centered = add_pairs(and_then_or(word >> shift(i), 0x000f000f, PAIR_OF_128), __byte_perm(group, 0, 0x3232));
    return multiply_pairs(centered, __byte_perm(group, 0, 0x1010));
  }

  // The low nibbles less their zero point, as int8. Each byte's top bit stops a borrow.
  static INLINE u32 centered_bytes(u32 word, u32 group) {
    return (and_then_or(word, 0x0f0f0f0f, 0x80808080) - __byte_perm(group, 0, 0x2222)) ^ 0x80808080;
  }
  static INLINE float scale(u32 group) { return __uint_as_float(group << 16); }
};

// Rows of 17-byte blocks would straddle the memory's sectors. So 16 rows make a panel, which is a
// run of Blocks from its first columns to its last.
//
// An E2M1 code becomes a BF16, 2^-126 times as large, when its sign is put at bit 15 and its other
// bits at 6 to 8. The bits are dealt so that a shift does that for three codes of four, and an
// integer product for the last. One multiplication then applies the block's scale and undoes the
// 2^-126. That fits scales up to 2; a row with larger ones leaves a factor for the epilogue.
struct Mxfp4Weights : NibbleWeights<Mxfp4Weights> {
  struct Block {
    uint4 codes[16];
    u8 scales[16];  // each the exponent of a BF16
  };

  static INLINE u32 place(u32 codes, int i) {
    if (i == 3) return (codes & 0x00030003) << 13 | (codes & 0x000c000c) << 8;
    return ((codes & 0x00080008) << 12 | (codes & 0x00070007) << 6) >> 3 * i;
  }
  static INLINE u32 pair(u32 word, int i, u32 scale) {
    const u32 moved = i < 3 ? word << 3 * i : (word >> 7 & 0x00d800d8) * (1 | 1 << 5 | 1 << 11);
    return multiply_pairs(moved & 0x81c081c0, scale * 0x00800080);
  }
};
