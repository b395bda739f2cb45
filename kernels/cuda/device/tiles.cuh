// Tiles on their way from global memory, through shared memory, to the tensor cores.
#pragma once
#include "numbers.cuh"

extern __shared__ __align__(128) u8 shared_bytes[];

INLINE u32 shared_address() { return __cvta_generic_to_shared(shared_bytes); }
INLINE const u8* shared_pointer(u32 address) { return shared_bytes + (address - shared_address()); }

// A tile in shared memory, whose 16-byte chunks are shuffled within each row so that the same chunk
// of eight rows lies in eight different banks. The pattern repeats every eight rows, and is an XOR:
// chunk c ^ d of a row is at offset(row, c) ^ 16 * d.
template <int ROWS_, int ROW_BYTES_> struct Tile {
  static constexpr int ROWS = ROWS_, ROW_BYTES = ROW_BYTES_, BYTES = ROWS * ROW_BYTES, CHUNKS = ROW_BYTES / 16;

  static INLINE u32 offset(u32 row, u32 chunk) {
    return row * ROW_BYTES + 16 * (chunk ^ (CHUNKS >= 8 ? row % 8 : row * CHUNKS / 8 % CHUNKS));
  }

  // The same chunk some rows further down. The two rows' numbers must have no bit in common.
  static INLINE u32 below(u32 place, int rows) { return (place ^ offset(rows % 8, 0)) + rows / 8 * 8 * ROW_BYTES; }
};

// A place in a ring of stages that starts the shared memory.
template <int STAGES, int STAGE_BYTES> struct Ring {
  u32 stage = shared_address();

  INLINE void advance() { stage = stage == shared_address() + (STAGES - 1) * STAGE_BYTES ? shared_address() : stage + STAGE_BYTES; }
};

// Starts copying 16 bytes past the L1 cache or, unless wanted, writing zeros without a read.
INLINE void copy_async(u32 to, const void* from, bool wanted) {
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(wanted ? 16 : 0) : "memory");
}
INLINE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Makes all but the latest commits visible to the whole block.
template <int LATEST> INLINE void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(LATEST) : "memory");
  __syncthreads();
}

// Each of these loads 8 × 8 matrices of 16-bit numbers. Lanes 8i to 8i + 7 address matrix i's rows.
INLINE void load_matrices(u32& a, u32& b, u32 row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];" : "=r"(a), "=r"(b) : "r"(row) : "memory");
}
INLINE void load_matrices(u32& a, u32& b, u32& c, u32& d, u32 row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(a), "=r"(b), "=r"(c), "=r"(d) : "r"(row) : "memory");
}
INLINE void load_transposed(u32& a, u32& b, u32& c, u32& d, u32 row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(a), "=r"(b), "=r"(c), "=r"(d) : "r"(row) : "memory");
}

// The operands of sum[16 × 8] += a[16 × 16] × b[8 × 16]ᵀ, spread over a warp. Lane l holds rows l / 4
// and l / 4 + 8, at columns 2 (l % 4) and the next, and in a and b also 8 columns further on.
struct FragmentA { u32 at[4]; };      // upper left, lower left, upper right, lower right
struct FragmentB { u32 at[2]; };      // left, right
struct FragmentSum { float at[4]; };  // the upper row's two, the lower row's two

// The row and chunk that a lane addresses to load one FragmentA, or two FragmentBs of successive rows.
template <class T> INLINE u32 offset_of_a(u32 first_row, u32 lane) { return T::offset(first_row + lane % 16, lane / 16); }
template <class T> INLINE u32 offset_of_b(u32 first_row, u32 lane) {
  return T::offset(first_row + lane % 8 + lane / 16 * 8, lane / 8 % 2);
}

template <class T> INLINE void multiply_add(FragmentSum& sum, const FragmentA& a, const FragmentB& b);

#define DEFINE_MULTIPLY_ADD(T, DEPTH)                                                                  \
  template <> INLINE void multiply_add<T>(FragmentSum & sum, const FragmentA& a, const FragmentB& b) { \
    asm("mma.sync.aligned.m16n8k" #DEPTH ".row.col.f32." #T "." #T ".f32 "                             \
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                              \
        : "+f"(sum.at[0]), "+f"(sum.at[1]), "+f"(sum.at[2]), "+f"(sum.at[3])                           \
        : "r"(a.at[0]), "r"(a.at[1]), "r"(a.at[2]), "r"(a.at[3]), "r"(b.at[0]), "r"(b.at[1]));         \
  }
DEFINE_MULTIPLY_ADD(bf16, 16)
DEFINE_MULTIPLY_ADD(f16, 16)
DEFINE_MULTIPLY_ADD(e4m3, 32)  // the same fragments, byte for byte; from sm_89 on

// The same again for int8, whose sums are exact.
struct IntegerSum { u32 at[4]; };

INLINE void multiply_add(IntegerSum& sum, const FragmentA& a, const FragmentB& b) {
  asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+r"(sum.at[0]), "+r"(sum.at[1]), "+r"(sum.at[2]), "+r"(sum.at[3])
      : "r"(a.at[0]), "r"(a.at[1]), "r"(a.at[2]), "r"(a.at[3]), "r"(b.at[0]), "r"(b.at[1]));
}
