package main

import (
	"cmp"
	"context"
	"encoding/xml"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/bench"
	"github.com/penstock-llm/penstock/kernels"
)

func TestRaceAlternatesAndKeepsTheFastestFlags(t *testing.T) {
	var order []string
	timed := func(_ context.Context, flags string) (timing, error) {
		flags = cmp.Or(flags, "ours")
		order = append(order, flags)
		if flags == "broken" {
			return timing{}, errors.New("unknown flag")
		}
		return timing{total: float64(len(flags))}, nil
	}
	other := peer("peer", []string{"broken", "slower", "fast", "slowest"}, timed)
	if err := (&benchmark{Repeats: 2}).runRounds(t.Context(), ours("penstock", timed), other); err != nil {
		t.Fatal(err)
	}
	if got := strings.Join(order, " "); got != "ours broken slower fast slowest ours fast" || other.flags() != "fast" || !slices.Equal(other.totals, []float64{4, 4}) {
		t.Errorf("ran %s, and kept %+v", got, other)
	}
	if err := (&benchmark{Repeats: 1}).runRounds(t.Context(), peer("peer", []string{"broken"}, timed)); err == nil || err.Error() != "peer: unknown flag" {
		t.Errorf("a peer that never ran gave %v", err)
	}
}

func TestParseBatchedBench(t *testing.T) {
	const head = `1 2 3 4 5 6 7 8 9
|    PP |     TG |    B |   N_KV |   T_PP s | S_PP t/s |   T_TG s | S_TG t/s |      T s |    S t/s |
|-------|--------|------|--------|----------|----------|----------|----------|----------|----------|
`
	got, err := parseBatchedBench(head + "|  1400 |     70 |    7 |   1890 |    4.000 |   350.00 |    2.500 |   196.00 |    6.500 |   290.77 |\n")
	if err != nil || got != (timing{total: 6.5, prefill: 4}) {
		t.Errorf("got %+v, %v", got, err)
	}
	if _, err := parseBatchedBench(head); err == nil {
		t.Error("an empty table gave a result")
	}
}

func TestPlan(t *testing.T) {
	shapes := []string{"../shapes/toy", "../shapes/smollm2-135m"}
	tasks, err := (&benchmark{Shapes: shapes, Sections: "chat7 load:toy"}).plan()
	if err != nil || len(tasks) != 2 || len(tasks[0].shapes) != 2 || len(tasks[1].shapes) != 1 || tasks[1].shapes[0].name != "toy" {
		t.Errorf("got %+v, %v", tasks, err)
	}
	for complaint, b := range map[string]benchmark{
		`no section "chat8"`:       {Sections: "chat7 chat8"},
		"not in SHAPES":            {Sections: "load:llama-3.2-1b"},
		batchedBench:               {IKLlamaCpp: t.TempDir()},
		"must each name a program": {OpenVINO: "absent/python"},
		"the chart needs":          {Chart: "absent/chart.svg"},
	} {
		b.Shapes = shapes
		if _, err := b.plan(); err == nil || !strings.Contains(err.Error(), complaint) {
			t.Errorf("got %v, want an error with %q", err, complaint)
		}
	}
}

func TestChartIsToScaleAndEscapesItsText(t *testing.T) {
	contenders := []*contender{{name: "penstock", totals: []float64{9, 2, 1}}, {name: "peer", isPeer: true, totals: []float64{8}}}
	var svg struct {
		Texts []string `xml:"text"`
		Rects []struct {
			Width float64 `xml:"width,attr"`
		} `xml:"rect"`
	}
	if err := xml.Unmarshal(chart{panels: []panel{{"<a> & b", contenders, 1}}}.svg(), &svg); err != nil {
		t.Fatal(err)
	}
	if !slices.Contains(svg.Texts, "<a> & b") || !slices.Contains(svg.Texts, "8.00 s, 4.00×") || svg.Rects[2].Width != 4*svg.Rects[1].Width {
		t.Errorf("the chart has %+v", svg)
	}
}

func TestChartHasRoomForEveryPeer(t *testing.T) {
	four := panel{contenders: slices.Repeat([]*contender{{totals: []float64{1}}}, 4)}
	var svg struct {
		Rects []struct {
			Y float64 `xml:"y,attr"`
		} `xml:"rect"`
	}
	if err := xml.Unmarshal(chart{panels: []panel{four, four, four}}.svg(), &svg); err != nil {
		t.Fatal(err)
	}
	if last, below := svg.Rects[4].Y, svg.Rects[9].Y; below-last < 3*rowHeight {
		t.Errorf("a panel's last bar is at %v, and the first below it at %v", last, below)
	}
}

func TestOpenVINOIsAskedForTheWorkload(t *testing.T) {
	python := filepath.Join(t.TempDir(), "python")
	const script = `#!/bin/sh
echo a warning >&2
[ "$*" = "bench/time_openvino.py models/toy.int4 --threads 2 --input-tokens 1400 --output-tokens 70 --samples 7 A=b" ] && echo 6.5 4.0`
	if err := os.WriteFile(python, []byte(script), 0o777); err != nil {
		t.Fatal(err)
	}
	e := (&benchmark{OpenVINO: python, OpenVINODir: "models", Threads: 2}).openVINO(shape{name: "toy"}, kernels.Int4, bench.Chat7())
	if got, err := e.time(t.Context(), "A=b"); err != nil || got != (timing{total: 6.5, prefill: 4}) {
		t.Errorf("got %+v, %v", got, err)
	}
	if _, err := e.time(t.Context(), "unknown"); err == nil || !strings.Contains(err.Error(), "a warning") {
		t.Errorf("a failure gave %v", err)
	}
}
