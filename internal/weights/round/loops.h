// The quantizer's inner loops. They are plain C, written so that the compiler can vectorise them.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// A function marked so is compiled for several instruction sets, and chosen when the program starts.
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__) && __GNUC__ >= 12
#define VECTORISED __attribute__((target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default")))
#elif defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__)
#define VECTORISED __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define VECTORISED
#endif
#define INLINE static inline __attribute__((always_inline))

// As kernels.DType numbers them.
enum { TYPE_F32, TYPE_F16, TYPE_BF16, TYPE_I8, TYPE_F8, TYPE_U4 };

// The sixteen values that a group's weights may take: scale × (code - zero).
typedef struct {
  float scale, zero;
} grid;

// A search tries 8 × rounds scales, each smaller than the one that clips nothing by a further step.
typedef struct {
  int rounds;
  float step;
} search;

// Converts n stored floats, and returns their largest magnitude, which is NaN if any of them is.
float widen(float *out, const void *in, int type, int n);

// These write a row as kernels.Tensor lays it out.
void round_i8(void *out, const float *in, int n, float largest);
void round_f8(void *out, const float *in, int n, float largest);
void round_u4(void *out, const float *in, int n, int group);

// Finds each group's grid of least squared error, in which each column counts by its importance.
void choose_grids(grid *out, const float *in, const float *importance, int n, int group, search s);

// Adds factor × A × B to C, which is m × n. Element (i, j) of A is at a[i × a_down + j × a_across].
void add_matmul(float *c, size_t c_down, const float *a, size_t a_down, size_t a_across,
                const float *b, size_t b_down, int m, int n, int depth, float factor);
