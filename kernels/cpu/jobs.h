// What Go and the kernels agree on: Go describes a job in one of these structs, and the pool runs
// its tasks with the function that the chosen instruction set has for it.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "pool.h"

// How keys and values are kept and attended to. A set that lacks a kind of cache has NULL functions for it.
typedef struct {
  task_fn rotate_store, attend;
  int multiple;        // that the sizes of a page and a head must be
  int prompt_queries;  // in a block of one sequence's rows
  int unit_bytes;      // that a token takes in a head, besides its key and value
} cache_kernels;

typedef struct {
  const char *name;        // for people
  int lanes;               // floats in a vector
  int tile_rows;           // most rows that one pass over a panel multiplies
  int wide_rows;           // the same for two integer panels at once: at most half as many, or zero
  bool quarters;           // whether it has matmuls that span QUARTERS
  int i8_chunk;            // inputs that share a scale before I8 weights
  task_fn pack, embed, add_norm, pack_input, linear, grouped, sum_experts, merge, sample, peak;
  task_fn rotate_encoder, attend_encoder;
  cache_kernels floats, words, bf16;
  // NULL in most sets: for BF16 weights with inputs in parts, and for integer weights with AMX.
  task_fn pack_bf16, linear_bf16, linear_amx;
} instruction_set;

// Older compilers come with assemblers that lack AMX, AVX-512 BF16 or AVX-VNNI, and build without those sets.
#if defined(__x86_64__) && (__GNUC__ >= 11 || __clang_major__ >= 12)
#define HAS_NEWER_SETS 1
#else
#define HAS_NEWER_SETS 0
#endif

// The build tag standins replaces the instructions of AMX, AVX-512 BF16 and AVX-VNNI with AVX-512's, for testing.
#if defined(STAND_INS)
enum { HAS_STAND_INS = 1 };
#define STAND_IN_NOTE " stand-in"
#else
enum { HAS_STAND_INS = 0 };
#define STAND_IN_NOTE ""
#endif

// Each returns NULL on another architecture. isa.go knows whether the processor has the instructions.
const instruction_set *avx512_kernels(void);
const instruction_set *avxvnni_kernels(void);
const instruction_set *avx2_kernels(void);
const instruction_set *neon_dot_kernels(void);
const instruction_set *neon_kernels(void);
const instruction_set *portable_kernels(void);
// These replace some of a set's kernels: AVX-512's with those of BF16, and those with AMX's.
void add_avx512bf16_kernels(instruction_set *set);
void add_amx_kernels(instruction_set *set);

// Rows of float32 activations.
typedef struct {
  float *data;
  size_t stride;
  int rows, width;
} buffer;

// These equal kernels.DType and kernels.Activation, which lacks the experts' clamped SwiGLU.
enum { TYPE_F32, TYPE_F16, TYPE_BF16, TYPE_I8, TYPE_F8, TYPE_U4, TYPE_MX4, TYPES };
enum {
  ACTIVATION_IDENTITY,
  ACTIVATION_GELU,
  ACTIVATION_SWIGLU,
  ACTIVATION_EXACT_GELU,
  ACTIVATION_GEGLU,
  ACTIVATION_TANH,
  ACTIVATION_RELU,
  ACTIVATION_CLAMPED,
};

// Inputs that are packed together, and that share a scale when rounded to 8 bits. Real models have
// a few outliers, which cost their chunk precision: chunks of 128 would double that error.
// A chunk never spans two groups of 4-bit weights, so groups of 32, and MX4, use SHORT_CHUNK.
enum { CHUNK = 64, SHORT_CHUNK = 32 };

// E4M3 numbers are widened by moving their bits into half precision, which divides them by this.
enum { F8_DIVISOR = 256 };

// Bytes that an output has at the start of each group: a half-precision scale, and a zero point.
enum { GROUP_HEADER = 3 };

// A matrix is a series of panels, each two vectors of outputs wide, and stored in the order that
// the kernel reads it:
//   F32, F16, F8  [input][output]
//   BF16          [input][lane][vector], so that a shift and a mask widen both vectors
//   BF16 in parts [input / 2][output][input % 2]
//   I8            [input / 4][output][input % 4], with the instruction set's I8_FLIP applied
//   U4            for each group, the outputs' scales, their zero points, and then
//                 [input / 8][output][input % 4], with the later four inputs in the high halves
//   MX4           all the scales, as [input / 32][output], and then codes as in U4
// Under a gated activation a panel's first vector is from the gate, and its second from the up projection.
typedef struct {
  char *panels;
  size_t panel_bytes;
  float *scales, *bias;  // in panel order
  int panel_count;  // even
  int inputs;
  int chunk, depth;  // depth is inputs, padded to whole chunks
  int group;         // in U4
  int parts;         // BF16 numbers that stand for each input, where BF16 weights are not widened; or zero
  int encoding, activation;
  float limit;  // of ACTIVATION_CLAMPED
} matrix;

// One task: moves a strip of stored rows into their panels.
typedef struct {
  matrix m;
  const char *source;  // as a kernels.Tensor gives it
  size_t row_bytes, scale_bytes;
  const float *bias;  // for these rows, or NULL
  int source_type, first_row, rows;
  int gate_rows;  // under a gated activation
} pack_job;

// A task for each row.
typedef struct {
  buffer out;
  matrix table;
  const int32_t *ids;
  bool accumulate;
} embed_job;

typedef struct {
  const float *weight, *bias;  // a NULL weight skips the norm
  float epsilon;
  bool centered;
} norm;

enum { NORM_ROWS = 16 };  // in a task

