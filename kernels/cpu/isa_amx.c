// The kernels for AMX: Xeons since Sapphire Rapids. The caller checks that the processor has it.
#include "jobs.h"

#if defined(__x86_64__)

#include "avx512.h"
#include "tiles.h"

END_TARGET

void add_amx_kernels(instruction_set *set) {
  set->key = "amx", set->name = "AMX";
}

#else

void add_amx_kernels(instruction_set *set) {}

#endif
