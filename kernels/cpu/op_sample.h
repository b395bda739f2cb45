// Sampling and logprobs, in vector passes over the logits and without sorting them.
#pragma once

// Runs the statement that follows with lane set to each bit of mask, lowest first.
#define EACH_LANE(lane, mask) \
  for (unsigned left_ = (mask), lane; left_ && (lane = __builtin_ctz(left_), true); left_ &= left_ - 1)

// The tokens still in the running. Those below floor are out, though they may still be listed.
typedef struct {
  const float *logits;
  const int32_t *ids;  // NULL while it is the whole vocabulary
  int count;
  float floor, top;
  float sharpness;  // a token's weight is 2^((logit - top) × sharpness)
  float *spare_logits;
  int32_t *spare_ids;
} shortlist;

INLINE vec logits_at(const shortlist *s, int i) { return v_load_first(s->logits + i, s->count - i, -INFINITY); }
INLINE vec weights_of(const shortlist *s, vec logits) { return v_exp2((logits - s->top) * s->sharpness); }

static float count_from(const shortlist *s, float floor) {
  int count = 0;
  for (int i = 0; i < s->count; i += LANES) count += __builtin_popcount(v_at_least(logits_at(s, i), v_splat(floor)));
  return count;
}

// A NaN counts, so that it shows in the logprob.
static float weight_from(const shortlist *s, float floor) {
  vec total = {0};
  for (int i = 0; i < s->count; i += LANES) {
    vec logits = logits_at(s, i);
    total += v_select(logits < floor, (vec){0}, weights_of(s, logits));
  }
  return v_sum(total);
}

// Drops the tokens below a new floor from the list, if that makes later passes much shorter.
static void raise_floor(shortlist *s, float floor) {
  s->floor = larger(floor, s->floor);
  if (count_from(s, s->floor) > s->count / 16) return;
  int kept = 0;
  for (int i = 0; i < s->count; i += LANES) {
    EACH_LANE(lane, v_at_least(logits_at(s, i), v_splat(s->floor))) {
      s->spare_logits[kept] = s->logits[i + lane];
      s->spare_ids[kept++] = s->ids ? s->ids[i + lane] : (int32_t)(i + lane);
    }
  }
  s->logits = s->spare_logits, s->ids = s->spare_ids, s->count = kept;
}

// A floor that at least count tokens reach: the least among the maxima of that many disjoint sets.
static float floor_under_best(const shortlist *s, int count) {
  int runs = ceil_div(count, LANES), length = s->count / runs / LANES * LANES;
  vec least = v_splat(INFINITY);
  for (int run = 0; run < runs; run++) least = v_min(lane_maxima(s->logits + run * length, length), least);
  return -v_largest(-least);
}

// Finds by bisection the highest floor that still keeps the needed count or weight.
static void keep_best(shortlist *s, float (*measure)(const shortlist *, float), float needed) {
  for (float too_high = nextafterf(s->top, INFINITY);;) {
    float middle = s->floor / 2 + too_high / 2;
    if (!(middle > s->floor && middle < too_high)) return;
    if (measure(s, middle) >= needed) {
      raise_floor(s, middle);
    } else {
      too_high = middle;
    }
  }
}

INLINE uvec mix(uvec x) {
  x = (x ^ x >> 16) * 0x85ebca6bu;
  x = (x ^ x >> 13) * 0xc2b2ae35u;
  return x ^ x >> 16;
}

// Gumbel-max, as in the reference backend: the token with the least exponential variate over weight wins.
// A variate -log(1 - u) is at least u, which rules out nearly every token without a logarithm.
static int32_t gumbel_max(const shortlist *s, uint64_t key) {
  int32_t winner = 0;
  double soonest = INFINITY;
  for (int i = 0; i < s->count; i += LANES) {
    vec logits = logits_at(s, i), weights = weights_of(s, logits);
    ivec ids = s->ids ? (ivec)v_load(s->ids + i) : v_lane_numbers() + i;
    uvec hashes = mix(mix((uvec)ids ^ (uint32_t)key) + (uint32_t)(key >> 32));
    vec at_least = v_from_int((ivec)(hashes >> 8)) * 0x1.fffp-25f;
    EACH_LANE(lane, v_at_least(logits, v_splat(s->floor)) & v_at_least(weights * (float)soonest, at_least)) {
      double arrival = -log1p(-(hashes[lane] + 0.5) * 0x1p-32) / weights[lane];
      if (arrival < soonest) soonest = arrival, winner = ids[lane];
    }
  }
  return winner;
}

