package cpu

import (
	"fmt"
	"os"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

func TestEverySetPassesTheStartUpCheck(t *testing.T) {
	for _, set := range instructionSets() {
		if err := checkAtStartUp(set); err != nil {
			t.Errorf("%s: %v", nameOf(set), err)
		}
	}
}

// Each fault is another kernel that takes the same job.
func TestTheStartUpCheckNamesAWrongKernel(t *testing.T) {
	for _, fault := range []struct {
		operation string
		plant     func(instructionSet)
	}{
		{"linear/I8", func(set instructionSet) { set.linear = set.pack_input }},
		{"linear/I8", func(set instructionSet) { set.linear_amx = set.pack_input }},
		{"linear/BF16", func(set instructionSet) { set.pack_bf16, set.linear_bf16 = set.pack_input, set.pack_input }},
		{"attention/fp8:false, bf16:false", func(set instructionSet) { set.merge = set.floats.attend }},
		{"attention/fp8:false, bf16:true", func(set instructionSet) { set.bf16, set.bf16.attend = set.floats, set.merge }},
	} {
		for _, set := range instructionSets() {
			wrong := *set
			fault.plant(&wrong)
			testutil.Contains(t, fmt.Sprint(checkAtStartUp(&wrong)), "failed the start-up check of "+fault.operation)
		}
	}
}

func TestTheStartUpCheckLeavesNothingBehind(t *testing.T) {
	mapped := func() (pages int) {
		sizes, err := os.ReadFile("/proc/self/statm")
		if err != nil {
			t.Skip("it needs Linux")
		}
		testutil.Must(fmt.Sscan(string(sizes), &pages))
		return pages * os.Getpagesize()
	}
	const checks = 20
	before, options := mapped(), Options{OnOperation: func(op Operation) { t.Errorf("the check reported %s", op.Name) }}
	defer func(all []*candidate) { candidates = all }(candidates)
	for range checks {
		candidates = detect()
		testutil.Must(0, testutil.Must(New(options)).Close())
	}
	if grown := mapped() - before; grown >= checks*mappingSize/2 { // the runtime's own mappings may grow too
		t.Errorf("%d checks left %d MiB mapped", checks, grown>>20)
	}
}

func BenchmarkStartUpCheck(b *testing.B) {
	for _, set := range instructionSets() {
		b.Run(nameOf(set), func(b *testing.B) {
			for b.Loop() {
				testutil.Must(0, checkAtStartUp(set))
			}
		})
	}
}
