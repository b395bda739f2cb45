package cpu

// #include "jobs.h"
import "C"

import (
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"

	features "golang.org/x/sys/cpu"
)

const isaVariable = "PENSTOCK_CPU_ISA"

type instructionSet = *C.instruction_set

func nameOf(set instructionSet) string { return C.GoString(set.name) }
func keyOf(set instructionSet) string  { return C.GoString(set.key) }

// instructionSets lists those that this processor has, fastest first.
func instructionSets() []instructionSet {
	var sets []instructionSet
	if avx512 := C.avx512_kernels(); avx512 != nil && C.HAS_STAND_INS != 0 {
		bf16 := *avx512
		C.add_avx512bf16_kernels(&bf16)
		amx := bf16
		C.add_amx_kernels(&amx)
		sets = append(sets, &amx, &bf16)
	}
	sets = append(sets, C.avx512_kernels(), C.avx2_kernels())
	if features.ARM64.HasASIMDDP || runtime.GOOS == "darwin" { // every Mac with an Arm has it
		sets = append(sets, C.neon_dot_kernels())
	}
	sets = append(sets, C.neon_kernels(), C.portable_kernels())
	return slices.DeleteFunc(sets, func(set instructionSet) bool { return set == nil })
}

// chooseInstructionSet gives the fastest, or the one that the environment names.
func chooseInstructionSet() (instructionSet, error) {
	wanted := os.Getenv(isaVariable)
	var keys []string
	for _, set := range instructionSets() {
		if wanted == "" || strings.EqualFold(wanted, keyOf(set)) {
			return set, nil
		}
		keys = append(keys, keyOf(set))
	}
	problem := "is not an instruction set"
	if slices.Contains([]string{"avx512", "avx2", "neon"}, strings.ToLower(wanted)) {
		problem = "needs instructions that this processor lacks"
	}
	return nil, fmt.Errorf("%s=%q %s: use %s, or unset it for the fastest", isaVariable, wanted, problem, strings.Join(slices.Compact(keys), " or "))
}
