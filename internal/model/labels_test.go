package model

import (
	"fmt"
	"math"
	"strings"
	"testing"
)

func TestChoosingALabel(t *testing.T) {
	unnamed, safety := []string{"LABEL_0", "LABEL_1"}, Labels{Names: []string{"safe", "unsafe"}}
	for _, c := range []struct {
		labels     Labels
		name, want string
	}{
		{Labels{Names: []string{"reward"}}, "", "0 <nil>"},
		{Labels{Names: unnamed}, "", "1 <nil>"},
		{Labels{Names: unnamed}, "label_0", "0 <nil>"},
		{Labels{Names: unnamed, multiLabel: true}, "", "is needed"},
		{Labels{Names: append(unnamed, "LABEL_2")}, "", "is needed"},
		{safety, "", `is needed, to say which of the model's labels a good reply has: "safe" (0), "unsafe" (1)`},
		{safety, " Unsafe", "1 <nil>"},
		{safety, "1", "1 <nil>"},
		{safety, "2", `is "2", which is none of the model's labels: "safe" (0)`},
		{Labels{Names: []string{"1", "2", "3"}}, "2", "1 <nil>"},
	} {
		if got := fmt.Sprint(c.labels.Choose(c.name)); !strings.Contains(got, c.want) {
			t.Errorf("%q among %v gives %s, want %s", c.name, c.labels, got, c.want)
		}
	}
}

func TestLabelsValues(t *testing.T) {
	logits := []float32{0, float32(math.Log(3))}
	for want, got := range map[string][]float64{
		"[0.250 0.750]": Labels{}.Values(logits),
		"[0.500 0.750]": Labels{multiLabel: true}.Values(logits),
		"[0.000 1.099]": Labels{regression: true}.Values(logits),
		"[1.099]":       Labels{}.Values(logits[1:]),
		"[0.000 1.000]": Labels{}.Values([]float32{0, 1e4}),
	} {
		if fmt.Sprintf("%.3f", got) != want {
			t.Errorf("got %v, want %s", got, want)
		}
	}
}
