// Samples tokens and works out their logprobs, a block to a sample.
#include "logits.cuh"
#include "step.cuh"

// Keeps extreme penalties from making differences infinite.
INLINE float bounded(float logit) { return fabsf(logit) > 1e30f ? copysignf(1e30f, logit) : logit; }

INLINE float edited(float logit, const Mention& mention, const Sample& sample) {
  if (mention.bias == -INF) return -INF;
  logit = bounded(logit + mention.bias);
  if (mention.in_prompt || mention.times_generated) {
    logit = bounded(logit > 0 ? logit / sample.repetition_penalty : logit * sample.repetition_penalty);
  }
  if (mention.times_generated) logit -= fmaf(mention.times_generated, sample.frequency_penalty, sample.presence_penalty);
  return bounded(logit);
}

// Makes a copy of the logits with the sample's bias, penalties and bans.
INLINE Logits apply_edits(const Logits& logits, float* copy, const Samples& upload, const Sample& sample) {
  for (int first = 4 * threadIdx.x; first < logits.count; first += 4 * blockDim.x) {
    *(float4*)(copy + first) = *(const float4*)(logits.row + first);
  }
  __syncthreads();
  for (int i = threadIdx.x; i < sample.mentions; i += blockDim.x) {
    const Mention mention = upload[upload.mentions][sample.first_mention + i];
    copy[mention.token] = edited(logits.row[mention.token], mention, sample);
  }
  __syncthreads();
  return {copy, logits.count};
}

// MurmurHash3's finaliser.
INLINE u32 mix(u32 x) {
  x = (x ^ x >> 16) * 0x85ebca6b;
  x = (x ^ x >> 13) * 0xc2b2ae35;
  return x ^ x >> 16;
}

template <class Tokens> INLINE float top_k_floor(const Tokens& logits, float floor, Histogram& histogram, const Sample& sample) {
  return raise_floor(logits, floor, histogram, [](float) { return 1; }, [&](u64) { return u64(sample.top_k); });
}

INLINE float min_p_floor(Ranked best, const Sample& sample) { return best.number() + sample.temperature * logf(sample.min_p); }

// Gumbel-max, as in the reference backend, among the tokens that the filters leave:
// the least exponential variate over weight wins.
template <class Tokens> INLINE int gumbel_max(const Tokens& logits, float floor, Histogram& histogram, Ranked best, const Sample& sample) {
  const float top = best.number(), sharpness = LOG2_E / sample.temperature;
  const auto weight = [&](float logit) { return fast_exp2((logit - top) * sharpness); };
  if (sample.top_k > 0) floor = top_k_floor(logits, floor, histogram, sample);
  if (sample.top_p < 1) {
    floor = raise_floor(logits, floor, histogram, [&](float logit) { return __float2uint_rn(weight(logit) * 0x1p31f); },
                        [&](u64 total) { return __float2ull_ru(sample.top_p * total); });
    floor = fmaxf(floor, min_p_floor(best, sample));
  }

  Ranked winner = Ranked::of(best.id(), -INF);  // by its variate over weight, negated
  logits.each([&](int token, float logit) {
    if (!(logit >= floor)) return;
    const float uniform = (mix(mix(token ^ sample.key_low) + sample.key_high) + 0.5f) * 0x1p-32f, rate = weight(logit);
    // A variate is at least its uniform, which rules out most tokens without a logarithm.
    if (uniform * 0.999f > -winner.number() * rate) return;
    winner.bits = max(winner.bits, Ranked::of(token, __fdividef(log1pf(-uniform), rate)).bits);
  });
  return winner.best_in_block().id();
}

INLINE int choose(const Logits& logits, Ranked own, const Sample& sample) {
  __shared__ Histogram histogram;
  __shared__ Shortlist shortlist;
  const Ranked best = own.best_in_block();
  if (sample.temperature == 0 || !(fabsf(best.number()) < INF)) return best.id();

  // Variates span a ratio of under e^27, so a token that far below the best can never win.
  float floor = fmaxf(best.number() - 27 * sample.temperature, -0x1p126f);
  // Min-p applies last, but only top-p can tell, and it is the cheapest way to thin the tokens out.
  if (sample.top_p >= 1) floor = fmaxf(floor, min_p_floor(best, sample));
  if (sample.top_k > 0 && sample.top_k <= blockDim.x) {
    // The kth of the threads' best tokens is no better than the kth of all, and seldom much worse.
    if (reduce_block(int(own.number() >= floor), Sum()) >= sample.top_k) floor = top_k_floor(OnePerThread{own}, floor, histogram, sample);
    if (shortlist.gather(logits, floor)) return gumbel_max(shortlist, floor, histogram, best, sample);
  }
  return gumbel_max(logits, floor, histogram, best, sample);
}

INLINE void answer(const Logits& logits, const Samples& upload, const Sample& sample, float* scratch, Candidate* results, int index) {
  Ranked own, best;
  const float log_mass = logits.survey(own, best);
  const auto report = [&](int place, int token) {
    if (threadIdx.x == 0) results[place] = {token, logits.row[token] - best.number() - log_mass};
  };

  Ranked unlisted = own;
  for (int i = 0; i < min(sample.top_logprobs, logits.count); i++) {
    const Ranked next = unlisted.best_in_block();
    report(sample.first_top_logprob + i, next.id());
    if (unlisted.bits == next.bits) unlisted = logits.own_best(next.bits - 1);
  }
  if (sample.token >= 0) return report(index, sample.token);

  const bool has_edits = sample.mentions > 0;
  const Logits shaped = has_edits ? apply_edits(logits, scratch, upload, sample) : logits;
  report(index, choose(shaped, has_edits ? shaped.own_best() : own, sample));
}

// Answers the samples of some outputs, whose logits these are. The scratch has a row for each block.
KERNEL(1024) sample(const Samples* upload, Candidate* results, const float* logits, int vocabulary, int stride, int first_output,
                    int outputs, float* scratch) {
  const int* first = (*upload)[upload->first_samples] + first_output;
  for (int index = first[0] + blockIdx.x; index < first[outputs]; index += gridDim.x) {
    const Sample& sample = (*upload)[upload->samples][index];
    const Logits row{logits + i64(sample.output - first_output) * stride, vocabulary};
    answer(row, *upload, sample, scratch + i64(blockIdx.x) * stride, results, index);
  }
}
