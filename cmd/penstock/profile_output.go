package main

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/penstock-llm/penstock/bench"
	"github.com/penstock-llm/penstock/internal/cli"
)

// profileFiles are opened before the run, so that a bad path fails at once.
type profileFiles struct {
	outputs []*bench.File
	overlay []bench.Summary
}

func (c *profileCommand) openFiles() (f profileFiles, err error) {
	inputs := append([]string{c.Conversations}, c.Overlay...)
	used := slices.Clone(inputs)
	for i, path := range append([]string{c.Summary}, c.Report...) {
		var output *bench.File
		switch {
		case path == "" && i == 0:
			continue
		case path == "":
			err = errors.New("--report: must not be empty")
		case slices.ContainsFunc(used, func(other string) bool { return sameFile(path, other) }):
			err = fmt.Errorf("%s is given twice, and would be overwritten; choose another name for the output", path)
		case i == 0:
			output, err = bench.NewSummaryFile(path, inputs...)
		default:
			output, err = bench.NewReportFile(path, inputs...)
		}
		if err != nil {
			return f, err
		}
		used, f.outputs = append(used, path), append(f.outputs, output)
	}
	f.overlay, err = c.readOverlay()
	return f, err
}

// readOverlay reads the stored summaries. It names each by its label or its file's name, and by its path if two clash.
func (c *profileCommand) readOverlay() (overlay []bench.Summary, _ error) {
	name := func(s bench.Summary, path string) string {
		return cmp.Or(s.Label, strings.TrimSuffix(filepath.Base(path), ".json"))
	}
	uses := map[string]int{c.Label: 1}
	for _, path := range c.Overlay {
		s, err := bench.ReadSummary(path)
		if err != nil {
			return nil, err
		}
		if c.LatencyTarget != nil || s.LatencyTarget == 0 {
			s.LatencyTarget = c.latencyTarget().Seconds()
		}
		overlay = append(overlay, s)
		uses[name(s, path)]++
	}
	for i, path := range withoutCommonFolders(c.Overlay) {
		switch s := &overlay[i]; {
		case uses[name(*s, path)] == 1:
			s.Label = name(*s, path)
		case s.Label == "":
			s.Label = strings.TrimSuffix(path, ".json")
		default:
			s.Label += " (" + path + ")"
		}
	}
	return overlay, nil
}

func withoutCommonFolders(paths []string) []string {
	paths = slices.Clone(paths)
	for len(paths) > 0 {
		folder, _, nested := strings.Cut(paths[0], "/")
		if !nested || slices.ContainsFunc(paths, func(path string) bool { return !strings.HasPrefix(path, folder+"/") }) {
			break
		}
		for i, path := range paths {
			paths[i] = path[len(folder)+1:]
		}
	}
	return paths
}

func sameFile(a, b string) bool {
	first, _ := os.Stat(a)
	second, _ := os.Stat(b)
	absoluteA, _ := filepath.Abs(a)
	absoluteB, _ := filepath.Abs(b)
	return absoluteA == absoluteB || os.SameFile(first, second)
}

// save calls [bench.File.Draft] or [bench.File.Write] on every output, even if one fails.
func (f profileFiles) save(write func(*bench.File, ...bench.Summary) error, fresh ...bench.Summary) (err error) {
	for _, output := range f.outputs {
		err = errors.Join(err, write(output, append(fresh, f.overlay...)...))
	}
	return err
}

// explain adds to a failed run's error where the earlier results and the partial new ones are.
func (f profileFiles) explain(err error) error {
	for _, output := range f.outputs {
		if kept := output.Kept(); kept != "" {
			err = fmt.Errorf("%w\n%s", err, kept)
		}
	}
	return err
}

func (f profileFiles) printOverlay(fresh ...bench.Summary) {
	for _, s := range f.overlay {
		fmt.Fprintf(cli.Stdout, "%s: %s\n", s.Label, s.Verdict())
	}
	for _, line := range bench.Differences(append(fresh, f.overlay...)) {
		fmt.Fprintf(cli.Stdout, "warning: %s\n", line)
	}
}

func printRun(s bench.Summary) {
	for _, line := range [][2]string{
		{"route", bench.DescribeRoute(s.Route)}, {"server", s.DescribeServer()}, {"workload", s.DescribeWorkload()},
		{"warning", s.Warning()}, {"result", s.Verdict()},
	} {
		if line[1] != "" {
			fmt.Fprintf(cli.Stdout, "%s: %s\n", line[0], line[1])
		}
	}
}

// levelTable prints a row as each level ends.
type levelTable struct{ rates, streams, started bool }

func (t *levelTable) print(level bench.Level, remark string) {
	heading, load := "concurrency", float64(level.Concurrency)
	if t.rates {
		heading, load = "rate", level.Rate
	}
	if !t.started {
		fmt.Fprintf(cli.Stdout, "%11s  requests/s    mean s     p50 s     p90 s     p99 s", heading)
		if t.streams {
			fmt.Fprint(cli.Stdout, "   first s   token s")
		}
		fmt.Fprintln(cli.Stdout, "  cached  errors")
		t.started = true
	}
	l, s := cmp.Or(level.Latency, &bench.Latency{}), cmp.Or(level.Streaming, &bench.Streaming{})
	times := []float64{l.Mean, l.P50, l.P90, l.P99}
	if t.streams {
		times = append(times, s.FirstTokenMean, s.PerTokenMean)
	}
	fmt.Fprintf(cli.Stdout, "%11g  %10.3f", load, level.Throughput)
	for _, seconds := range times {
		if seconds == 0 {
			fmt.Fprintf(cli.Stdout, "%10s", "-")
		} else {
			fmt.Fprintf(cli.Stdout, "%10.4f", seconds)
		}
	}
	fmt.Fprintf(cli.Stdout, "%7.0f%%%8d", 100*float64(level.CachedTokens)/float64(max(1, level.InputTokens)), level.Errors)
	causes := slices.Sorted(maps.Keys(level.ErrorsByCause))
	for _, cause := range causes {
		fmt.Fprintf(cli.Stdout, "  %s: %d", cause, level.ErrorsByCause[cause])
	}
	fmt.Fprintln(cli.Stdout, remark)
	for _, cause := range causes {
		fmt.Fprintf(os.Stderr, "the first %s: %s\n", cause, level.ErrorMessages[cause])
	}
}