typedef struct {
  buffer out, residual, delta;
  norm norm;
  bool post;  // the residual becomes the result
} add_norm_job;

// How one row's chunk of activations was rounded.
typedef struct {
  float scale;
  int32_t correction;  // cancels what I8_FLIP or MX_OFFSET adds to the weights, or each unit of a zero point
} chunk_scale;

// A one-row matmul is bound by memory, and by the latency of its few accumulators. Taking a panel from
// each quarter of the matrix at once helps with both, and does not change the arithmetic.
enum { QUARTERS = 4 };

// For AMX: the most rows in a tile of BF16 inputs, counting each part, and the most tiles in a band.
enum { AMX_BF16_ROWS = 32, AMX_BAND_TILES = 40 };

// The rows are cut into tiles of near equal size, and the tiles into bands that fit the cache.
// pack has a task for each tile, and then multiply one for each band and span.
typedef struct {
  buffer out, in;
  matrix m;
  const int32_t *rows;  // of in, for each row of out; or NULL for the same
  char *packed;         // [tile][input / chunk][row][part][input % chunk]
  chunk_scale *scales;  // [tile][input / chunk][row]
  int tiles, bands;
  int height, taller;  // a tile's rows, and how many of the first tiles have one more
  int span;            // panels in a task: one, two of integers, or QUARTERS
  task_fn pack, multiply;
  char *spread;  // if not NULL, twice a panel's bytes for each thread, to hold U4 with a byte for each code
} linear_job;

// Runs the tasks of several matmuls, one for each expert that has rows, as one job.
typedef struct {
  bool packing;  // or multiplying
  const linear_job *matmuls;
  const int32_t *starts;  // each one's first task
  int count;
} grouped_job;

// A task for each row of out, which is a weighted sum of rows of in.
typedef struct {
  buffer out, in;
  const int32_t *rows;   // [row of out][term]
  const float *weights;  // [row of out][term]
  int terms;
} sum_experts_job;

enum { MAX_HEAD_SIZE = 256 };

// One layer's share of the page pool. Each op_attend_*.h has its own layout for a head in a page.
typedef struct {
  char *data;
  size_t page_bytes, head_bytes;
  int type;  // F8, or F16 for any cache of 16 bits
  int page_size, heads, kv_heads, head_size;
} kv_layer;

enum { STORE_ROWS = 32 };  // in a task, for one KV head

typedef struct {
  buffer qkv;
  kv_layer kv;
  const int32_t *slots;
  const float *rotations;  // for each row, head_size/2 cosines and as many sines; or NULL
  norm query_norm, key_norm;
  float key_factor, value_factor;  // applied before storing
} rotate_job;

enum {
  SEGMENT = 256,       // positions under one softmax
  BLOCK_QUERIES = 64,  // most queries that read a KV head together
  STATE_HEADER = 16,   // floats before the weighted values in a softmax's state
  ATTEND_SCRATCH = 1 << 20,
};

// Queries of one group. A KV head's queries are numbered by row, then by query head.
typedef struct {
  int32_t first, count;
  int32_t shared;  // leading positions that all of them find in the same pages
} query_block;

// attend has a task for each KV head, block and split. With one split, a task takes all of the
// block's segments. With more, it takes one, counted from the first that the block sees, and leaves
// its state for merge, which has a task for each KV head and block.
typedef struct {
  buffer out, qkv;
  kv_layer kv;
  const int32_t *positions;
  const int32_t *tables;  // by row: where its sequence starts in pages
  const int32_t *pages;
  const query_block *blocks;
  const float *sinks;  // for each query head, or NULL
  int block_count, splits, window;
  float scale, value_scale;  // of scores, and of results
  char *scratch;  // ATTEND_SCRATCH bytes for each thread
  float *states;  // [KV head][split][query][state_stride]
  size_t state_stride;
} attend_job;

enum { ENCODER_QUERIES = 256 };  // most in a block

// Rows of an encoder's that are queries together, and the rows of their input.
typedef struct {
  int32_t first, count;
  int32_t input_first, input_end;
} encoder_block;

// rotate_encoder has a task for each row, and attend_encoder for each block and head.
typedef struct {
  buffer out, qkv;
  int heads, head_size;
  int reach;               // rows that a query sees on each side
  float scale;             // of scores
  const float *rotations;  // as in a rotate_job
  const encoder_block *blocks;
  char *scratch;  // ATTEND_SCRATCH bytes for each thread
} encoder_job;

// A token with a logit or a logprob.
typedef struct {
  int32_t token;
  float value;
} token_value;

typedef struct {
  int row;
  bool sampled;       // otherwise result.token is given
  float temperature;  // zero is greedy
  int top_k;
  float top_p, min_p;
  uint64_t key;
  int first_edit, edits;
  int first_top_logprob, top_logprobs;
  token_value result;
} sample;

enum { SAMPLE_SCRATCH = 3 };  // rows of logits for each thread

// A task for each sample.
typedef struct {
  buffer logits;
  sample *samples;
  const token_value *edits;
  token_value *top_logprobs;
  float *scratch;
} sample_job;

enum { PEAK_READ, PEAK_READ_PREFETCHING, PEAK_READ_FOUR, PEAK_READ_EIGHT, PEAK_READS, PEAK_INT8, PEAK_FLOAT, PEAK_BF16 };

// A task for each thread.
typedef struct {
  int loop;
  int seed;  // always zero, but the compiler can't fold it
  const char *memory;
  size_t size;   // of a task: bytes in whole pages, or rounds of products
  double *work;  // each task's bytes or operations; zero if the set lacks the loop
} peak_job;
