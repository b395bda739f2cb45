// Paged attention after FlashAttention-2: tiles of keys and values stream through shared memory,
// and each warp keeps a running softmax for 16 queries in registers.
//
// A block takes one KVSplit for one KV head. Its queries are the split's rows times the heads that
// share that KV head, so a group's branches read their shared pages once between them. Where the
// queries are too few for every warp, the warps divide each tile's keys instead.
#pragma once
#include "partial.cuh"
#include "reduce.cuh"
#include "step.cuh"
#include "tiles.cuh"

struct Layer {
  const Step* step;
  const Plan* plan;
  bf16* out;
  int out_stride;
  const f16* queries;
  const void* cache;
  Partials partials;
  const float* sinks;  // or null
  Heads heads;
  int window;   // positions that a query sees
  int ahead;    // how many of those follow its own: none, except in an encoder
  float scale;  // of scores, for powers of two
  float value_scale;
};

// SIZE is the largest head that fits; the dimensions beyond a smaller one are zeros.
//
// An FP8 cache is widened to F16 in registers. A lane gets four bytes where it would get two
// numbers, and takes them as its even and its odd ones. That shuffles each 16 dimensions, so the
// queries are read in the same order, and the results are put back as they are written.
template <class Cached, int SIZE, int WARPS, int KEY_WARPS> class Attention {
  static constexpr int KEYS = SIZE <= 128 ? 64 : 32, WARP_KEYS = KEYS / KEY_WARPS, COPIED_KEYS = KEYS / WARPS;
  static constexpr bool FP8 = sizeof(Cached) == 1;
  static constexpr int CHUNK = 16 / sizeof(Cached);  // dimensions in 16 bytes
  using KeyTile = Tile<KEYS, SIZE * sizeof(Cached)>;  // and the same for values
  static constexpr int STAGE_BYTES = 2 * KeyTile::BYTES;
  // Registers have room for only some of a very large head's query. The rest is read for each tile.
  static constexpr int HELD_STEPS = SIZE <= 128 ? SIZE / 16 : 4;

  const Layer& layer;
  const KVSplit& split;
  const int kv_head, sharing = layer.heads.count / layer.heads.kv_count, query_count = split.rows * sharing;
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const int warp_query = warp / KEY_WARPS * 16, warp_key = warp % KEY_WARPS * WARP_KEYS;

  // A lane has a share of two queries: see FragmentSum.
  const u32* query_pairs[2];
  FragmentA queries[HELD_STEPS];
  FragmentSum sums[SIZE / 8] = {};
  int last_seen[2];
  float top[2] = {-INF, -INF}, mass[2] = {};

  INLINE int stride() const { return layer.heads.template stride<Cached>(); }
  INLINE int row_of(u32 query) const { return split.first_row + query / sharing; }
  INLINE int head_of(u32 query) const { return kv_head * sharing + query % sharing; }

  INLINE FragmentA read_queries(int step) const {
    FragmentA a;
    UNROLL for (int half = 0; half < 2; half++) {
      const u32* pairs = query_pairs[half] + 8 * step;
      if constexpr (FP8) {
        const uint2 four = 16 * step < stride() ? *(const uint2*)pairs : uint2{};
        a.at[half] = __byte_perm(four.x, four.y, 0x5410), a.at[half + 2] = __byte_perm(four.x, four.y, 0x7632);
      } else {
        a.at[half] = 16 * step < stride() ? pairs[0] : 0, a.at[half + 2] = 16 * step + 8 < stride() ? pairs[4] : 0;
      }
    }
    return a;
  }

  INLINE void find_queries() {
    UNROLL for (int half = 0; half < 2; half++) {
      const int query = min(warp_query + lane / 4 + 8 * half, query_count - 1);
      const i64 head = i64(row_of(query)) * layer.heads.count + head_of(query);
      query_pairs[half] = (const u32*)(layer.queries + head * stride()) + lane % 4 * (FP8 ? 2 : 1);
      last_seen[half] = layer.step->rows()[row_of(query)].position + layer.ahead;
    }
    UNROLL for (int step = 0; step < HELD_STEPS; step++) queries[step] = read_queries(step);
  }

  // Each lane looks after one of the keys that its warp copies from a tile.
  INLINE u32 own_key(int tile_start) const { return tile_start + warp * COPIED_KEYS + lane % COPIED_KEYS; }

  INLINE int find_page(const int* pages, int tile_start) const {
    return __ldg(pages + min(own_key(tile_start), split.end - 1) / layer.heads.page_size);
  }

  INLINE void copy_tile(u32 stage, int tile_start, int page) const {
    const u32 own = own_key(tile_start);
    const int found = own < split.end ? layer.heads.key_index(page, kv_head, own % layer.heads.page_size) : -1;
    const int chunk = lane % KeyTile::CHUNKS;
    UNROLL for (int first = 0; first < COPIED_KEYS; first += 32 / KeyTile::CHUNKS) {
      const int row = first + lane / KeyTile::CHUNKS, index = __shfl_sync(ALL_LANES, found, row);
      const Cached* key = (const Cached*)layer.cache + i64(index) * stride() + CHUNK * chunk;
      const u32 to = stage + KeyTile::offset(warp * COPIED_KEYS + row, chunk);
      const bool wanted = index >= 0 && CHUNK * chunk < stride();
      copy_async(to, key, wanted);
      copy_async(to + KeyTile::BYTES, key + layer.heads.page_size * stride(), wanted);
    }
    commit_copies();
  }

  using Scores = FragmentSum[WARP_KEYS / 8];

  static INLINE u32 even_bytes(u32 word) { return odd_e4m3<5>(word << 8); }
  static INLINE u32 odd_bytes(u32 word) { return odd_e4m3<5>(word); }

  // Only a key's first dimension need keep its NaN: see rotate.cu. That code alone carries into its sign bit.
  static INLINE FragmentB widen_keys(u32 word, int step) {
    const u32 nan = step == 0 ? ((word & 0x7f) + 1 & 0x80) << 7 : 0;
    return {even_bytes(word) | nan, odd_bytes(word)};
  }

  INLINE void score(Scores& scores, u32 keys) const {
    constexpr int LOAD_STEPS = FP8 ? 2 : 1;
    const u32 offset = offset_of_b<KeyTile>(warp_key, lane);
    UNROLL for (int first = 0; first < SIZE / 16; first += LOAD_STEPS) {
      FragmentA a[LOAD_STEPS];
      UNROLL for (int i = 0; i < LOAD_STEPS; i++) a[i] = first < HELD_STEPS ? queries[(first + i) % HELD_STEPS] : read_queries(first + i);
      UNROLL for (int n = 0; n < WARP_KEYS / 8; n += 2) {
        FragmentB b[2];
        load_matrices(b[0].at[0], b[0].at[1], b[1].at[0], b[1].at[1], keys + (offset ^ 32 * first / LOAD_STEPS) + 8 * n * KeyTile::ROW_BYTES);
        UNROLL for (int i = 0; i < 2 * LOAD_STEPS; i++) {
          multiply_add<f16>(scores[n + i % 2], a[i / 2], FP8 ? widen_keys(b[i % 2].at[i / 2], first + i / 2) : b[i % 2]);
        }
      }
    }
    UNROLL for (int i = 0; i < WARP_KEYS / 2; i++) scores[i / 4].at[i % 4] *= layer.scale;
  }

  INLINE void mask(Scores& scores, int tile_start) const {
    UNROLL for (int n = 0; n < WARP_KEYS / 8; n++) {
      UNROLL for (int i = 0; i < 4; i++) {
        const int key = tile_start + warp_key + 8 * n + lane % 4 * 2 + i % 2;
        const u32 age = last_seen[i / 2] - key;  // huge for a key beyond that
        if (key >= split.end || age >= layer.window) scores[n].at[i] = -INF;
      }
    }
  }

  // Turns scores into weights, and rescales what came before them to the new top.
  INLINE void weigh(Scores& scores) {
    UNROLL for (int half = 0; half < 2; half++) {
      float higher = top[half];
      UNROLL for (int i = 0; i < WARP_KEYS / 4; i++) higher = fmaxf(higher, scores[i / 2].at[2 * half + i % 2]);
      higher = reduce_lanes(higher, Largest(), 4);
      const float base = finite_top(higher), fade = fast_exp2(top[half] - base);
      top[half] = higher;
      mass[half] *= fade;
      UNROLL for (int i = 0; i < SIZE / 4; i++) sums[i / 2].at[2 * half + i % 2] *= fade;
      UNROLL for (int i = 0; i < WARP_KEYS / 4; i++) {
        float& weight = scores[i / 2].at[2 * half + i % 2];
        weight = fast_exp2(weight - base);
        mass[half] += weight;
      }
    }
  }

  INLINE void add_values(const Scores& weights, u32 values) {
    const u32 offset = offset_of_a<KeyTile>(warp_key, lane);
    UNROLL for (int step = 0; step < WARP_KEYS / 16; step++) {
      const float *left = weights[2 * step].at, *right = weights[2 * step + 1].at;
      const FragmentA a = {pair<f16>(left[0], left[1]), pair<f16>(left[2], left[3]), pair<f16>(right[0], right[1]), pair<f16>(right[2], right[3])};
      UNROLL for (int chunk = 0; chunk < KeyTile::CHUNKS; chunk += 2) {
        FragmentB b[2];
        load_transposed(b[0].at[0], b[0].at[1], b[1].at[0], b[1].at[1], values + (offset ^ 16 * chunk) + 16 * step * KeyTile::ROW_BYTES);
        UNROLL for (int i = 0; i < 2; i++) {
          if constexpr (FP8) {
            multiply_add<f16>(sums[2 * (chunk + i)], a, {even_bytes(b[i].at[0]), even_bytes(b[i].at[1])});
            multiply_add<f16>(sums[2 * (chunk + i) + 1], a, {odd_bytes(b[i].at[0]), odd_bytes(b[i].at[1])});
          } else {
            multiply_add<f16>(sums[chunk + i], a, b[i]);
          }
        }
      }
    }
  }

  // The warps' results meet in shared memory, which also lines them up for wide stores.
  INLINE void write() const {
    const Partials staged{(float*)shared_bytes, SIZE};
    UNROLL for (int half = 0; half < 2; half++) {
      float2* record = (float2*)staged.record(16 * warp + lane / 4 + 8 * half);
      UNROLL for (int n = 0; n < SIZE / 8; n++) {
        if constexpr (FP8) {
          const int first = n / 2 * 2, i = 2 * half + n % 2;
          record[4 * first + lane % 4 * 2 + n % 2] = {sums[first].at[i] * layer.value_scale, sums[first + 1].at[i] * layer.value_scale};
        } else {
          record[4 * n + lane % 4] = {sums[n].at[2 * half] * layer.value_scale, sums[n].at[2 * half + 1] * layer.value_scale};
        }
      }
      const float total = reduce_lanes(mass[half], Sum(), 4);
      if (lane % 4 == 0) record[SIZE / 2] = {top[half], total};
    }
    __syncthreads();

    const int dimension = threadIdx.x % (SIZE / 8) * 8, count = dimension < layer.heads.size ? query_count : 0;
    _Pragma("unroll 1") for (int query = threadIdx.x / (SIZE / 8); query < count; query += 32 * WARPS / (SIZE / 8)) {
      const int first = query / 16 * 16 * KEY_WARPS + query % 16, row = row_of(query), head = head_of(query);
      Partial result = staged.read(first, dimension);
      UNROLL for (int other = 1; other < KEY_WARPS; other++) result.absorb(staged.read(first + 16 * other, dimension));
      if (split.partial < 0) {
        result.write_result(layer.out + i64(row) * layer.out_stride, layer.heads, head, dimension, layer.sinks);
      } else {
        layer.partials.write(((*layer.step)[layer.plan->partials][row].first + split.partial) * layer.heads.count + head, dimension, result);
      }
    }
    __syncthreads();  // before the next split's tiles arrive
  }

 public:
  INLINE Attention(const Layer& layer, const KVSplit& split, int kv_head) : layer(layer), split(split), kv_head(kv_head) {}

  INLINE void run() {
    const int* pages = (*layer.step)[layer.plan->pages] + split.pages;
    const int earliest = split.earliest + layer.ahead, latest = split.latest + layer.ahead;  // of the last positions seen
    const int begin = max(split.begin, earliest + 1 - layer.window);
    // Every query sees every key in this range, so its tiles need no mask.
    const int clear_begin = latest + 1 - layer.window, clear_end = min(split.end, earliest + 1);

    u32 stage = 0;
    copy_tile(shared_address(), begin, find_page(pages, begin));
    int page = find_page(pages, begin + KEYS);  // a tile ahead of its copy, to hide the page table's latency
    find_queries();
    _Pragma("unroll 1") for (int start = begin; start < split.end; start += KEYS, stage ^= STAGE_BYTES) {
      await_copies<0>();
      if (start + KEYS < split.end) copy_tile(shared_address() + (stage ^ STAGE_BYTES), start + KEYS, page);
      page = find_page(pages, start + 2 * KEYS);
      if (warp_query >= query_count) continue;

      Scores scores = {};
      score(scores, shared_address() + stage);
      if (start < clear_begin || start + KEYS > clear_end) mask(scores, start);
      weigh(scores);
      add_values(scores, shared_address() + stage + KeyTile::BYTES);
    }
    await_copies<0>();
    write();
  }
};

