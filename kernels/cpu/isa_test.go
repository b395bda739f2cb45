package cpu

import (
	"flag"
	"runtime"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

var wantSets = flag.String("sets", "", "the instruction sets that the processor is known to have, fastest first, named as subtests are")

// Without this, a set that was never detected would pass every other test.
func TestDetection(t *testing.T) {
	if *wantSets == "" {
		t.Skip("only an emulated processor is known in advance: see cpu.mk")
	}
	var names []string
	for _, set := range instructionSets() {
		names = append(names, strings.ReplaceAll(nameOf(set), " ", "_"))
	}
	if got := strings.Join(names, " "); got != *wantSets {
		t.Errorf("found %s, want %s", got, *wantSets)
	}
}

func TestTheEnvironmentForcesAnInstructionSet(t *testing.T) {
	fastest := map[string]instructionSet{"": instructionSets()[0]}
	for _, set := range instructionSets() {
		if fastest[keyOf(set)] == nil {
			fastest[keyOf(set)] = set
		}
	}
	for key, set := range fastest {
		t.Setenv(isaVariable, key)
		backend := testutil.Must(New(Options{Threads: 1}))
		if got := backend.Device().Description; !strings.HasPrefix(got, nameOf(set)+",") {
			t.Errorf("%q gives %s, want %s", key, got, nameOf(set))
		}
		testutil.Must(0, backend.Close())
	}

	foreign := "neon"
	if runtime.GOARCH == "arm64" {
		foreign = "avx2"
	}
	for key, want := range map[string]string{foreign: "this processor lacks", "sse": "is not an instruction set"} {
		t.Setenv(isaVariable, key)
		_, err := New(Options{})
		if err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "portable") {
			t.Errorf("%q gives the error %v, want %q and the choices", key, err, want)
		}
	}
}
