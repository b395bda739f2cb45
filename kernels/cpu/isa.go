package cpu

// #include "jobs.h"
import "C"

import (
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"slices"
	"strings"
	"sync"

	features "golang.org/x/sys/cpu"
)

const isaVariable = "PENSTOCK_CPU_ISA"

type instructionSet = *C.instruction_set

func nameOf(set instructionSet) string { return C.GoString(set.name) }

// candidate is an instruction set that a backend might use.
type candidate struct {
	key     string // in PENSTOCK_CPU_ISA
	present bool   // in this processor
	set     instructionSet
	// request, if set, asks the system to let the process use the instructions.
	request func() error

	vetted, logged sync.Once
	fault          error
}

// candidates are best first. The order is fixed, so that a seed gives the same reply after a restart.
var candidates = detect()

func detect() []*candidate {
	x86 := &features.X86
	avx2 := x86.HasAVX2 && x86.HasFMA && x86.HasF16C
	avx512 := avx2 && x86.HasAVX512BW && x86.HasAVX512DQ && x86.HasAVX512VL && x86.HasAVX512VNNI
	avxVNNI, bf16 := avx2 && x86.HasAVXVNNI, avx512 && x86.HasAVX512BF16
	amx, request := bf16 && x86.HasAMXTile && x86.HasAMXInt8 && x86.HasAMXBF16, requestTiles
	if C.HAS_STAND_INS != 0 {
		amx, bf16, avxVNNI, request = avx512, avx512, avx512, nil
	}
	if C.HAS_NEWER_SETS == 0 {
		amx, bf16, avxVNNI = false, false, false
	}
	var amxKernels, bf16Kernels C.instruction_set
	if bf16 {
		bf16Kernels = *C.avx512_kernels()
		C.add_avx512bf16_kernels(&bf16Kernels)
	}
	if amx {
		amxKernels = bf16Kernels
		C.add_amx_kernels(&amxKernels)
	}
	neon := runtime.GOARCH == "arm64"
	neonDot := neon && (features.ARM64.HasASIMDDP || runtime.GOOS == "darwin") // every Mac with an Arm has it
	return []*candidate{
		{key: "amx", present: amx, set: &amxKernels, request: request},
		{key: "avx512bf16", present: bf16, set: &bf16Kernels},
		{key: "avx512", present: avx512, set: C.avx512_kernels()},
		{key: "avxvnni", present: avxVNNI, set: C.avxvnni_kernels()},
		{key: "avx2", present: avx2, set: C.avx2_kernels()},
		{key: "neon", present: neonDot, set: C.neon_dot_kernels()},
		{key: "neon", present: neon, set: C.neon_kernels()},
		{key: "portable", present: true, set: C.portable_kernels()},
	}
}

func presentOf(all []*candidate) []*candidate {
	return slices.DeleteFunc(slices.Clone(all), func(c *candidate) bool { return !c.present })
}

var errRefused = errors.New("the system refused it")

// vet says why a set that is present can't be used, if it can't.
func (c *candidate) vet() error {
	c.vetted.Do(func() {
		if c.request != nil {
			if err := c.request(); err != nil {
				c.fault = fmt.Errorf("%w: %w", errRefused, err)
				return
			}
		}
		c.fault = checkAtStartUp(c.set)
	})
	return c.fault
}

// chooseSet gives the first usable set, starting from the one that is wanted, if any. Only a refusal by
// the system passes that one over.
func chooseSet(all []*candidate, wanted string, logger *slog.Logger) (instructionSet, error) {
	key, present := strings.ToLower(strings.TrimSpace(wanted)), presentOf(all)
	first := slices.IndexFunc(present, func(c *candidate) bool { return key == "" || c.key == key })
	if first < 0 {
		return nil, notPresent(all, key)
	}
	var faults error
	for i, c := range present[first:] {
		err := c.vet()
		if err == nil {
			warnOfFaults(logger, present[first:][:i], c.set)
			return c.set, nil
		}
		if c.key == key && !errors.Is(err, errRefused) {
			return nil, fmt.Errorf("%s=%s can't be used, since %w; unset it for the best set that works", isaVariable, key, err)
		}
		faults = errors.Join(faults, fmt.Errorf("%s: %w", nameOf(c.set), err))
	}
	return nil, fmt.Errorf("no instruction set can be used:\n%w", faults)
}

func warnOfFaults(logger *slog.Logger, passedOver []*candidate, chosen instructionSet) {
	if logger == nil {
		return
	}
	for _, c := range passedOver {
		c.logged.Do(func() {
			logger.Warn("an instruction set can't be used, so a slower one is", "set", nameOf(c.set), "using", nameOf(chosen), "cause", c.fault)
		})
	}
}

func notPresent(all []*candidate, key string) error {
	problem := "is not an instruction set"
	if slices.ContainsFunc(all, func(c *candidate) bool { return c.key == key }) {
		problem = "needs instructions that this processor lacks"
	}
	var keys []string
	for _, c := range presentOf(all) {
		keys = append(keys, c.key)
	}
	return fmt.Errorf("%s=%q %s: use %s, or unset it for the fastest", isaVariable, key, problem, strings.Join(slices.Compact(keys), " or "))
}
