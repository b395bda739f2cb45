// A step's description, which the host uploads in two copies: a Step for the body, and Samples for the
// head. The kernels read everything that varies from those, so one graph serves every batch of a size.
// upload.go has the same structures.
#pragma once
#include "numbers.cuh"

struct Row {
  int token, position;
  int placeholder;  // the sample of the previous step that gives the token, or -1
};

// A run of rows.
struct Span { int first, rows; };

struct PageCopy { int cache, from, to; };

// One block's attention, for each KV head: some consecutive rows over some consecutive positions.
struct KVSplit {
  int first_row, rows;
  int begin, end;
  int pages;     // where in the plan's pages position 0 would be
  int earliest;  // the lowest position among the rows
  int latest;    // and the highest
  int partial;   // which of the rows' partial results this is, or -1 for their whole result
};

// A row's partial results of attention, if it has more than one.
struct RowPartials { int first, count; };

struct Sample {
  u32 key_low, key_high;
  int output;
  int token;  // to score, or -1 to sample
  int top_k;
  float temperature, top_p, min_p;  // a temperature of zero is greedy
  float repetition_penalty, frequency_penalty, presence_penalty;
  int first_mention, mentions;
  int first_top_logprob, top_logprobs;  // in the step's results
};

// What a sample knows about one token. A banned token's bias is minus infinity.
struct Mention {
  int token;
  float bias;
  int in_prompt, times_generated;
};

// A step's results are one of these for each sample, and then their top logprobs.
struct alignas(8) Candidate {
  int token;
  float logprob;
};

template <class T> struct List { int offset, count; };

// The start of an upload, from which its lists' offsets count.
struct Upload {
  template <class T> INLINE const T* operator[](List<T> list) const { return (const T*)((const u8*)this + list.offset); }
};

// The attention of one cache group. The plans follow the step's rows, and after each comes a slot for
// every row: page × page size + offset, or -1 for a row that only pads the step.
struct Plan {
  List<KVSplit> decode_splits, prefill_splits;
  List<int> pages;
  List<RowPartials> partials;  // by row
};

struct Step : Upload {
  int real_rows, real_outputs;  // the rest only pad the step
  List<int> outputs;  // their rows
  List<PageCopy> copies;
  // Only an encoder's steps have these, and they are never padded.
  List<int> types;    // by row
  List<Span> inputs;  // by output

  INLINE Row* rows() const { return (Row*)(this + 1); }
};

struct Samples : Upload {
  List<int> first_samples;  // of each output, and then the number of samples
  List<Sample> samples;
  List<Mention> mentions;
};
