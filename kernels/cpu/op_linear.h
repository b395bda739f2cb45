// Linear layers in vector registers: multiply each tile of packed inputs by each panel.
#pragma once

#include "epilogue.h"
#include "operands.h"
#include "prefetch.h"
#include "share.h"
#include "floats.h"

// From each of a task's panels to the next.
INLINE size_t panel_gap(const matrix *m, int panels) { return panels == QUARTERS ? m->panel_count / QUARTERS : 1; }

// Inputs that a matmul passes between prefetches.
INLINE int prefetch_interval(int type, int chunk) { return type == TYPE_I8 ? CHUNK : is_integer(type) ? chunk : CHUNK / 2; }

INLINE void float_matmul(vec *out, int rows, int panels, input_tile tile, const char *panel, const matrix *m, int type, stream ahead) {
  vec sums[TILE_ROWS][2];
  const float *inputs = (const float *)tile.packed;
  size_t depth = m->depth, stride = PANEL * type_size(type), panel_bytes = panel_gap(m, panels) * m->panel_bytes;
  UNROLLED for (int i = 0; i < panels * rows; i++) sums[i][0] = sums[i][1] = (vec){0};
  if (panels == QUARTERS) {
    for (size_t k = 0, steps = CACHE_LINE / stride; k < depth; k += steps, panel += CACHE_LINE) {
      UNROLLED for (int p = 0; p < panels; p++) {
        prefetch_beyond(panel + p * panel_bytes);
        multiply_floats(sums + p, 1, inputs + k, 0, panel + p * panel_bytes, stride, type, steps, NULL);
      }
    }
  } else {
    for (size_t k = 0; k < depth; k += CHUNK) {
      for (size_t half = k; half < k + CHUNK; half += CHUNK / 2) {
        prefetch_stream(&ahead);
        multiply_floats(sums, rows, inputs + k * rows + (half - k), CHUNK, panel + half * stride, stride, type, CHUNK / 2, NULL);
      }
    }
  }
  UNROLLED for (int i = 0; i < panels * rows; i++) out[2 * i] = sums[i][0], out[2 * i + 1] = sums[i][1];
}

// Sums stay integers for a chunk, and are then scaled into out.
INLINE void integer_matmul(vec *out, int rows, int panels, input_tile tile, const char *panel, const matrix *m, int type,
                           int chunk, stream ahead) {
  size_t depth = m->depth, panel_bytes = panel_gap(m, panels) * m->panel_bytes, within_group = m->group - 1;
  const char *header = panel;
  if (type == TYPE_MX4) panel += depth / chunk * PANEL;
  clear_vectors(out, panels * rows * 2);
  for (size_t k = 0; k < depth; k += chunk, tile.scales += rows, panel += chunk * PANEL / (is_nibbles(type) ? 2 : 1)) {
    __asm__ volatile("" ::: "memory");  // or GCC tries to keep out in registers too, and spills it
    if (panels != QUARTERS && k % prefetch_interval(type, chunk) == 0) prefetch_stream(&ahead);
    if (has_zero_points(type) && (k & within_group) == 0) header = panel, panel += GROUP_HEADER * PANEL;
    ivec sums[TILE_ROWS][2];
    const char *inputs = tile.packed + k * rows * input_size(type), *zeros = has_zero_points(type) ? header + ZERO_POINTS : NULL;
    multiply_integers(sums, rows, panels, chunk, inputs, tile.scales, panel, zeros, panel_bytes, type);
    vec scales[2 * QUARTERS];
    UNROLLED for (int v = 0; v < 2 * panels; v++) {
      scales[v] = type != TYPE_I8 ? weight_scales(header + v / 2 * panel_bytes, v % 2, type) : v_splat(1);
    }
    if (type == TYPE_MX4) header += PANEL;
    UNROLLED for (int r = 0; r < rows; r++) {
      vec scale = v_splat(tile.scales[r].scale);
      UNROLLED for (int v = 0; v < 2 * panels; v++) {
        int i = v / 2 * rows + r;
        vec *sum = &out[2 * i + v % 2];
        *sum = v_fma(v_from_int(sums[i][v % 2]), type != TYPE_I8 ? scale * scales[v] : scale, *sum);
      }
    }
  }
}