static int32_t first_best(const shortlist *s) {
  if (s->top == -INFINITY) return 0;  // the padding after the last token would tie
  for (int i = 0; i < s->count; i += LANES) {
    EACH_LANE(lane, v_at_least(logits_at(s, i), v_splat(s->top))) return i + lane;
  }
  return 0;
}

// Variates span a ratio of under e^27, so a token this far below the best can never win.
#define HOPELESS_LOG_WEIGHT -27.0f

static int32_t choose(shortlist *s, const sample *request) {
  if (request->temperature == 0 || !isfinite(s->top)) return first_best(s);
  s->sharpness = LOG2_E / request->temperature;
  s->floor = larger(s->top + request->temperature * HOPELESS_LOG_WEIGHT, -0x1p126f);
  float min_p_floor = s->top + request->temperature * logf(request->min_p);
  // Min-p applies last, but only top-p can tell, and it is the cheapest way to shorten the list.
  float floor = request->top_p < 1 ? s->floor : min_p_floor;
  raise_floor(s, request->top_k > 0 ? larger(floor_under_best(s, request->top_k), floor) : floor);
  if (request->top_k > 0 && request->top_k < count_from(s, s->floor)) keep_best(s, count_from, request->top_k);
  if (request->top_p < 1) {
    keep_best(s, weight_from, request->top_p * weight_from(s, s->floor));
    raise_floor(s, min_p_floor);
  }
  return gumbel_max(s, request->key);
}

// Insertion into a short sorted list, which most vectors of logits never reach.
static void find_top_logprobs(token_value *best, int wanted, const shortlist *s) {
  int found = 0;
  for (int i = 0; i < s->count; i += LANES) {
    unsigned lanes = found < wanted ? (1u << min(s->count - i, LANES)) - 1
                                    : v_at_least(logits_at(s, i), v_splat(best[wanted - 1].value));
    EACH_LANE(lane, lanes) {
      float logit = logits_at(s, i)[lane];
      if (found == wanted && logit <= best[wanted - 1].value) continue;
      int place = found < wanted ? found++ : wanted - 1;
      for (; place > 0 && best[place - 1].value < logit; place--) best[place] = best[place - 1];
      best[place] = (token_value){i + lane, logit};
    }
  }
}

static void sample_task(const void *argument, int task, int thread) {
  const sample_job *job = argument;
  sample *request = &job->samples[task];
  const float *logits = row_of(job->logits, request->row);
  int vocabulary = job->logits.width;
  shortlist s = {.logits = logits, .count = vocabulary, .top = largest_of(logits, vocabulary), .sharpness = LOG2_E};
  float top = s.top, log_total = logf(weight_from(&s, -INFINITY));

  if (request->top_logprobs > 0) {
    token_value *best = job->top_logprobs + request->first_top_logprob;
    find_top_logprobs(best, request->top_logprobs, &s);
    for (int i = 0; i < request->top_logprobs; i++) best[i].value = best[i].value - top - log_total;
  }
  if (request->sampled) {
    float *scratch = job->scratch + thread * SAMPLE_SCRATCH * job->logits.stride;
    s.spare_logits = scratch + job->logits.stride;
    s.spare_ids = (int32_t *)(scratch + 2 * job->logits.stride);
    if (request->edits > 0) {
      s.logits = memcpy(scratch, logits, vocabulary * sizeof *logits);
      for (int i = request->first_edit; i < request->first_edit + request->edits; i++) scratch[job->edits[i].token] = job->edits[i].value;
      s.top = largest_of(scratch, vocabulary);
    }
    request->result.token = choose(&s, request);
  }
  request->result.value = logits[request->result.token] - top - log_total;
}
