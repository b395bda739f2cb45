// Asking for memory before it is needed, so that waiting for it overlaps arithmetic.
#pragma once

INLINE void prefetch_range(const void *start, size_t bytes) {
  _Pragma("GCC unroll 4") for (size_t i = 0; i < bytes; i += CACHE_LINE) __builtin_prefetch((const char *)start + i, 0, 3);
}

// A cursor that a loop advances as it computes, which spreads a short range's prefetches evenly.
typedef struct {
  const char *next;
  size_t step;
} lookahead;

INLINE void prefetch_line(lookahead *ahead) {
  __builtin_prefetch(ahead->next, 0, 3);
  ahead->next += ahead->step;
}

// For a loop that reads from several places already, each in order.
INLINE void prefetch_beyond(const char *line) { __builtin_prefetch(line + 12 * CACHE_LINE, 0, 3); }

// The processor follows each 4 KiB page of memory as a stream of its own, with only so many loads
// in flight for each. Prefetching from eight pages at once gets 30% more bandwidth than reading in
// order. So each 512 bytes that are passed prefetch one line from each of the next eight pages: from
// the start of the furthest, down to the end of the nearest. A loop that needs far less than the
// full bandwidth does better in order, which has its first pages sooner.
enum { MEMORY_PAGE = 4096, STREAMS = 8, PREFETCH_BYTES = STREAMS * CACHE_LINE };

typedef struct {
  uintptr_t position;
  unsigned step;  // bytes that each call passes
  bool in_order;
} stream;

INLINE stream stream_from(const void *start, unsigned step, bool in_order) { return (stream){(uintptr_t)start, step, in_order}; }

INLINE void prefetch_stream(stream *s) {
  if (s->in_order) {
    ROLLED for (size_t i = 0; i < s->step; i += CACHE_LINE) __builtin_prefetch((const char *)s->position + i, 0, 3);
    s->position += s->step;
    return;
  }
  uintptr_t first = s->position / PREFETCH_BYTES, end = (s->position += s->step) / PREFETCH_BYTES;
  for (uintptr_t i = first; i < end; i++) {
    uintptr_t furthest = (i / STREAMS + STREAMS) * MEMORY_PAGE + i % STREAMS * CACHE_LINE;
    UNROLLED for (int n = 0; n < STREAMS; n++) __builtin_prefetch((const char *)(furthest - n * (MEMORY_PAGE - PREFETCH_BYTES)), 0, 2);
  }
}
