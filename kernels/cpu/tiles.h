// The instructions of AMX. There are eight tile registers, named by the constants 0 to 7, and each
// holds TILE_HEIGHT vectors. A task calls configure_tiles before it uses any, and release_tiles after.
//
// A product adds left × right to sums, which are three different tiles. A row of left has 64 bytes
// of inputs. Row i of right has, in each output's lane, the weights that meet lane i of that row.
#pragma once

#include "bf16.h"

enum { TILE_HEIGHT = 16 };

#if defined(STAND_INS)

#include "stand_ins_tiles.h"

#else

// In assembly because GCC 12's intrinsics don't tell the compiler which memory they touch.
#define TILE_LOAD(tile, from, stride) \
  __asm__ volatile("tileloadd (%0,%1,1), %%tmm%c2" ::"r"(from), "r"((size_t)(stride)), "i"(tile) : "memory")
#define TILE_STORE(tile, to, stride) \
  __asm__ volatile("tilestored %%tmm%c2, (%0,%1,1)" ::"r"(to), "r"((size_t)(stride)), "i"(tile) : "memory")
#define TILE_ZERO(tile) __asm__ volatile("tilezero %%tmm%c0" ::"i"(tile))
#define TILE_PRODUCT(instruction, sums, left, right) \
  __asm__ volatile(#instruction " %%tmm%c2, %%tmm%c1, %%tmm%c0" ::"i"(sums), "i"(left), "i"(right))

INLINE void configure_tiles(void) {
  static const _Alignas(CACHE_LINE) struct {
    uint8_t palette, start_row, reserved[14];
    uint16_t row_bytes[16];
    uint8_t rows[16];
  } configuration = {.palette = 1, .row_bytes = {[0 ... 7] = sizeof(vec)}, .rows = {[0 ... 7] = TILE_HEIGHT}};
  __asm__ volatile("ldtilecfg %0" ::"m"(configuration));
}

// Tiles in use cost 8 KiB at each switch of threads, and keep an idle core from sleeping deeply.
INLINE void release_tiles(void) { __asm__ volatile("tilerelease"); }

#endif

#define TILE_DOT_BF16(sums, left, right) TILE_PRODUCT(tdpbf16ps, sums, left, right)
// Both take left as signed bytes.
#define TILE_DOT_SIGNED(sums, left, right) TILE_PRODUCT(tdpbssd, sums, left, right)
#define TILE_DOT_UNSIGNED(sums, left, right) TILE_PRODUCT(tdpbsud, sums, left, right)
