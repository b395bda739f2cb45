// Moving rows into a matrix's panels at load, and back out of them for an embedding.
#pragma once

#include "operands.h"

// Widens the first n numbers at p, and fills the other lanes with zeros.
INLINE vec load_stored(const char *p, int n, int type) {
  char padded[sizeof(vec)];
  if (n < LANES) {
    memset(padded, 0, sizeof padded);
    p = memcpy(padded, p, n * type_size(type));
  }
  if (type == TYPE_F32) return v_load(p);
  if (type == TYPE_F16) return v_load_f16(p);
  typedef uint16_t halves __attribute__((vector_size(sizeof(vec) / 2)));
  halves h;
  memcpy(&h, p, sizeof h);
  return (vec)(__builtin_convertvector(h, uvec) << 16);
}

// Where an output's first weight lies, in types of whole bytes. Later ones follow as jobs.h says.
INLINE char *column_start(const matrix *m, int column) {
  int place = column % PANEL;
  if (m->encoding == TYPE_BF16) place = m->parts ? 2 * place : place % LANES * 2 + place / LANES;
  return m->panels + column / PANEL * m->panel_bytes + place * (m->encoding == TYPE_I8 ? 4 : type_size(m->encoding));
}

// I8_FLIP, for a weight in each lane.
INLINE ivec i8_flips(void) { return (ivec)(I8_FLIP >> (uvec)(v_lane_numbers() % 4 * 8) & 0xff); }

// The functions that pack a row return its scale.
INLINE float round_to_i8(char *column, const char *row, int n, int type) {
  vec magnitudes = {0}, not_finite = {0};
  for (int k = 0; k < n; k += LANES) {
    vec x = load_stored(row + k * type_size(type), n - k, type);
    magnitudes = v_max(v_abs(x), magnitudes);
    not_finite += x - x;
  }
  float largest = v_largest(magnitudes), factor = int8_factor(largest);
  for (int k = 0; k < n; k += LANES) {
    char bytes[LANES];
    v_store_bytes(bytes, v_round(load_stored(row + k * type_size(type), n - k, type) * factor) ^ i8_flips());
    UNROLLED for (int i = 0; i < LANES; i += 4) memcpy(column + (size_t)(k + i) * PANEL, bytes + i, 4);
  }
  return largest / 127 + v_sum(not_finite);  // a NaN weight must not turn into a plausible number
}

INLINE float float_at(const char *p, int i) {
  float x;
  memcpy(&x, p + i * sizeof x, sizeof x);
  return x;
}

// Codes come padded to a multiple of four bytes, and the inputs that the padding meets are zeros.
INLINE float pack_i8(char *column, const char *row, const char *codes, size_t n) {
  for (size_t k = 0; k < n; k += 4) {
    uint32_t four;
    memcpy(&four, codes + k, 4);
    four ^= I8_FLIP;
    memcpy(column + k * PANEL, &four, 4);
  }
  return float_at(row, 0);
}

// Puts eight codes in the order 0 4 1 5 2 6 3 7, by swapping the middle bytes and then the middle codes of each half.
INLINE uint32_t interleave_codes(uint32_t x) {
  x = (x & 0xff0000ff) | (x & 0x0000ff00) << 8 | (x >> 8 & 0x0000ff00);
  return (x & 0xf00ff00f) | (x & 0x00f000f0) << 4 | (x >> 4 & 0x00f000f0);
}

// Moves a group of n codes into their column.
INLINE void pack_nibbles(char *column, const char *codes, int n) {
  for (int k = 0; k < n; k += 8, codes += 4, column += 4 * PANEL) {
    uint32_t eight;
    memcpy(&eight, codes, 4);
    eight = interleave_codes(eight);
    memcpy(column, &eight, 4);
  }
}

// The row's scale is the power of two that takes its groups' scales to the top of half precision's
// range. An F16 or BF16 scale then stays exact, unless another in its row is 2^28 times as large.
INLINE float pack_u4(const matrix *m, int column, const char *row, const char *codes) {
  int groups = m->inputs / m->group, place = column % PANEL, exponent;
  float largest = 0x1p-100f, not_finite = 0;
  for (int g = 0; g < groups; g++) {
    float scale = float_at(row, 2 * g);
    largest = larger(fabsf(scale), largest), not_finite += scale - scale;
  }
  frexpf(largest, &exponent);
  float factor = ldexpf(1, 15 - exponent);
  char *to = m->panels + column / PANEL * m->panel_bytes;
  for (int g = 0; g < groups; g++) {
    uint16_t halves[LANES];
    v_store_f16(halves, v_splat(float_at(row, 2 * g) * factor));
    memcpy(to + place * sizeof *halves, halves, sizeof *halves);
    to[ZERO_POINTS + place] = (char)float_at(row, 2 * g + 1);
    to += GROUP_HEADER * PANEL;
    pack_nibbles(to + 4 * place, codes + g * m->group / 2, m->group);
    to += m->group / 2 * PANEL;
  }
  return 1 / factor + not_finite;
}

