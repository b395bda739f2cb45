// Number types, and moving eight of them at a time. Rows are padded to 16 numbers, so every such
// move is aligned.
#pragma once

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
using i64 = long long;

#define INLINE __device__ __forceinline__
// Takes the most threads in a block, and perhaps how many blocks must fit a multiprocessor's registers.
#define KERNEL(...) extern "C" __global__ __launch_bounds__(__VA_ARGS__) void
#define UNROLL _Pragma("unroll")
#define INF __uint_as_float(0x7f800000)

constexpr float LOG2_E = 1.4426950408889634f;

INLINE int padded(int count) { return (count + 15) & -16; }

constexpr int log2_of(int n) { return n > 1 ? 1 + log2_of(n / 2) : 0; }

struct bf16 { u16 bits; };
struct f16 { u16 bits; };
struct e4m3 { u8 bits; };

INLINE float widen(float x) { return x; }
INLINE float widen(bf16 x) { return __uint_as_float(u32(x.bits) << 16); }
INLINE float widen(f16 x) {
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
  return wide;
}

// Rounds two numbers into one register, the first in its low half.
template <class T> INLINE u32 pair(float low, float high);
template <> INLINE u32 pair<bf16>(float low, float high) {
  u32 both;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(high), "f"(low));
  return both;
}
template <> INLINE u32 pair<f16>(float low, float high) {
  u32 both;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(high), "f"(low));
  return both;
}

// From 2^23 to 2^24 a float's last bit is worth one. So an integer of up to 2^22 converts to or from
// a float by being added to this one, at several times the rate of the conversion instructions.
constexpr float INTEGER_BIAS = 0x1.8p23f;

constexpr float MAX_E4M3 = 448;

// Rounds to the nearest and saturates, without the instruction that only sm_89 has. Multiplying
// moves the exponent's bias, and makes what is subnormal in E4M3 so in float32.
INLINE u32 e4m3_code(float x) {
  const u32 bits = __float_as_uint(__fmul_rn(fminf(fabsf(x), MAX_E4M3), 0x1p-120f));
  return x != x ? 0x7f : (__float_as_uint(x) >> 24 & 0x80) | (bits + 0x7ffff + (bits >> 20 & 1)) >> 20;
}

// Bytes 1 and 3 of E4M3 as two numbers of a type with more exponent bits, and so with another bias:
// 2^-8 times as large in F16, 2^-120 times in BF16. A NaN comes out finite.
template <int EXPONENT_BITS> INLINE u32 odd_e4m3(u32 word) {
  return (word & 0x80008000) | (word & 0x7f007f00) >> (EXPONENT_BITS - 4);
}

INLINE float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

struct Eight {
  float at[8];
  INLINE float& operator[](int i) { return at[i]; }
  INLINE float operator[](int i) const { return at[i]; }
  INLINE void operator+=(const Eight& other) {
    UNROLL for (int i = 0; i < 8; i++) at[i] += other[i];
  }
  INLINE void operator*=(const Eight& other) {
    UNROLL for (int i = 0; i < 8; i++) at[i] *= other[i];
  }
  INLINE void operator*=(float factor) {
    UNROLL for (int i = 0; i < 8; i++) at[i] *= factor;
  }

  // The largest magnitude as an integer, which compares as the float does but lets a NaN win.
  INLINE u32 largest_bits() const {
    u32 largest = 0;
    UNROLL for (int i = 0; i < 8; i++) largest = max(largest, __float_as_uint(at[i]) & 0x7fffffff);
    return largest;
  }
};

INLINE Eight widen_bf16(uint4 packed) {
  const u32 words[] = {packed.x, packed.y, packed.z, packed.w};
  Eight x;
  UNROLL for (int i = 0; i < 4; i++) {
    x[2 * i] = __uint_as_float(words[i] << 16);
    x[2 * i + 1] = __uint_as_float(words[i] & 0xffff0000);
  }
  return x;
}

INLINE Eight load(const bf16* from) { return widen_bf16(*(const uint4*)from); }
INLINE Eight load(const float* from) {
  const float4 a = ((const float4*)from)[0], b = ((const float4*)from)[1];
  return {a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w};
}

template <class T> INLINE uint4 narrow_eight(const Eight& x) {
  return {pair<T>(x[0], x[1]), pair<T>(x[2], x[3]), pair<T>(x[4], x[5]), pair<T>(x[6], x[7])};
}

template <class T> INLINE void store(T* to, const Eight& x) { *(uint4*)to = narrow_eight<T>(x); }
INLINE void store(float* to, const Eight& x) {
  ((float4*)to)[0] = {x[0], x[1], x[2], x[3]};
  ((float4*)to)[1] = {x[4], x[5], x[6], x[7]};
}

// Eight codes of a byte each, which are the low bytes of what code gives.
template <class Code> INLINE uint2 eight_codes(const Eight& x, Code code) {
  const auto two = [&](int i) { return __byte_perm(code(x[i]), code(x[i + 1]), 0x40); };
  return {__byte_perm(two(0), two(2), 0x5410), __byte_perm(two(4), two(6), 0x5410)};
}

INLINE void store(e4m3* to, const Eight& x) { *(uint2*)to = eight_codes(x, e4m3_code); }

template <class T> INLINE T narrow(float x) { return {u16(pair<T>(x, 0))}; }
template <> INLINE e4m3 narrow<e4m3>(float x) { return {u8(e4m3_code(x))}; }

// These two take any address and move only the first count numbers, for heads of unusual sizes.
template <class T> INLINE Eight load_some(const T* from, int count) {
  Eight x;
  UNROLL for (int i = 0; i < 8; i++) x[i] = i < count ? widen(from[i]) : 0;
  return x;
}
template <class T> INLINE void store_some(T* to, const Eight& x, int count) {
  UNROLL for (int i = 0; i < 8; i++) {
    if (i < count) to[i] = narrow<T>(x[i]);
  }
}

// Stores into a buffer of activations, which holds float32 if it is precise.
INLINE void store_activations(void* buffer, bool precise, i64 index, const Eight& x) {
  precise ? store((float*)buffer + index, x) : store((bf16*)buffer + index, x);
}
