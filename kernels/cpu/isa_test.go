package cpu

import (
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

var (
	wantSets = flag.String("sets", "", "the instruction sets that the processor is known to have, fastest first, named as subtests are")
	onlySets = flag.String("only", "", "a comma-separated list of the instruction sets to test, named as in "+isaVariable)
)

func TestMain(m *testing.M) {
	flag.Parse()
	if len(instructionSets()) == 0 {
		fmt.Printf("Skipping the tests of %s: this processor can run none of them, and their stand-ins need AVX-512 VNNI.\n", *onlySets)
		return
	}
	m.Run()
}

// instructionSets lists those to test, best first. It includes any that would fail the start-up check.
func instructionSets() (sets []instructionSet) {
	for _, c := range presentOf(candidates) {
		listed := *onlySets == "" || slices.Contains(strings.Split(*onlySets, ","), c.key)
		if listed && (c.request == nil || c.request() == nil) {
			sets = append(sets, c.set)
		}
	}
	return sets
}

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

// Linux's own reading of the processor covers the sets that no emulator has.
func TestDetectionAgreesWithLinux(t *testing.T) {
	info, err := os.ReadFile("/proc/cpuinfo")
	if err != nil || runtime.GOARCH != "amd64" || *wantSets != "" {
		t.Skip("it needs Linux on an x86 processor that is not emulated")
	}
	flags := map[string]string{"amx": "amx_int8", "avx512bf16": "avx512_bf16", "avx512": "avx512_vnni", "avxvnni": "avx_vnni", "avx2": "avx2"}
	for _, c := range candidates {
		if flag := flags[c.key]; flag != "" && !c.present && slices.Contains(strings.Fields(string(info)), flag) {
			t.Errorf("the processor has %s, but %s was not detected", flag, c.key)
		}
	}
}

func TestTheEnvironmentForcesAnInstructionSet(t *testing.T) {
	best := map[string]instructionSet{}
	for _, c := range slices.Backward(presentOf(candidates)) {
		if !errors.Is(c.vet(), errRefused) {
			best[""], best[c.key], best[" "+strings.ToUpper(c.key)+"\n"] = c.set, c.set, c.set
		}
	}
	for key, set := range best {
		t.Setenv(isaVariable, key)
		backend := testutil.Must(New(Options{Threads: 1}))
		if got := backend.Device().Description; !strings.HasPrefix(got, nameOf(set)+",") {
			t.Errorf("%q gives %s, want %s", key, got, nameOf(set))
		}
		testutil.Must(0, backend.Close())
	}

	foreign := "neon"
	if runtime.GOARCH == "arm64" {
		foreign = "amx"
	}
	for key, want := range map[string]string{foreign: "this processor lacks", "sse": "is not an instruction set"} {
		t.Setenv(isaVariable, key)
		_, err := New(Options{})
		testutil.Contains(t, fmt.Sprint(err), want, "use "+presentOf(candidates)[0].key, "portable")
	}
}

// troubled is a processor that lacks its best set, is refused the next, and has a wrong kernel in the third.
type troubled struct {
	candidates []*candidate
	good       instructionSet
	requests   int
	log        strings.Builder
}

func newTroubled() *troubled {
	p := &troubled{good: instructionSets()[0]}
	refused, wrong := *p.good, *p.good
	wrong.linear = wrong.pack_input
	refuse := func() error {
		p.requests++
		return errors.New("not in this sandbox")
	}
	p.candidates = []*candidate{
		{key: "absent", request: refuse},
		{key: "refused", present: true, set: &refused, request: refuse},
		{key: "wrong", present: true, set: &wrong},
		{key: "good", present: true, set: p.good},
	}
	return p
}

func (p *troubled) choose(wanted string) (instructionSet, error) {
	return chooseSet(p.candidates, wanted, slog.New(slog.NewTextHandler(&p.log, nil)))
}

func TestAnUnusableSetGivesTheNextAndOneLine(t *testing.T) {
	for _, wanted := range []string{"", "refused"} {
		p := newTroubled()
		testutil.Must(chooseSet(p.candidates, wanted, nil)) // which must not use up the lines
		for range 3 {
			if set, err := p.choose(wanted); set != p.good {
				t.Fatalf("%q did not give the good set: %v", wanted, err)
			}
		}
		lines := slices.Collect(strings.Lines(p.log.String()))
		if len(lines) != 2 || p.requests != 1 {
			t.Fatalf("%q made %d requests, and logged %q", wanted, p.requests, lines)
		}
		testutil.Contains(t, lines[0], "WARN", "the system refused it: not in this sandbox")
		testutil.Contains(t, lines[1], "WARN", "start-up check of linear/")
	}
}

func TestOnlyASetThatWouldBeUsedIsRequested(t *testing.T) {
	p := newTroubled()
	if set, err := p.choose("good"); set != p.good || p.requests > 0 || p.log.Len() > 0 {
		t.Errorf("%d requests, the error %v, and the log %q", p.requests, err, &p.log)
	}
}

func TestAForcedSetThatCannotRunIsAnError(t *testing.T) {
	for wanted, want := range map[string]string{
		"wrong":  "PENSTOCK_CPU_ISA=wrong can't be used, since it failed the start-up check of linear/",
		"absent": "this processor lacks: use refused or wrong or good,",
	} {
		_, err := newTroubled().choose(wanted)
		testutil.Contains(t, fmt.Sprint(err), want)
	}
}

func TestNoUsableSetIsAnErrorWithEveryCause(t *testing.T) {
	_, err := chooseSet(newTroubled().candidates[:3], "", nil)
	testutil.Contains(t, fmt.Sprint(err), "not in this sandbox", "start-up check of linear/")
}
