// The vector type that every kernel is written in. An isa_*.c file sets LANES and the tiles' heights,
// defines the functions declared here, and includes integers.h and ops.h to get its own copy of the kernels.
#pragma once

#define INLINE static inline __attribute__((always_inline))
#define ROLLED _Pragma("GCC unroll 1")
#define UNROLLED _Pragma("GCC unroll 32")

typedef float vec __attribute__((vector_size(4 * LANES)));
typedef int32_t ivec __attribute__((vector_size(4 * LANES)));
typedef uint32_t uvec __attribute__((vector_size(4 * LANES)));

enum { PANEL = 2 * LANES, CACHE_LINE = 64 };
enum { F16_NAN = 0x7e00, F8_NAN = 0x7f };

#define LOG2_E 1.44269504f
// Smaller powers of two are zero, which keeps slow subnormal numbers out of later products.
#define EXP2_FLOOR -80.0f

// Twice an E2M1 number is an integer from -12 to 12. Matmuls that take weights unsigned need it raised.
#define MX_OFFSET (I8_FLIP ? 12 : 0)
#define MX_MAGNITUDES(base) base 0, base 1, base 2, base 3, base 4, base 6, base 8, base 12
#define MX_TABLE MX_MAGNITUDES(MX_OFFSET +), MX_MAGNITUDES(MX_OFFSET -)

// These touch only the first n floats; n may be negative, or more than LANES.
INLINE vec v_load_first(const float *p, int n, float fill);
INLINE void v_store_first(float *p, int n, vec x);
INLINE vec v_load_f16(const void *p);
// x is within half precision's range, or NaN.
INLINE void v_store_f16(void *p, vec x);
// Widens a panel of E4M3 numbers, divided by F8_DIVISOR. Only F8_NAN is taken as NaN.
INLINE void v_load_f8(const void *p, vec *first, vec *second);
// Widens unsigned bytes.
INLINE ivec v_load_bytes(const void *p);
// Turns each byte, an E2M1 code, into twice its value plus MX_OFFSET.
INLINE ivec v_decode_mx(ivec codes);
// To the nearest integer, ties to even.
INLINE ivec v_round(vec x);
// Stores each lane's low byte.
INLINE void v_store_bytes(void *p, ivec x);
// Gives a[0], b[0], a[1], b[1] and so on.
INLINE void v_zip(vec a, vec b, vec *first, vec *second);
INLINE vec v_fma(vec a, vec b, vec c);
// Both give b if either is NaN.
INLINE vec v_max(vec a, vec b);
INLINE vec v_min(vec a, vec b);
INLINE float v_sum(vec x);
INLINE float v_largest(vec x);
// A bit for each lane where a >= b.
INLINE unsigned v_at_least(vec a, vec b);
INLINE vec v_exp2(vec x);

INLINE int min(int a, int b) { return a < b ? a : b; }
INLINE int max(int a, int b) { return a > b ? a : b; }
INLINE int ceil_div(int a, int b) { return (a + b - 1) / b; }
INLINE float larger(float a, float b) { return a > b ? a : b; }
// Where part i starts when total things are cut into near equal parts.
INLINE int part_start(int i, int parts, int total) { return (int)((int64_t)i * total / parts); }
INLINE float *row_of(buffer b, int row) { return b.data + row * b.stride; }
INLINE bool is_nibbles(int type) { return type == TYPE_U4 || type == TYPE_MX4; }
// U4 whose codes have been spread to a byte each, in the order of I8.
enum { TYPE_SPREAD_U4 = TYPES };
INLINE bool has_zero_points(int type) { return type == TYPE_U4 || type == TYPE_SPREAD_U4; }
// For types of whole bytes.
INLINE size_t type_size(int type) { return type == TYPE_F32 ? 4 : type == TYPE_F16 || type == TYPE_BF16 ? 2 : 1; }

