// Which rows go to which experts, as route.cu leaves it for experts.cuh.
//
// A row's kth choice has the number row × top_k + k, which is also its row in the experts' scratch
// memory. Each expert has a list of its choices, cut into runs that fit a tile. The order of lists
// and of runs depends on timing, but no result depends on that order.
#pragma once
#include "numbers.cuh"

constexpr int MAX_EXPERTS = 512;

// A run starts at index first of its expert's list. Each list is long enough for every row.
struct alignas(8) Run { int expert, first; };

// The counts are zero between one MoE layer and the next. experts.go knows their places.
struct alignas(8) Routing {
  u32 list_lengths[MAX_EXPERTS];
  u32 run_count;

  INLINE Run* runs() const { return (Run*)(this + 1); }
};
