// Draws tokens and works out their logprobs, a block to a draw.
#include "logits.cuh"
#include "step.cuh"

// Keeps extreme penalties from making differences infinite.
INLINE float bounded(float logit) { return fabsf(logit) > 1e30f ? copysignf(1e30f, logit) : logit; }

INLINE float edited(float logit, const Mention& mention, const Draw& draw) {
  if (mention.bias == -INF) return -INF;
  logit = bounded(logit + mention.bias);
  if (mention.in_prompt || mention.times_generated) {
    logit = bounded(logit > 0 ? logit / draw.repetition_penalty : logit * draw.repetition_penalty);
  }
  if (mention.times_generated) logit -= fmaf(mention.times_generated, draw.frequency_penalty, draw.presence_penalty);
  return bounded(logit);
}

// Makes a copy of the logits with the draw's bias, penalties and bans.
INLINE Logits apply_edits(const Logits& logits, float* copy, const Step& step, const Draw& draw) {
  const int carried = draw.carried_row < 0 ? -1 : step.rows()[draw.carried_row].token;
  for (int first = 4 * threadIdx.x; first < logits.count; first += 4 * blockDim.x) {
    *(float4*)(copy + first) = *(const float4*)(logits.row + first);
  }
  __syncthreads();
  // The host had not seen the carried token. If it is listed after all, its mention replaces this one.
  if (threadIdx.x == 0 && carried >= 0) copy[carried] = edited(logits.row[carried], {carried, 0, false, 1}, draw);
  __syncthreads();
  for (int i = threadIdx.x; i < draw.mentions; i += blockDim.x) {
    Mention mention = step[step.mentions][draw.first_mention + i];
    mention.times_generated += mention.token == carried;
    copy[mention.token] = edited(logits.row[mention.token], mention, draw);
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

template <class Tokens> INLINE float top_k_floor(const Tokens& logits, float floor, Histogram& histogram, const Draw& draw) {
  return raise_floor(logits, floor, histogram, [](float) { return 1; }, [&](u64) { return u64(draw.top_k); });
}

INLINE float min_p_floor(Ranked best, const Draw& draw) { return best.number() + draw.temperature * logf(draw.min_p); }

// The reference backend's race among the tokens that the filters leave: the least exponential variate over weight wins.
template <class Tokens> INLINE int race(const Tokens& logits, float floor, Histogram& histogram, Ranked best, const Draw& draw) {
  const float top = best.number(), sharpness = LOG2_E / draw.temperature;
  const auto weight = [&](float logit) { return fast_exp2((logit - top) * sharpness); };
  if (draw.top_k > 0) floor = top_k_floor(logits, floor, histogram, draw);
  if (draw.top_p < 1) {
    floor = raise_floor(logits, floor, histogram, [&](float logit) { return __float2uint_rn(weight(logit) * 0x1p31f); },
                        [&](u64 total) { return __float2ull_ru(draw.top_p * total); });
    floor = fmaxf(floor, min_p_floor(best, draw));
  }

  Ranked winner = Ranked::of(best.id(), -INF);  // by its time, negated
  logits.each([&](int token, float logit) {
    if (!(logit >= floor)) return;
    const float uniform = (mix(mix(token ^ draw.key_low) + draw.key_high) + 0.5f) * 0x1p-32f, rate = weight(logit);
    // A variate is at least its uniform, which rules out most tokens without a logarithm.
    if (uniform * 0.999f > -winner.number() * rate) return;
    winner.bits = max(winner.bits, Ranked::of(token, __fdividef(log1pf(-uniform), rate)).bits);
  });
  return winner.best_in_block().id();
}

INLINE int choose(const Logits& logits, Ranked own, const Draw& draw) {
  __shared__ Histogram histogram;
  __shared__ Shortlist shortlist;
  const Ranked best = own.best_in_block();
  if (draw.temperature == 0 || !(fabsf(best.number()) < INF)) return best.id();

  // Variates span a ratio of under e^27, so a token that far below the best can never win.
  float floor = fmaxf(best.number() - 27 * draw.temperature, -0x1p126f);
  // Min-p applies last, but only top-p can tell, and it is the cheapest way to thin the tokens out.
  if (draw.top_p >= 1) floor = fmaxf(floor, min_p_floor(best, draw));
  if (draw.top_k > 0 && draw.top_k <= blockDim.x) {
    // The kth of the threads' best tokens is no better than the kth of all, and seldom much worse.
    if (reduce_block(int(own.number() >= floor), Sum()) >= draw.top_k) floor = top_k_floor(OnePerThread{own}, floor, histogram, draw);
    if (shortlist.gather(logits, floor)) return race(shortlist, floor, histogram, best, draw);
  }
  return race(logits, floor, histogram, best, draw);
}

INLINE void make_draw(const Logits& logits, const Step& step, const Draw& draw, float* scratch, Candidate* results, int index) {
  Ranked own, best;
  const float log_mass = logits.survey(own, best);
  const auto report = [&](int place, int token) {
    if (threadIdx.x == 0) results[place] = {token, logits.row[token] - best.number() - log_mass};
  };

  Ranked unlisted = own;
  for (int i = 0; i < min(draw.alternatives, logits.count); i++) {
    const Ranked next = unlisted.best_in_block();
    report(draw.first_alternative + i, next.id());
    if (unlisted.bits == next.bits) unlisted = logits.own_best(next.bits - 1);
  }
  if (draw.token >= 0) return report(index, draw.token);

  const bool has_edits = draw.mentions > 0 || draw.carried_row >= 0;
  const Logits shaped = has_edits ? apply_edits(logits, scratch, step, draw) : logits;
  report(index, choose(shaped, has_edits ? shaped.own_best() : own, draw));
}

// Makes the draws of some outputs, whose logits these are. The scratch has a row for each block.
KERNEL(1024) sample(const Step* step, Candidate* results, const float* logits, int vocabulary, int stride, int first_output,
                    int outputs, float* scratch) {
  const Output* listed = (*step)[step->outputs] + first_output;
  for (int index = listed[0].first_draw + blockIdx.x; index < listed[outputs].first_draw; index += gridDim.x) {
    const Draw& draw = (*step)[step->draws][index];
    const Logits row{logits + i64(draw.output - first_output) * stride, vocabulary};
    make_draw(row, *step, draw, scratch + i64(blockIdx.x) * stride, results, index);
  }
}
