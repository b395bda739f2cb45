// Where queries, keys and values are kept between rotate.cu and attend.cu, all in F16.
//
// A head is padded with zeros to a multiple of 8. Queries are [row][head], and a layer's cache is
// [page][KV head][keys, values][offset], so a page's keys for one head are contiguous.
#pragma once
#include "numbers.cuh"

struct Heads {
  int count, kv_count, size, page_size;

  INLINE int stride() const { return (size + 7) & ~7; }

  // In heads from the start of a layer. The value follows page_size heads later.
  INLINE int key_index(int page, int kv_head, int offset) const { return (page * kv_count + kv_head) * 2 * page_size + offset; }
};
