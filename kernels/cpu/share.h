// Which part of a linear layer a task computes, and how it prefetches the weights.
#pragma once

#include "prefetch.h"

// A band's tiles of inputs, and a span of panels.
typedef struct {
  int first, tiles, panel;
  const char *weights;
} task_share;

// It also prefetches what the epilogue needs.
INLINE task_share share_of(const linear_job *job, int task) {
  const matrix *m = &job->m;
  int tasks_per_band = m->panel_count / job->span, band = task / tasks_per_band, panel = task % tasks_per_band * job->span;
  int first = part_start(band, job->bands, job->tiles);
  prefetch_range(m->scales + panel * PANEL, job->span * PANEL * sizeof(float));
  prefetch_range(m->bias + panel * PANEL, job->span * PANEL * sizeof(float));
  return (task_share){first, part_start(band + 1, job->bands, job->tiles) - first, panel, m->panels + panel * m->panel_bytes};
}

// Two tiles, as of a decoding step with short vectors, still need most of the bandwidth.
INLINE bool suits_order(task_share share, int step) { return share.tiles > 2 && step <= PREFETCH_BYTES; }

// Each tile calls prefetch_stream so many times. A single tile prefetches just ahead of what it reads.
// Several tiles each prefetch a part of the next task's weights.
INLINE stream weights_ahead(const linear_job *job, task_share share, int prefetches) {
  size_t bytes = job->span * job->m.panel_bytes;
  int step = ceil_div(bytes / prefetches, share.tiles);
  if (share.tiles == 1) return stream_from(share.weights, step, false);
  return stream_from(share.weights + bytes, step, suits_order(share, step));
}