// A matmul leaves its sums in out as [panel][row][vector].
typedef void (*matmul_fn)(vec *out, const input_tile *tile, const char *panel, const matrix *m, stream ahead);

// There is one for each encoding, and others for U4 in short chunks.
enum { SHORT_U4 = TYPE_SPREAD_U4 + 1, SHORT_SPREAD_U4, MATMUL_KINDS };

#define EACH_INTEGER_MATMUL(X, rows, panels)                                                                 \
  X(TYPE_I8, rows, panels, integer_matmul(out, rows, panels, *tile, panel, m, TYPE_I8, I8_CHUNK, ahead))     \
  X(TYPE_U4, rows, panels, integer_matmul(out, rows, panels, *tile, panel, m, TYPE_U4, CHUNK, ahead))        \
  X(SHORT_U4, rows, panels, integer_matmul(out, rows, panels, *tile, panel, m, TYPE_U4, SHORT_CHUNK, ahead)) \
  X(TYPE_MX4, rows, panels, integer_matmul(out, rows, panels, *tile, panel, m, TYPE_MX4, SHORT_CHUNK, ahead))
#define EACH_MATMUL(X, rows, panels)                                                             \
  X(TYPE_F32, rows, panels, float_matmul(out, rows, panels, *tile, panel, m, TYPE_F32, ahead))   \
  X(TYPE_F16, rows, panels, float_matmul(out, rows, panels, *tile, panel, m, TYPE_F16, ahead))   \
  X(TYPE_BF16, rows, panels, float_matmul(out, rows, panels, *tile, panel, m, TYPE_BF16, ahead)) \
  X(TYPE_F8, rows, panels, float_matmul(out, rows, panels, *tile, panel, m, TYPE_F8, ahead))     \
  EACH_INTEGER_MATMUL(X, rows, panels)
#define EACH_SPREAD_MATMUL(X, rows, panels)                                                                         \
  X(TYPE_SPREAD_U4, rows, panels, integer_matmul(out, rows, panels, *tile, panel, m, TYPE_SPREAD_U4, CHUNK, ahead)) \
  X(SHORT_SPREAD_U4, rows, panels, integer_matmul(out, rows, panels, *tile, panel, m, TYPE_SPREAD_U4, SHORT_CHUNK, ahead))
#if HAS_QUARTERS
#define EACH_QUARTERS_MATMUL(X) EACH_MATMUL(X, 1, QUARTERS)
#else
#define EACH_QUARTERS_MATMUL(X)
#endif

#define DEFINE_MATMUL(kind, rows, panels, call)                                                                       \
  static void matmul_##kind##_##rows##x##panels(vec *out, const input_tile *tile, const char *panel, const matrix *m, \
                                                stream ahead) {                                                       \
    call;                                                                                                             \
  }
#define LIST_MATMUL(kind, rows, panels, call) [panels - 1][rows][kind] = matmul_##kind##_##rows##x##panels,
#define DEFINE_MATMULS(rows) EACH_MATMUL(DEFINE_MATMUL, rows, 1)
#define DEFINE_WIDE_MATMULS(rows) EACH_INTEGER_MATMUL(DEFINE_MATMUL, rows, 2)
#define LIST_MATMULS(rows) EACH_MATMUL(LIST_MATMUL, rows, 1)
#define LIST_WIDE_MATMULS(rows) EACH_INTEGER_MATMUL(LIST_MATMUL, rows, 2)
#define DEFINE_SPREAD_MATMULS(rows) EACH_SPREAD_MATMUL(DEFINE_MATMUL, rows, 1)
#define LIST_SPREAD_MATMULS(rows) EACH_SPREAD_MATMUL(LIST_MATMUL, rows, 1)
#if WIDE_ROWS  // sets with wide tiles gain little from spreading codes
#define EACH_SPREAD_HEIGHT(X)
#else
#define EACH_SPREAD_HEIGHT EACH_TILE_HEIGHT
#endif