// The kernels read each code doubled, so each scale is halved, by lowering its exponent by one.
INLINE float pack_mx4(const matrix *m, int column, const char *row, const char *codes) {
  int blocks = m->inputs / SHORT_CHUNK, place = column % PANEL;
  char *panel = m->panels + column / PANEL * m->panel_bytes;
  for (int b = 0; b < blocks; b++) panel[b * PANEL + place] = (char)max((uint8_t)row[b] - 1, 0);
  pack_nibbles(panel + blocks * PANEL + 4 * place, codes, m->inputs);
  return 1;
}

INLINE void spread(char *column, const char *numbers, size_t n, size_t size) {
  for (size_t k = 0; k < n; k++) memcpy(column + k * PANEL * size, numbers + k * size, size);
}

// A last number without a partner keeps the panel's zero beside it.
INLINE void spread_pairs(char *column, const char *numbers, size_t n) {
  spread(column, numbers, n / 2, 4);
  if (n % 2) memcpy(column + n / 2 * PANEL * 4, numbers + (n - 1) * 2, 2);
}

INLINE float pack_row(const pack_job *job, int column, const char *row) {
  const matrix *m = &job->m;
  const char *numbers = row + job->scale_bytes;
  char *to = column_start(m, column);
  switch (m->encoding) {
    case TYPE_I8:
      if (job->source_type == TYPE_I8) return pack_i8(to, row, numbers, m->inputs);
      return round_to_i8(to, row, m->inputs, job->source_type);
    case TYPE_U4:
      return pack_u4(m, column, row, numbers);
    case TYPE_MX4:
      return pack_mx4(m, column, row, numbers);
    case TYPE_F8:
      spread(to, numbers, m->inputs, 1);
      return float_at(row, 0) * F8_DIVISOR;
    case TYPE_F32:
      spread(to, numbers, m->inputs, 4);
      return 1;
    default:
      if (m->parts) {
        spread_pairs(to, numbers, m->inputs);
      } else {
        spread(to, numbers, m->inputs, 2);
      }
      return 1;
  }
}

static void pack_task(const void *argument, int task, int thread) {
  const pack_job *job = argument;
  const matrix *m = &job->m;
  for (int i = 0; i < job->rows; i++) {
    int column = job->first_row + i;
    if (is_gated(m)) {
      int output = column % job->gate_rows;
      column = output / LANES * PANEL + column / job->gate_rows * LANES + output % LANES;
    }
    m->bias[column] = job->bias ? job->bias[i] : 0;
    m->scales[column] = pack_row(job, column, job->source + i * job->row_bytes);
  }
}

// Reads LANES of an output's weights, from input k on. The panel's padding makes that safe.
INLINE vec unpack(const matrix *m, int column, size_t k) {
  const char *from = column_start(m, column) + k * PANEL * type_size(m->encoding);
  if (m->encoding == TYPE_I8) {
    uint32_t fours[LANES / 4];
    UNROLLED for (int i = 0; i < LANES / 4; i++) memcpy(&fours[i], from + i * 4 * PANEL, 4), fours[i] ^= I8_FLIP ^ 0x80808080u;
    return v_from_int(v_load_bytes(fours) - 128) * m->scales[column];
  }
  if (m->encoding == TYPE_F32) {
    vec x = {0};
    UNROLLED for (int i = 0; i < LANES; i++) x[i] = float_at(from, i * PANEL);
    return x;
  }
  uint16_t halves[LANES];
  size_t partner = m->parts ? 2 : 2 * PANEL;
  UNROLLED for (int i = 0; i < LANES; i++) memcpy(&halves[i], from + i / 2 * 4 * PANEL + i % 2 * partner, 2);
  return load_stored((const char *)halves, LANES, m->encoding);
}

static void embed_task(const void *argument, int row, int thread) {
  const embed_job *job = argument;
  float *out = row_of(job->out, row);
  for (int k = 0, n = job->out.width; k < n; k += LANES) {
    vec x = unpack(&job->table, job->ids[row], k);
    v_store_first(out + k, n - k, job->accumulate ? x + v_load_first(out + k, n - k, 0) : x);
  }
}
