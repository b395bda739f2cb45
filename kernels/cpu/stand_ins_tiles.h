// AMX in plain AVX-512, as Intel's manual defines it, for testing on a processor without it.
// Like the processor, it traps on a tile that the thread has not configured.
#pragma once

static _Thread_local struct {
  bool configured;
  ivec rows[8][TILE_HEIGHT];
} tile_state;

static ivec *tile_register(int tile) {
  if (!tile_state.configured) __builtin_trap();
  return tile_state.rows[tile];
}

INLINE void configure_tiles(void) { memset(&tile_state, 0, sizeof tile_state), tile_state.configured = true; }
INLINE void release_tiles(void) { tile_state.configured = false; }

static __attribute__((unused)) void tileloadd(ivec *tile, const void *from, size_t stride) {
  for (int r = 0; r < TILE_HEIGHT; r++) tile[r] = (ivec)v_load((const char *)from + r * stride);
}

static __attribute__((unused)) void tilestored(const ivec *tile, void *to, size_t stride) {
  for (int r = 0; r < TILE_HEIGHT; r++) v_store((char *)to + r * stride, (vec)tile[r]);
}

// The earlier and the later numbers of the pairs are summed apart.
static __attribute__((unused)) void tdpbf16ps(ivec *sums, const ivec *left, const ivec *right) {
  for (int r = 0; r < TILE_HEIGHT; r++) {
    vec earlier = {0}, later = {0};
    for (int k = 0; k < TILE_HEIGHT; k++) {
      ivec pair = v_splat_int(left[r][k]);
      earlier = flush_subnormals(v_fma(earlier_bf16(pair), earlier_bf16(right[k]), earlier));
      later = flush_subnormals(v_fma(later_bf16(pair), later_bf16(right[k]), later));
    }
    sums[r] = (ivec)flush_subnormals(flush_subnormals((vec)sums[r]) + flush_subnormals(earlier + later));
  }
}

static __attribute__((unused)) void tdpbsud(ivec *sums, const ivec *left, const ivec *right) {
  for (int r = 0; r < TILE_HEIGHT; r++) {
    for (int k = 0; k < TILE_HEIGHT; k++) sums[r] = v_dot_bytes(sums[r], right[k], v_splat_int(left[r][k]));
  }
}

// A signed byte is its low seven bits, less its sign bit.
static __attribute__((unused)) void tdpbssd(ivec *sums, const ivec *left, const ivec *right) {
  for (int r = 0; r < TILE_HEIGHT; r++) {
    for (int k = 0; k < TILE_HEIGHT; k++) {
      ivec four = v_splat_int(left[r][k]), low = right[k] & 0x7f7f7f7f;
      sums[r] = v_dot_bytes(sums[r], low, four) - v_dot_bytes((ivec){0}, right[k] ^ low, four);
    }
  }
}

#define TILE_LOAD(tile, from, stride) tileloadd(tile_register(tile), from, stride)
#define TILE_STORE(tile, to, stride) tilestored(tile_register(tile), to, stride)
#define TILE_ZERO(tile) memset(tile_register(tile), 0, sizeof *tile_state.rows)
#define TILE_PRODUCT(instruction, sums, left, right) instruction(tile_register(sums), tile_register(left), tile_register(right))
