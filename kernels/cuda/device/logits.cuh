// Passes of a whole block over one row of logits. None sorts, and none depends on threads' timing.
#pragma once
#include "reduce.cuh"

struct Logits {
  const float* row;
  int count;

  // Visits this thread's tokens. Loading ahead in batches hides the latency, as one block is alone on its row.
  template <class Visit> INLINE void each(Visit visit) const {
    constexpr int BATCH = 4;
    const int stride = 4 * blockDim.x;
    _Pragma("unroll 1") for (int first = 4 * threadIdx.x; first < count; first += BATCH * stride) {
      float4 loaded[BATCH];
      UNROLL for (int i = 0; i < BATCH; i++) {
        if (first + i * stride < count) loaded[i] = *(const float4*)(row + first + i * stride);
      }
      UNROLL for (int i = 0; i < BATCH; i++) {
        const int token = first + i * stride;
        if (token >= count) break;
        const float logits[] = {loaded[i].x, loaded[i].y, loaded[i].z, loaded[i].w};
        UNROLL for (int j = 0; j < 4; j++) {
          if (token + j < count) visit(token + j, logits[j]);
        }
      }
    }
  }

  // This thread's best token among those that rank below a limit.
  INLINE Ranked own_best(u64 limit = ~0ull) const {
    u64 best = 0;
    each([&](int token, float logit) {
      const u64 bits = Ranked::of(token, logit).bits;
      if (bits <= limit) best = max(best, bits);
    });
    return {best};
  }

  // Gives the log of the sum of e^(logit - the best), and finds own_best and the block's in the same pass.
  INLINE float survey(Ranked& own, Ranked& best) const {
    float top = -0x1.fffffep127f, mass = 0;
    own = {0};
    each([&](int token, float logit) {
      own.bits = max(own.bits, Ranked::of(token, logit).bits);
      const float ratio = fast_exp2(-fabsf(logit - top) * LOG2_E);
      mass = logit > top ? fmaf(mass, ratio, 1) : mass + ratio;
      top = fmaxf(top, logit);
    });
    best = own.best_in_block();
    return logf(reduce_block(mass * fast_exp2((top - best.number()) * LOG2_E), Sum()));
  }
};

// One token for each thread, to be visited like Logits.
struct OnePerThread {
  Ranked own;
  template <class Visit> INLINE void each(Visit visit) const { visit(own.id(), own.number()); }
};

// Some of a row's tokens in shared memory, in no particular order, to be visited like Logits.
struct Shortlist {
  static constexpr int CAPACITY = 2048;
  Ranked tokens[CAPACITY];
  u32 count;

  // Takes those at or above a floor, and says whether they fit.
  INLINE bool gather(const Logits& logits, float floor) {
    if (threadIdx.x == 0) count = 0;
    __syncthreads();
    logits.each([&](int token, float logit) {
      if (!(logit >= floor)) return;
      const u32 place = atomicAdd(&count, 1);
      if (place < CAPACITY) tokens[place] = Ranked::of(token, logit);
    });
    __syncthreads();
    return count <= CAPACITY;
  }

  template <class Visit> INLINE void each(Visit visit) const {
    _Pragma("unroll 1") for (int i = threadIdx.x; i < count; i += blockDim.x) visit(tokens[i].id(), tokens[i].number());
  }
};

// Counts in integers, whose sums don't depend on their order, and in two words, since shared
// memory has no fast 64-bit addition.
struct Histogram {
  static constexpr int BITS = 11, BINS = 1 << BITS;
  u32 low[BINS], high[BINS];
  u64 by_warp[32];
  u64 found_rest;
  int found_bin;

  INLINE void clear() {
    for (int bin = threadIdx.x; bin < BINS; bin += blockDim.x) low[bin] = high[bin] = 0;
    __syncthreads();
  }

  INLINE void add(int bin, u32 amount) {
    if (atomicAdd(&low[bin], amount) + amount < amount) atomicAdd(&high[bin], 1);
  }

  // Finds the bin where the sum from the highest down reaches target(total), which is 1 to total,
  // and leaves in rest how much of the target lies in that bin.
  template <class Target> INLINE int search(Target target, u64& rest) {
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, share = BINS / blockDim.x, highest = BINS - 1 - threadIdx.x * share;
    const auto amount = [&](int bin) { return u64(high[bin]) << 32 | low[bin]; };
    __syncthreads();
    u64 own = 0;
    for (int i = 0; i < share; i++) own += amount(highest - i);
    u64 through = own;
    UNROLL for (int distance = 1; distance < 32; distance *= 2) {
      const u64 earlier = __shfl_up_sync(ALL_LANES, through, distance);
      if (lane >= distance) through += earlier;
    }
    if (lane == 31) by_warp[warp] = through;
    __syncthreads();
    const u64 of_warp = lane < blockDim.x / 32 ? by_warp[lane] : 0;
    const u64 before = reduce_lanes(lane < warp ? of_warp : 0, Sum()) + through - own, needed = target(reduce_lanes(of_warp, Sum()));
    if (before < needed && needed <= before + own) {
      int bin = highest;
      u64 left = needed - before;
      for (; amount(bin) < left; bin--) left -= amount(bin);
      found_bin = bin, found_rest = left;
    }
    __syncthreads();
    rest = found_rest;
    return found_bin;
  }
};

// Raises a floor as far as leaves target(total) of the measure at or above it, total being the
// measure at or above the old floor. It settles the floor's bits in three passes, highest first.
template <class Tokens, class Measure, class Target>
INLINE float raise_floor(const Tokens& logits, float floor, Histogram& histogram, Measure measure, Target target) {
  u32 settled = 0, settled_mask = 0;
  u64 rest = 0;
  _Pragma("unroll 1") for (int shift = 2 * Histogram::BITS; shift >= 0; shift -= Histogram::BITS) {
    histogram.clear();
    logits.each([&](int, float logit) {
      const u32 key = ordered(logit);
      if (logit >= floor && (key & settled_mask) == settled) histogram.add((key >> shift) % Histogram::BINS, measure(logit));
    });
    settled |= u32(histogram.search([&](u64 total) { return settled_mask ? rest : max(min(target(total), total), 1ull); }, rest)) << shift;
    settled_mask = ~0u << shift;
  }
  return unordered(settled);
}