EACH_SPREAD_HEIGHT(DEFINE_SPREAD_MATMULS)
EACH_TILE_HEIGHT(DEFINE_MATMULS)
EACH_WIDE_HEIGHT(DEFINE_WIDE_MATMULS)
EACH_QUARTERS_MATMUL(DEFINE_MATMUL)
static const matmul_fn matmuls[QUARTERS][TILE_ROWS + 1][MATMUL_KINDS] = {
    EACH_SPREAD_HEIGHT(LIST_SPREAD_MATMULS) EACH_TILE_HEIGHT(LIST_MATMULS) EACH_WIDE_HEIGHT(LIST_WIDE_MATMULS) EACH_QUARTERS_MATMUL(LIST_MATMUL)};

INLINE matmul_fn matmul_for(const matrix *m, int rows, int panels) {
  int kind = m->encoding;
  if (has_zero_points(kind) && m->chunk == SHORT_CHUNK) kind = kind == TYPE_U4 ? SHORT_U4 : SHORT_SPREAD_U4;
  return matmuls[panels - 1][rows][kind];
}

// Copies a panel of U4 with a byte for each code, so that its tiles don't each mask and shift them.
INLINE matrix spread_codes(char *to, const char *from, matrix m) {
  for (int groups = m.depth / m.group; groups > 0; groups--) {
    memcpy(to, from, GROUP_HEADER * PANEL);
    to += GROUP_HEADER * PANEL, from += GROUP_HEADER * PANEL;
    for (int k = 0; k < m.group; k += 8, from += 2 * sizeof(vec), to += 4 * sizeof(vec)) {
      UNROLLED for (int i = 0; i < 4; i++) v_store(to + i * sizeof(vec), (vec)v_load_nibbles(from + i % 2 * sizeof(vec), i / 2 * 4, TYPE_U4));
    }
  }
  m.encoding = TYPE_SPREAD_U4;
  return m;
}

INLINE void multiply_quarters(const linear_job *job, int panel) {
  const matrix *m = &job->m;
  input_tile tile = tile_of(job, 0);
  vec sums[2 * QUARTERS];
  matmul_for(m, 1, QUARTERS)(sums, &tile, m->panels + panel * m->panel_bytes, m, (stream){0});
  for (int p = 0; p < QUARTERS; p++) tile_epilogue(job, sums + 2 * p, tile, panel + p * panel_gap(m, QUARTERS));
}

static void linear_task(const void *argument, int task, int thread) {
  const linear_job *job = argument;
  const matrix *m = &job->m;
  if (HAS_QUARTERS && job->span == QUARTERS) {
    multiply_quarters(job, task);
    return;
  }
  task_share share = share_of(job, task);
  int prefetches = ceil_div(m->depth, prefetch_interval(m->encoding, m->chunk));
  stream ahead = weights_ahead(job, share, prefetches);
  matrix spread;
  if (job->spread) {
    char *own = job->spread + thread * 2 * m->panel_bytes;
    spread = spread_codes(own, share.weights, *m);
    m = &spread, share.weights = own;
  }
  for (int i = 0; i < share.tiles; i++, ahead.position += (size_t)prefetches * ahead.step) {
    input_tile tile = tile_of(job, share.first + i);
    matmul_fn matmul = matmul_for(m, tile.rows, job->span);
    prefetch_outputs(job, tile, share.panel);
    vec sums[2 * TILE_ROWS];
    matmul(sums, &tile, share.weights, m, ahead);
    for (int p = 0; p < job->span; p++) tile_epilogue(job, sums + p * 2 * tile.rows, tile, share.panel + p);
  }
}
