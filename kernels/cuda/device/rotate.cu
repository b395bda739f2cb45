// Normalises and rotates queries and keys, and puts them and the values where attention reads them.
// A run of lanes shares a head, each with eight dimensions of its first half and their partners.
#include "epilogue.cuh"
#include "heads.cuh"
#include "reduce.cuh"

constexpr float MAX_F16 = 65504;

struct HeadShare {
  int size, start[2], count[2];

  INLINE HeadShare(int size, int lane) : size(size) {
    const int half = (size + 1) / 2;
    start[0] = 8 * lane, count[0] = half - start[0];
    start[1] = start[0] + half, count[1] = size - start[1];
  }

  template <class T> INLINE void read(Eight (&x)[2], const T* head) const {
    UNROLL for (int half = 0; half < 2; half++) {
      x[half] = size % 16 == 0 && count[half] > 0 ? load(head + start[half]) : load_some(head + start[half], count[half]);
    }
  }

  // Reads the head that starts at a feature of a raw matmul.
  INLINE void read_scaled(Eight (&x)[2], const bf16* row, int feature, const Scaling& scaling) const {
    read(x, row + feature);
    Eight by[2];
    if (scaling.scales) read(by, scaling.scales + feature), x[0] *= by[0], x[1] *= by[1];
    if (scaling.token_scales) x[0] *= scaling.token_scales[blockIdx.x], x[1] *= scaling.token_scales[blockIdx.x];
    if (scaling.bias) read(by, scaling.bias + feature), x[0] += by[0], x[1] += by[1];
  }

  template <class T> INLINE void write(T* head, Eight (&x)[2], int stride) const {
    UNROLL for (int half = 0; half < 2; half++) {
      size % 16 == 0 && count[half] > 0 ? store(head + start[half], x[half]) : store_some(head + start[half], x[half], count[half]);
    }
    _Pragma("unroll 1") for (int i = size; i < stride && start[0] == 0; i++) head[i] = {};
  }
};

#define PARAMETERS(Cached)                                                                                       \
  const int *slots, const bf16 *__restrict__ qkv, int qkv_stride, f16 *__restrict__ queries,                     \
      Cached *__restrict__ cache, int head_count, int kv_count, int head_size, int page_size, int lanes,         \
      const float *__restrict__ rotations, const float *query_gain, float query_epsilon, const float *key_gain, \
      float key_epsilon, float key_factor, float value_factor, const float *scales, const float *token_scales, \
      const float *bias
#define ARGUMENTS                                                                                               \
  slots, qkv, qkv_stride, queries, cache, head_count, kv_count, head_size, page_size, lanes, rotations, query_gain, \
      query_epsilon, key_gain, key_epsilon, key_factor, value_factor, scales, token_scales, bias

template <class Cached> INLINE void rotate_store(PARAMETERS(Cached)) {
  const Heads heads{head_count, kv_count, head_size, page_size};
  const i64 row = blockIdx.x;
  const int slot = slots[row];
  if (slot < 0) return;

  // Spare lanes repeat the last head, so that the warp stays whole for its reductions.
  const int thread = blockIdx.y * blockDim.x + threadIdx.x, head = min(thread / lanes, head_count + kv_count - 1);
  const bool spare = head != thread / lanes, is_key = head >= head_count;
  const HeadShare share(head_size, thread % lanes);
  Eight x[2], value[2] = {};
  const Scaling scaling{scales, token_scales, bias};
  share.read_scaled(x, qkv + row * qkv_stride, head * head_size, scaling);
  if (is_key) share.read_scaled(value, qkv + row * qkv_stride, (head + kv_count) * head_size, scaling);

  if (query_gain || key_gain) {
    float squares = 0;
    UNROLL for (int i = 0; i < 16; i++) squares += x[i / 8][i % 8] * x[i / 8][i % 8];
    const float scale = rsqrtf(reduce_lanes(squares, Sum(), lanes) / head_size + (is_key ? key_epsilon : query_epsilon));
    if (const float* gains = is_key ? key_gain : query_gain) {
      Eight gain[2];
      share.read(gain, gains);
      UNROLL for (int i = 0; i < 16; i++) x[i / 8][i % 8] *= scale * gain[i / 8][i % 8];
    }
  }
  if (rotations) {
    Eight turn[2];  // the cosines, and the sines
    share.read(turn, rotations + row * head_size);
    UNROLL for (int i = 0; i < 8; i++) {
      const float first = x[0][i], second = x[1][i];
      x[0][i] = first * turn[0][i] - second * turn[1][i];
      x[1][i] = second * turn[0][i] + first * turn[1][i];
    }
  }

  if (is_key) {
    UNROLL for (int half = 0; half < 2; half++) x[half] *= key_factor, value[half] *= value_factor;
  }

  // A tensor core multiplies masked values by zero, which would spread a NaN to rows that don't
  // see it. So any NaN moves to the key's first dimension, from where it reaches the score, which
  // the mask replaces. An overflow of F16 goes the same way, so that its request fails; E4M3 saturates.
  const float cached_limit = sizeof(Cached) == 1 ? INF : MAX_F16, limit = is_key ? cached_limit : MAX_F16;
  int broken = 0;
  UNROLL for (int i = 0; i < 16; i++) {
    float& number = value[i / 8][i % 8];
    if (!(fabsf(number) <= cached_limit && fabsf(x[i / 8][i % 8]) <= limit)) broken = 1, number = 0;
  }
  if (reduce_lanes(broken, Largest(), lanes) && thread % lanes == 0) x[0][0] = __uint_as_float(0x7fffffff);

  const int stride = heads.stride<Cached>();
  if (spare) return;
  if (!is_key) return share.write(queries + (row * head_count + head) * stride, x, stride);
  Cached* key = cache + i64(heads.key_index(slot / page_size, head - head_count, slot % page_size)) * stride;
  share.write(key, x, stride);
  share.write(key + page_size * stride, value, stride);
}

KERNEL(128) rotate_store_f16(PARAMETERS(f16)) { rotate_store(ARGUMENTS); }
KERNEL(128) rotate_store_fp8(PARAMETERS(e4m3)) { rotate_store(ARGUMENTS); }
