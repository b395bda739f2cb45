package score

import (
	"fmt"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/base/textfile"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

func TestStandardErrorMatchesAProductionLog(t *testing.T) {
	s := Share{Passed: 2419}.of(5000)
	if got := fmt.Sprintf("%.4f %.7f", s.Share, s.StandardError); got != "0.4838 0.0070674" {
		t.Errorf("got %s", got)
	}
}

func TestWilson(t *testing.T) {
	for trial, want := range map[[2]float64]string{
		{81, 263}: "0.2553 0.3662", {15, 148}: "0.0624 0.1605", {0, 20}: "0.0000 0.1611", {1, 29}: "0.0061 0.1718", {29, 29}: "0.8830 1.0000",
	} {
		if i := wilson(trial[0], trial[1]); fmt.Sprintf("%.4f %.4f", i.Low, i.High) != want {
			t.Errorf("%v gave %+v, want %s", trial, i, want)
		}
	}
}

func TestComparison(t *testing.T) {
	pairs := func(scores ...float64) map[int]record {
		records := map[int]record{}
		for i := 0; i < len(scores); i += 2 {
			records[i] = record{Model: &verdict{Reply: "a", Score: scores[i]}, Versus: &verdict{Reply: "b", Score: scores[i+1]}}
		}
		return records
	}
	mixed := pairs(2, 1, 3, -1, 0, -2, 5, 4, 1, 1, -1, -1, -3, 1, 7, 6)
	testutil.Contains(t, summarize(mixed, Rule{}).String(), "pass           0.7500", "pass, versus   0.6250", "win ratio      0.7500", "5 won, 2 tied, 1 lost",
		"Elo difference +191", "model-labelled", "its logit is at least 0")
	testutil.Contains(t, summarize(mixed, Rule{LowerIsBetter: true}).String(), "pass           0.3750", "1 won, 2 tied, 5 lost", "Elo difference -191", "at most 0")

	text, err := textfile.MarshalReport(summarize(pairs(1, 0, 1, 0), Rule{}))
	if err != nil {
		t.Fatal(err)
	}
	testutil.Contains(t, strings.Join(strings.Fields(string(text)), ""), `"labels":"model-labelled"`, `"elo":{"value":null,"low":-113.`, `"high":null`)
}
