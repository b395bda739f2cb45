// Every kernel, compiled once for each instruction set.
#pragma once

#include "op_attend_encoder.h"
#include "op_attend_floats.h"
#include "op_linear.h"
#include "op_merge.h"
#include "op_moe.h"
#include "op_norm.h"
#include "op_pack.h"
#include "op_pack_input.h"
#include "op_peak.h"
#include "op_sample.h"

#if HAS_WORDS
#include "op_attend_words.h"
#else
#define WORDS_CACHE {0}
#endif

static const instruction_set kernels = {
    .name = ISA_NAME,
    .lanes = LANES,
    .tile_rows = TILE_ROWS,
    .wide_rows = WIDE_ROWS,
    .quarters = HAS_QUARTERS,
    .i8_chunk = I8_CHUNK,
    .pack = pack_task,
    .embed = embed_task,
    .add_norm = add_norm_task,
    .pack_input = pack_input_task,
    .linear = linear_task,
    .grouped = grouped_task,
    .sum_experts = sum_experts_task,
    .merge = merge_task,
    .sample = sample_task,
    .peak = peak_task,
    .rotate_encoder = rotate_encoder_task,
    .attend_encoder = attend_encoder_task,
    .floats = FLOATS_CACHE,
    .words = WORDS_CACHE,
};
