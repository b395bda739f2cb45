// The instructions of AMX. There are eight tile registers, named by the constants 0 to 7, and each
// holds up to TILE_HEIGHT vectors. A task calls configure_tiles or shape_tiles before it uses any, and release_tiles after.
//
// A product adds left × right to sums, which are three different tiles. A row of left has up to 64 bytes
// of inputs. Row i of right has, in each output's lane, the weights that meet lane i of that row.
#pragma once

#include "bf16.h"

enum { TILE_HEIGHT = 16 };

// The processor's own layout. The palette is 1, and a tile that is not used has no rows and no bytes.
typedef struct {
  _Alignas(CACHE_LINE) uint8_t palette;
  uint8_t start_row, reserved[14];
  uint16_t row_bytes[16];
  uint8_t rows[16];
} tile_shapes;

INLINE void set_shape(tile_shapes *shapes, int tile, int rows, int row_bytes) { shapes->rows[tile] = rows, shapes->row_bytes[tile] = row_bytes; }

#if defined(STAND_INS)

#include "stand_ins_amx.h"

#else

// In assembly because GCC 12's intrinsics don't tell the compiler which memory they touch.
#define TILE_READ(instruction, tile, from, stride) \
  __asm__ volatile(#instruction " (%0,%1,1), %%tmm%c2" ::"r"(from), "r"((size_t)(stride)), "i"(tile) : "memory")
#define TILE_STORE(tile, to, stride) \
  __asm__ volatile("tilestored %%tmm%c2, (%0,%1,1)" ::"r"(to), "r"((size_t)(stride)), "i"(tile) : "memory")
#define TILE_ZERO(tile) __asm__ volatile("tilezero %%tmm%c0" ::"i"(tile))
#define TILE_PRODUCT(instruction, sums, left, right) \
  __asm__ volatile(#instruction " %%tmm%c2, %%tmm%c1, %%tmm%c0" ::"i"(sums), "i"(left), "i"(right))

INLINE void shape_tiles(const tile_shapes *shapes) { __asm__ volatile("ldtilecfg %0" ::"m"(*shapes)); }

// Tiles in use cost 8 KiB at each switch of threads, and keep an idle core from sleeping deeply.
INLINE void release_tiles(void) { __asm__ volatile("tilerelease"); }

#endif

// Gives all eight their full size.
INLINE void configure_tiles(void) {
  static const tile_shapes whole = {.palette = 1, .row_bytes = {[0 ... 7] = sizeof(vec)}, .rows = {[0 ... 7] = TILE_HEIGHT}};
  shape_tiles(&whole);
}

#define TILE_LOAD(tile, from, stride) TILE_READ(tileloadd, tile, from, stride)
// For rows that are not read again soon, and should displace nothing from the L1 cache.
#define TILE_STREAM(tile, from, stride) TILE_READ(tileloaddt1, tile, from, stride)
#define TILE_DOT_BF16(sums, left, right) TILE_PRODUCT(tdpbf16ps, sums, left, right)
// Both take left as signed bytes.
#define TILE_DOT_SIGNED(sums, left, right) TILE_PRODUCT(tdpbssd, sums, left, right)
#define TILE_DOT_UNSIGNED(sums, left, right) TILE_PRODUCT(tdpbsud, sums, left, right)
