// The kernels for AMX: Xeons since Sapphire Rapids.
#include "jobs.h"

#if HAS_NEWER_SETS

#include "avx512.h"
#include "op_attend_amx.h"
#include "op_linear_amx.h"
#include "op_linear_amx_bf16.h"
#include "op_peak_amx.h"

END_TARGET

void add_amx_kernels(instruction_set *set) {
  set->name = "AMX" STAND_IN_NOTE;
  set->peak = peak_tiles_task;
  set->bf16.attend = attend_tiles_task, set->bf16.multiple = PIECE_TOKENS, set->bf16.prompt_queries = TILE_QUERIES;
  set->linear_bf16 = linear_amx_bf16_task, set->linear_amx = linear_amx_task;
}

#else

void add_amx_kernels(instruction_set *set) {}

#endif
