// The two sides of a linear layer's matmul, once they are packed: tiles of inputs, and panels of weights.
#pragma once

typedef struct {
  int first, rows;
  char *packed;
  chunk_scale *scales;
} input_tile;

INLINE bool is_integer(int type) { return type == TYPE_I8 || is_nibbles(type) || type == TYPE_SPREAD_U4; }

INLINE size_t input_size(int type) { return is_integer(type) ? 1 : sizeof(float); }

INLINE input_tile tile_of(const linear_job *job, int index) {
  size_t first = index * job->height + min(index, job->taller), inputs = first * job->m.depth;
  return (input_tile){
      .first = first,
      .rows = job->height + (index < job->taller),
      .packed = job->packed + inputs * (job->m.parts ? job->m.parts * sizeof(uint16_t) : input_size(job->m.encoding)),
      .scales = job->scales + (inputs >> __builtin_ctz(job->m.chunk)),
  };
}

// The factor that takes a largest magnitude to 127. Zeros and subnormals become zeros.
INLINE float int8_factor(float largest) { return largest > 0x1p-120f ? 127 / largest : 0; }

INLINE bool is_gated(const matrix *m) {
  return m->activation == ACTIVATION_SWIGLU || m->activation == ACTIVATION_GEGLU || m->activation == ACTIVATION_CLAMPED;
}

enum { ZERO_POINTS = 2 * PANEL };  // where they start in a group's header

// One vector's scales, from those of a chunk's group.
INLINE vec weight_scales(const char *header, int vector, int type) {
  if (type == TYPE_MX4) return (vec)(v_load_bytes(header + vector * LANES) << 23);
  return v_load_f16(header + vector * sizeof(vec) / 2);
}