INLINE vec v_splat(float x) { return x - (vec){0}; }
INLINE ivec v_splat_int(int32_t x) { return x + (ivec){0}; }
INLINE vec v_from_int(ivec x) { return __builtin_convertvector(x, vec); }
INLINE vec v_abs(vec x) { return (vec)((uvec)x & 0x7fffffff); }
INLINE bool v_has_nan(vec x) { return v_at_least(x, x) != (1u << LANES) - 1; }
INLINE vec v_select(ivec mask, vec yes, vec no) { return (vec)((mask & (ivec)yes) | (~mask & (ivec)no)); }

INLINE vec v_load(const void *p) {
  vec x;
  memcpy(&x, p, sizeof x);
  return x;
}

INLINE void v_store(void *p, vec x) { memcpy(p, &x, sizeof x); }

INLINE ivec v_splat_four(const void *bytes) {
  int32_t four;
  memcpy(&four, bytes, sizeof four);
  return v_splat_int(four);
}

// The weights in the low or the high half of each byte, by a shift of 0 or 4.
INLINE ivec v_load_nibbles(const void *p, int shift, int type) {
  ivec codes = (ivec)((uvec)v_load(p) >> shift & 0x0f0f0f0f);
  return type == TYPE_MX4 ? v_decode_mx(codes) : codes;
}

// v_load_first and v_store_first, for instruction sets without masks.
INLINE vec v_load_by_lanes(const float *p, int n, float fill) {
  if (n >= LANES) return v_load(p);
  vec x = v_splat(fill);
  for (int i = 0; i < n; i++) x[i] = p[i];
  return x;
}

INLINE void v_store_by_lanes(float *p, int n, vec x) {
  if (n >= LANES) {
    v_store(p, x);
    return;
  }
  for (int i = 0; i < n; i++) p[i] = x[i];
}

// Rounds to E4M3, ties to even. x is within its range, or NaN.
INLINE void v_store_f8(void *p, vec x) {
  vec magnitude = v_abs(x);
  uvec bits = (uvec)magnitude;
  uvec normal = (bits - (120u << 23) + 0x7ffff + (bits >> 20 & 1)) >> 20;
  // Adding 2^14 rounds to multiples of 2^-9, which is what a subnormal holds.
  vec code = v_select(magnitude < 0x1p-6f, magnitude + 0x1p14f, (vec)normal);
  v_store_bytes(p, (ivec)v_select(x != x, (vec)v_splat_int(F8_NAN), (vec)((uvec)code | ((uvec)x >> 24 & 0x80))));
}

// Volatile, or the compiler would make it a string instruction, which is slow to start.
INLINE void clear_vectors(void *aligned, int count) {
  UNROLLED for (int i = 0; i < count; i++) ((volatile vec *)aligned)[i] = (vec){0};
}

INLINE ivec v_lane_numbers(void) {
  ivec numbers = {0};
  UNROLLED for (int i = 0; i < LANES; i++) numbers[i] = i;
  return numbers;
}

// 2^x on [0, 1): a minimax polynomial, exact at 0, with a relative error of about 1e-7.
INLINE vec v_exp2_fraction(vec x) {
  vec p = v_fma(v_splat(0.00186714452f), x, v_splat(0.00901699972f));
  p = v_fma(p, x, v_splat(0.055799935f));
  p = v_fma(p, x, v_splat(0.240164444f));
  p = v_fma(p, x, v_splat(0.693151312f));
  return v_fma(p, x, v_splat(1));
}

// v_exp2, given x rounded down and held to at most 127.
INLINE vec v_exp2_by_bits(vec x, vec whole) {
  vec power = v_exp2_fraction(x - whole) * (vec)(((uvec)v_round(whole) + 127) << 23);
  return (vec)((ivec)power & ~(x < EXP2_FLOOR));
}

INLINE vec lane_maxima(const float *x, int n) {
  vec even = v_splat(-INFINITY), odd = even;
  int i = 0;
  for (; i + PANEL <= n; i += PANEL) {
    even = v_max(v_load(x + i), even);
    odd = v_max(v_load(x + i + LANES), odd);
  }
  for (; i < n; i += LANES) even = v_max(v_load_first(x + i, n - i, -INFINITY), even);
  return v_max(even, odd);
}

INLINE float largest_of(const float *x, int n) { return v_largest(lane_maxima(x, n)); }
