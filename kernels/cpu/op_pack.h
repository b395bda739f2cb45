// Moving rows into a matrix's panels at load, and back out of them for an embedding.
#pragma once

INLINE size_t type_size(int type) { return type == TYPE_F32 ? 4 : type == TYPE_INT8 ? 1 : 2; }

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

// Where an output's first weight lies. Later ones follow at a stride of one row of the panel.
INLINE char *column_start(const matrix *m, int column) {
  int place = column % PANEL;
  if (m->encoding == TYPE_BF16) place = place % LANES * 2 + place / LANES;
  return m->panels + column / PANEL * m->panel_bytes + place * (m->encoding == TYPE_INT8 ? 4 : type_size(m->encoding));
}

// The factor that takes a largest magnitude to 127. Zeros and subnormals become zeros.
INLINE float int8_factor(float largest) { return largest > 0x1p-120f ? 127 / largest : 0; }

// Returns the row's scale.
INLINE float pack_int8_row(char *column, const char *row, int n, int type) {
  vec magnitudes = {0}, not_finite = {0};
  for (int k = 0; k < n; k += LANES) {
    vec x = load_stored(row + k * type_size(type), n - k, type);
    magnitudes = v_max(v_abs(x), magnitudes);
    not_finite += x - x;
  }
  float largest = v_largest(magnitudes), factor = int8_factor(largest);
  for (int k = 0; k < n; k += LANES) {
    char bytes[LANES];
    v_store_bytes(bytes, v_round(load_stored(row + k * type_size(type), n - k, type) * factor) + 128);
    UNROLLED for (int i = 0; i < LANES; i += 4) memcpy(column + (size_t)(k + i) * PANEL, bytes + i, 4);
  }
  return largest / 127 + v_sum(not_finite);  // a NaN weight must not turn into a plausible number
}

static void pack_task(const void *argument, int task, int thread) {
  const pack_job *job = argument;
  const matrix *m = &job->m;
  for (int i = 0; i < job->rows; i++) {
    int column = job->first_row + i;
    if (m->activation == ACTIVATION_SWIGLU) {
      int output = column % job->gate_rows;
      column = output / LANES * PANEL + column / job->gate_rows * LANES + output % LANES;
    }
    const char *from = job->source + (size_t)i * m->inputs * type_size(job->source_type);
    char *to = column_start(m, column);
    size_t inputs = m->inputs;
    m->bias[column] = job->bias ? job->bias[i] : 0;
    m->scales[column] = 1;
    if (m->encoding == TYPE_INT8) {
      m->scales[column] = pack_int8_row(to, from, m->inputs, job->source_type);
    } else if (m->encoding == TYPE_F32) {
      for (size_t k = 0; k < inputs; k++) memcpy(to + k * PANEL * 4, from + k * 4, 4);
    } else {
      for (size_t k = 0; k < inputs; k++) memcpy(to + k * PANEL * 2, from + k * 2, 2);
    }
  }
}

// Reads LANES of an output's weights, from input k on. The panel's padding makes that safe.
INLINE vec unpack(const matrix *m, int column, size_t k) {
  const char *from = column_start(m, column) + k * PANEL * type_size(m->encoding);
  if (m->encoding == TYPE_INT8) {
    ivec x = {0};
    for (int i = 0; i < LANES; i++) x[i] = (uint8_t)from[i / 4 * 4 * PANEL + i % 4] - 128;
    return v_from_int(x) * m->scales[column];
  }
  char stored[sizeof(vec)];
  for (int i = 0; i < LANES; i++) {
    if (m->encoding == TYPE_F32) {
      memcpy(stored + i * 4, from + i * 4 * PANEL, 4);
    } else {
      memcpy(stored + i * 2, from + i * 2 * PANEL, 2);
    }
  }
  return load_stored(stored, LANES, m->encoding);
}

static void embed_task(const void *argument, int row, int thread) {
  const embed_job *job = argument;
  float *out = row_of(job->out, row);
  for (int k = 0, n = job->out.width; k < n; k += LANES) {
    vec x = unpack(&job->table, job->ids[row], k);
    v_store_first(out + k, n - k, job->accumulate ? x + v_load_first(out + k, n - k, 0) : x);
  }
}
