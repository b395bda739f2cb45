// AMX in plain AVX-512, as Intel's manual defines it, for testing on a processor without it. Like the processor,
// it traps on a bad configuration, on a tile that the thread has not configured, and on a product of shapes that don't fit.
#pragma once

typedef struct {
  int height, row_bytes;
  ivec rows[TILE_HEIGHT];  // zeros outside its shape
} stand_in_tile;

static _Thread_local stand_in_tile tile_state[8];

INLINE void trap_unless(bool allowed) {
  if (!allowed) __builtin_trap();
}

static stand_in_tile *tile_register(int tile) {
  trap_unless(tile_state[tile].height > 0 && tile_state[tile].row_bytes % 4 == 0);
  return &tile_state[tile];
}

INLINE void release_tiles(void) { memset(tile_state, 0, sizeof tile_state); }

static __attribute__((unused)) void shape_tiles(const tile_shapes *shapes) {
  trap_unless(shapes->palette == 1 && shapes->start_row == 0);
  for (int i = 0; i < sizeof shapes->reserved; i++) trap_unless(shapes->reserved[i] == 0);
  for (int i = 0; i < sizeof shapes->rows; i++) {
    int height = shapes->rows[i], row_bytes = shapes->row_bytes[i];
    trap_unless(height <= (i < 8 ? TILE_HEIGHT : 0) && row_bytes <= sizeof(vec) && (height == 0) == (row_bytes == 0));
    if (i < 8) tile_state[i] = (stand_in_tile){height, row_bytes};
  }
}

static __attribute__((unused)) void tileloadd(stand_in_tile *tile, const void *from, size_t stride) {
  for (int r = 0; r < tile->height; r++) tile->rows[r] = (ivec)v_load_first((const float *)((const char *)from + r * stride), tile->row_bytes / 4, 0);
}
#define tileloaddt1 tileloadd

static __attribute__((unused)) void tilestored(const stand_in_tile *tile, void *to, size_t stride) {
  for (int r = 0; r < tile->height; r++) v_store_first((float *)((char *)to + r * stride), tile->row_bytes / 4, (vec)tile->rows[r]);
}

// The earlier and the later numbers of the pairs are summed apart.
static __attribute__((unused)) ivec tdpbf16ps(ivec sums, const ivec *left, const stand_in_tile *right) {
  vec earlier = {0}, later = {0};
  for (int k = 0; k < right->height; k++) {
    ivec pair = v_splat_int((*left)[k]);
    earlier = flush_subnormals(v_fma(earlier_bf16(pair), earlier_bf16(right->rows[k]), earlier));
    later = flush_subnormals(v_fma(later_bf16(pair), later_bf16(right->rows[k]), later));
  }
  return (ivec)flush_subnormals(flush_subnormals((vec)sums) + flush_subnormals(earlier + later));
}

static __attribute__((unused)) ivec tdpbsud(ivec sums, const ivec *left, const stand_in_tile *right) {
  for (int k = 0; k < right->height; k++) sums = v_dot_bytes(sums, right->rows[k], v_splat_int((*left)[k]));
  return sums;
}

// A signed byte is its low seven bits, less its sign bit.
static __attribute__((unused)) ivec tdpbssd(ivec sums, const ivec *left, const stand_in_tile *right) {
  for (int k = 0; k < right->height; k++) {
    ivec four = v_splat_int((*left)[k]), low = right->rows[k] & 0x7f7f7f7f;
    sums = v_dot_bytes(sums, low, four) - v_dot_bytes((ivec){0}, right->rows[k] ^ low, four);
  }
  return sums;
}

// The three functions above each give one row of a product.
static __attribute__((unused)) void tile_product(ivec (*multiply_row)(ivec, const ivec *, const stand_in_tile *), stand_in_tile *sums,
                                                 const stand_in_tile *left, const stand_in_tile *right) {
  trap_unless(sums != left && sums != right && left != right);
  trap_unless(sums->height == left->height && sums->row_bytes == right->row_bytes && left->row_bytes == 4 * right->height);
  for (int r = 0; r < sums->height; r++) sums->rows[r] = multiply_row(sums->rows[r], &left->rows[r], right);
}

#define TILE_READ(instruction, tile, from, stride) instruction(tile_register(tile), from, stride)
#define TILE_STORE(tile, to, stride) tilestored(tile_register(tile), to, stride)
#define TILE_ZERO(tile) memset(tile_register(tile)->rows, 0, sizeof tile_state->rows)
#define TILE_PRODUCT(instruction, sums, left, right) tile_product(instruction, tile_register(sums), tile_register(left), tile_register(right))