// The grid is fixed and the number of splits is not, so blocks take them in turn.
template <class Cached, int SIZE, int WARPS> INLINE void attend(const Layer& layer, List<KVSplit> splits) {
  const u32 kv_count = layer.heads.kv_count;
  for (u32 task = blockIdx.x; task < splits.count * kv_count; task += gridDim.x) {
    const KVSplit split = (*layer.step)[splits][task / kv_count];
    const int kv_head = task % kv_count, queries = split.rows * (layer.heads.count / kv_count);
    if constexpr (WARPS == 4 && SIZE <= 128) {
      if (queries <= 16) {
        Attention<Cached, SIZE, WARPS, 4>(layer, split, kv_head).run();
        continue;
      }
      if (queries <= 32) {
        Attention<Cached, SIZE, WARPS, 2>(layer, split, kv_head).run();
        continue;
      }
    }
    Attention<Cached, SIZE, WARPS, 1>(layer, split, kv_head).run();
  }
}

#define DEFINE_ATTEND(name, Cached, kind, SIZE, WARPS, BLOCKS)                                                       \
  KERNEL(32 * WARPS, BLOCKS) attend_##name##_##kind##_##SIZE(                                                        \
      const Step* step, const Plan* plan, bf16* out, int out_stride, float* records, const float* sinks,             \
      int head_count, int head_size, int kv_count, int page_size, const f16* queries, const void* cache, int window, \
      int ahead, float score_scale, float value_scale) {                                                             \
    constexpr float WIDENING = sizeof(Cached) == 1 ? 256 : 1; /* undoes odd_e4m3's change of bias */                 \
    const Heads heads{head_count, kv_count, head_size, page_size};                                                   \
    attend<Cached, SIZE, WARPS>({step, plan, out, out_stride, queries, cache, {records, heads.stride<f16>()}, sinks, \
                                 heads, window, ahead, score_scale * (WIDENING * LOG2_E), value_scale * WIDENING},   \
                                plan->kind##_splits);                                                                \
  }

// The largest head, the warps, and the blocks that must fit a multiprocessor's registers.
#define DEFINE_SHAPES(name, Cached)               \
  DEFINE_ATTEND(name, Cached, decode, 64, 4, 3)   \
  DEFINE_ATTEND(name, Cached, decode, 128, 4, 2)  \
  DEFINE_ATTEND(name, Cached, decode, 256, 4, 1)  \
  DEFINE_ATTEND(name, Cached, prefill, 64, 8, 1)  \
  DEFINE_ATTEND(name, Cached, prefill, 128, 8, 1) \
  DEFINE_ATTEND(name, Cached, prefill, 256, 4, 1)
