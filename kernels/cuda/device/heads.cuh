// Where queries, keys and values are kept between rotate.cu and attend.cuh. Queries are F16, and
// the cache F16 or E4M3.
//
// A head is padded with zeros to a multiple of 16 bytes in the cache, and to as many numbers among
// the queries. Those are [row][head], and a layer's cache is [page][KV head][keys, values][offset],
// so a page's keys for one head are contiguous.
#pragma once
#include "numbers.cuh"

struct Heads {
  int count, kv_count, size, page_size;

  template <class Cached> INLINE int stride() const {
    constexpr int CHUNK = 16 / sizeof(Cached);
    return (size + CHUNK - 1) & -CHUNK;
  }

  // In heads from the start of a layer. The value follows page_size heads later.
  INLINE int key_index(int page, int kv_head, int offset) const { return (page * kv_count + kv_head) * 2 * page_size + offset; }
};
