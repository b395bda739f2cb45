package cpu

import (
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

func TestEveryPeakIsMeasured(t *testing.T) {
	sets := instructionSets()
	for i, peak := range testutil.Must(open(t, sets[0], 3).(*backend).measurePeaks(1<<20, 0, sets...)) {
		name := nameOf(sets[i])
		hasBF16 := strings.Contains(name, "BF16") || strings.Contains(name, "AMX")
		if !(min(peak.Bytes, peak.Int8, peak.Float) > 0) || (peak.BF16 > 0) != hasBF16 {
			t.Errorf("%s: %+v", name, peak)
		}
	}
}

func TestASurveyMeasuresOnlyUsableSets(t *testing.T) {
	p := newTroubled()
	reports := testutil.Must(open(t, p.good, 1).(*backend).survey(presentOf(p.candidates), 1<<20, 0))
	if len(reports) != 3 {
		t.Fatalf("%+v", reports)
	}
	for _, r := range reports {
		if good := r.Key == "good"; r.Chosen != good || (r.Fault == nil) != good || (r.Peak.Int8 > 0) != good {
			t.Errorf("%+v", r)
		}
	}
}
