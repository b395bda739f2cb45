package main

import (
	"fmt"
	"io"
	"strings"

	"github.com/penstock-llm/penstock/kernels/cuda"
)

const (
	simulatorWarning = "THIS RAN ON THE SIMULATOR: its times, rates and shares mean nothing."
	selfTestWarning  = "THIS GPU FAILED ITS SELF-TEST: penstock will not serve on it, and a wrong kernel may make any figure wrong."
	selfTestCaveat   = " [FAILED SELF-TEST]"
)

// text is the report for a person to read.
func (r *report) text() string {
	w := &strings.Builder{}
	fmt.Fprintf(w, "penstock %s\n", r.Version)
	r.writeWarnings(w)
	r.writeChecks(w)
	for _, result := range r.Serving {
		result.write(w)
	}
	r.writeBaseline(w)
	for _, profile := range r.Kernels {
		profile.write(w)
	}
	if len(r.Tuned) > 0 {
		fmt.Fprintf(w, "\nThe tuner's choices\n%s", cuda.ListChoices(r.Tuned, "  "))
	}
	return w.String() + r.summary()
}

func (r *report) writeWarnings(w io.Writer) {
	if r.Simulated {
		fmt.Fprintln(w, simulatorWarning)
	}
	if r.FailedSelfTest {
		fmt.Fprintln(w, selfTestWarning)
	}
}

func (r *report) writeChecks(w io.Writer) {
	for _, s := range r.Stages {
		if s.Reason != "" {
			fmt.Fprintf(w, "\nStage %s: %s\n%s", s.Name, s.Status, indent(s.Reason, "  "))
		}
	}
	for _, f := range r.Faults {
		fmt.Fprintf(w, "\nThe self-test of %s failed\n  %s\n", f.Kernels, f.Detail)
	}
	if r.Doctor != "" {
		fmt.Fprintf(w, "\nDevices\n%s", indent(r.Doctor, "  "))
	}
	if r.CuBLASLt != "" {
		fmt.Fprintf(w, "\nLibrary for large products: %s\n", r.CuBLASLt)
	}
	if len(r.Tests) > 0 {
		fmt.Fprintln(w, "\nTests")
	}
	for _, t := range r.Tests {
		fmt.Fprintf(w, "  %-12s%4d passed, %d failed, %d skipped, of those that match %q\n", t.Program, t.Passed, t.Failed, t.Skipped, t.Pattern)
		if t.Restarts > 0 {
			fmt.Fprintf(w, "    restarts after a crash or a dead CUDA context: %d\n", t.Restarts)
		}
		fmt.Fprint(w, indent(strings.Join(t.Failures, "\n"), "    FAILED "))
	}
}

func (s setting) describe() string {
	w := s.Workload
	if s.Reward == nil {
		return fmt.Sprintf("%s with random weights; %d tokens in, %d × %d out", s.Shape, w.InputTokens, w.BestOf, w.OutputTokens)
	}
	return fmt.Sprintf("%s (%s) with random weights; full conversations of up to %d tokens, %d × %d out, ranked by %s (%s) on up to %d tokens of each",
		s.Shape, s.Profile, w.InputTokens, w.BestOf, w.OutputTokens, s.Reward.Shape, s.Reward.Profile, s.Reward.InputTokens)
}

func (s setting) caveat() string { return either(s.FailedSelfTest, selfTestCaveat, "") }

func (s *serveResult) write(w io.Writer) {
	fmt.Fprintf(w, "\npenstock serve, %s: ready in %.1f s, with KV for %d tokens%s\n  %s\n", s.Name, s.ReadySeconds, s.KVTokens, s.caveat(), s.describe())
	fmt.Fprintf(w, "  activations %s; the time to ready is %s the self-test, and %s tuning\n",
		s.Activations, either(s.SelfTested, "with", "without"), either(s.Tuned, "with", "without"))
	fmt.Fprintln(w, "  concurrency  requests/s    mean s     p99 s  requests  cached")
	for _, l := range s.Levels {
		fmt.Fprintf(w, "  %11d%12.3f%10.3f%10.3f%10d%7.0f%%\n", l.Concurrency, l.Throughput, l.Mean, l.P99, l.Samples,
			100*float64(l.CachedTokens)/float64(max(1, l.InputTokens)))
		if l.Streaming != nil {
			fmt.Fprintf(w, "  streamed: %.0f tokens/s; on average %.3f s to the first token, and %.1f ms for each later one\n",
				float64(l.OutputTokens)/l.Duration, l.FirstTokenMean, 1000*l.PerTokenMean)
		}
	}
}

func (r *report) writeBaseline(w io.Writer) {
	if len(r.Baseline) > 0 {
		fmt.Fprintf(w, "\n%s: one batch, with no server%s\n  %s\n", r.Baseline[0].Software, r.caveat(), r.describe())
		fmt.Fprintln(w, "  concurrency  requests/s   batch s")
	}
	for _, b := range r.Baseline {
		if b.OutOfMemory {
			fmt.Fprintf(w, "  %11d  out of memory\n", b.Concurrency)
		} else {
			fmt.Fprintf(w, "  %11d%12.3f%10.3f\n", b.Concurrency, b.Throughput, b.Seconds)
		}
	}
}

func (p kernelProfile) write(w io.Writer) {
	fmt.Fprintf(w, "\nKernels, %s at concurrency %d, without graphs; the peak is %.4g GB/s and %.4g TFLOPS%s\n  %s\n",
		p.Name, p.Concurrency, p.PeakBytes/1e9, p.PeakOperations/1e12, p.caveat(), p.describe())
	fmt.Fprintf(w, "  activations %s%s\n", p.Activations, either(p.Tuned, "; it tuned kernels that no server before it had", ""))
	fmt.Fprintf(w, "  %-24s%9s%11s%9s%9s\n", "kernel", "launches", "ms", "of time", "of peak")
	for _, k := range p.Kernels {
		fmt.Fprintf(w, "  %-24s%9d%11.2f%8.1f%%%8.1f%% %s\n", k.Name, k.Launches, 1000*k.Seconds, 100*k.OfTime, 100*k.OfPeak, k.Limit)
	}
}

func indent(text, margin string) string {
	var indented strings.Builder
	for line := range strings.Lines(text) {
		indented.WriteString(margin + strings.TrimSuffix(line, "\n") + "\n")
	}
	return indented.String()
}
