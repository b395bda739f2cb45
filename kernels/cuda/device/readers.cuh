// Each reader is one thread's share of copying a matmul's successive tiles into shared memory.
// It reads nothing beyond its matrix, and writes zeros there.
#pragma once
#include "weights.cuh"

// Reads consecutive rows.
template <class T, int THREADS> class TileReader {
  static constexpr int PASS_ROWS = THREADS / T::CHUNKS;
  static_assert(T::ROWS % PASS_ROWS == 0, "every thread must take part in every pass");
  const u8* source;
  u32 target;
  int row_bytes, rows_left, bytes_left;

 public:
  INLINE TileReader(const void* matrix, int rows, int row_bytes, int first_row, int first_tile) : row_bytes(row_bytes) {
    const int row = threadIdx.x / T::CHUNKS, chunk = threadIdx.x % T::CHUNKS, byte = first_tile * T::ROW_BYTES + 16 * chunk;
    source = (const u8*)matrix + i64(first_row + row) * row_bytes + byte;
    target = T::offset(row, chunk);
    rows_left = rows - first_row - row;
    bytes_left = row_bytes - byte;
  }

  INLINE void copy_next(u32 tile) {
    const int rows = bytes_left > 0 ? rows_left : 0;
    UNROLL for (int row = 0; row < T::ROWS; row += PASS_ROWS) {
      copy_async(tile + T::below(target, row), source + row * row_bytes, row < rows);
    }
    source += T::ROW_BYTES;
    bytes_left -= T::ROW_BYTES;
  }
};

// Rows that a list picks. An entry's row is the entry divided by the divisor, rounded down.
struct ListedRows {
  const void* matrix;
  const u32* list;
  u32 divisor;
};

template <class T, int THREADS> class ListReader {
  static constexpr int PASS_ROWS = THREADS / T::CHUNKS, PASSES = T::ROWS / PASS_ROWS;
  static_assert(T::ROWS % PASS_ROWS == 0, "every thread must take part in every pass");
  const uint4* source;
  u32 target, starts[PASSES];
  int rows_left, bytes_left;

 public:
  INLINE ListReader(const ListedRows& from, int rows, int row_bytes, int first_row, int first_tile) {
    const int row = threadIdx.x / T::CHUNKS, chunk = threadIdx.x % T::CHUNKS;
    source = (const uint4*)from.matrix + first_tile * T::CHUNKS + chunk;
    target = T::offset(row, chunk);
    rows_left = rows - first_row - row;
    bytes_left = row_bytes - first_tile * T::ROW_BYTES - 16 * chunk;
    UNROLL for (int pass = 0; pass < PASSES; pass++) {
      starts[pass] = from.list[min(first_row + row + pass * PASS_ROWS, rows - 1)] / from.divisor * (row_bytes / 16);
    }
  }

  INLINE void copy_next(u32 tile) {
    const int rows = bytes_left > 0 ? rows_left : 0;
    UNROLL for (int row = 0; row < T::ROWS; row += PASS_ROWS) {
      copy_async(tile + T::below(target, row), source + starts[row / PASS_ROWS], row < rows);
    }
    source += T::CHUNKS;
    bytes_left -= T::ROW_BYTES;
  }
};

// Reads a table of [group][feature], such as that of Int4Weights. A tile of it has a row for each
// group that the weights' tile meets.
template <int FEATURES, int DEPTH, int LEAST_GROUP = 32> class GroupReader {
  const u32* source;
  int features, group_shift, groups, first_input;

  INLINE int row() const { return threadIdx.x / (FEATURES / 4); }

 public:
  static constexpr int BYTES = DEPTH / LEAST_GROUP * FEATURES * 4;

  INLINE GroupReader(const u32* table, int features, int inputs, int group_shift, int first_feature, int first_tile)
      : features(features), group_shift(group_shift), first_input(first_tile * DEPTH) {
    const int feature = first_feature + threadIdx.x % (FEATURES / 4) * 4;
    source = table + feature;
    groups = feature < features ? inputs >> group_shift : 0;
  }

  INLINE void copy_next(u32 tile) {
    const int group = (first_input >> group_shift) + row();
    if (row() << group_shift < DEPTH) copy_async(tile + 16 * threadIdx.x, source + i64(group) * features, group < groups);
    first_input += DEPTH;
  }
};

struct Matrix {
  const void* weights;
  const u32* groups;  // of Int4Weights, with 2^group_shift columns in each
  int group_shift, features, inputs;
};

// Reads weights with whatever goes with them, and knows where a warp then finds its operands.
template <class Weights, int FEATURES, int DEPTH, int THREADS> class WeightReader {
  using WeightTile = Tile<FEATURES, DEPTH * Weights::BITS / 8>;
  static constexpr bool GROUPED = Weights::BITS == 4;
  static constexpr int STEPS = DEPTH * sizeof(typename Weights::Input) / 32;
  TileReader<WeightTile, THREADS> rows;
  GroupReader<FEATURES, DEPTH> groups;
  int group_shift;

 public:
  static constexpr int BYTES = WeightTile::BYTES + (GROUPED ? GroupReader<FEATURES, DEPTH>::BYTES : 0);

  INLINE WeightReader(const Matrix& m, int first_feature, int first_tile)
      : rows(m.weights, m.features, m.inputs / 8 * Weights::BITS, first_feature, first_tile),
        groups(m.groups, m.features, m.inputs, m.group_shift, first_feature, first_tile), group_shift(m.group_shift) {}

  INLINE void copy_next(u32 stage) {
    rows.copy_next(stage);
    if constexpr (GROUPED) groups.copy_next(stage + WeightTile::BYTES);
  }

  // Loads 16 rows for each of w, from a feature of the tile on.
  template <int M> INLINE void load(typename Weights::Loaded (&w)[M], u32 stage, int feature, int step) const {
    const int lane = threadIdx.x % 32;
    const u32 row = stage + (Weights::template offset<WeightTile>(feature, lane) ^ step * (WeightTile::ROW_BYTES / STEPS));
    UNROLL for (int m = 0; m < M; m++) {
      Weights::load(w[m], row + 16 * m * WeightTile::ROW_BYTES);
      if constexpr (GROUPED) {
        const u32 word = (16 * step >> group_shift) * FEATURES + feature + 16 * m + lane / 4 * 2;
        w[m].groups = *(const uint2*)(shared_pointer(stage) + WeightTile::BYTES + 4 * word);
      }
    }
  }
};

// A tile of MXFP4 is one run of bytes from each of its panels, which a warp copies as it is.
template <int FEATURES, int DEPTH, int THREADS> class WeightReader<Mxfp4Weights, FEATURES, DEPTH, THREADS> {
  using Block = Mxfp4Weights::Block;
  static constexpr int RUN_BYTES = DEPTH / 32 * sizeof(Block), WARP_PANELS = FEATURES / 16 / (THREADS / 32);
  const int lane = threadIdx.x % 32;
  const u8* source;
  u32 target;
  int panel_bytes, panels_left, bytes_left;

 public:
  static constexpr int BYTES = FEATURES / 16 * RUN_BYTES;

  INLINE WeightReader(const Matrix& m, int first_feature, int first_tile) : panel_bytes(m.inputs / 32 * sizeof(Block)) {
    const int own = threadIdx.x / 32 * WARP_PANELS, panel = first_feature / 16 + own, byte = first_tile * RUN_BYTES + 16 * lane;
    source = (const u8*)m.weights + i64(panel) * panel_bytes + byte;
    target = own * RUN_BYTES + 16 * lane;
    panels_left = m.features / 16 - panel;
    bytes_left = panel_bytes - byte;
  }

  INLINE void copy_next(u32 stage) {
    UNROLL for (int panel = 0; panel < WARP_PANELS; panel++) {
      const int bytes = panel < panels_left ? bytes_left : 0;
      UNROLL for (int byte = 0; byte < RUN_BYTES; byte += 32 * 16) {
        if (byte + 16 * lane < RUN_BYTES) copy_async(stage + target + panel * RUN_BYTES + byte, source + panel * panel_bytes + byte, byte < bytes);
      }
    }
    source += RUN_BYTES;
    bytes_left -= RUN_BYTES;
  }

  template <int M> INLINE void load(Mxfp4Weights::Loaded (&w)[M], u32 stage, int feature, int step) const {
    UNROLL for (int m = 0; m < M; m++) {
      const u32 block = stage + (feature / 16 + m) * RUN_BYTES + step / 2 * sizeof(Block);
      Mxfp4Weights::load(w[m], block + lane % 16 * 16);
      const u8* scales = ((const Block*)shared_pointer(block))->scales + lane / 4;
      w[m].groups = {scales[0], scales[8]};
    }
  }
};
