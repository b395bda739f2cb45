package main

import (
	"fmt"
	"io"
	"strings"
)

const simulatorWarning = "THIS RAN ON THE SIMULATOR: its times, rates and shares mean nothing."

// text is the report for a person to read.
func (r *report) text() string {
	w := &strings.Builder{}
	fmt.Fprintf(w, "penstock %s\n", r.Version)
	if r.Simulated {
		fmt.Fprintln(w, simulatorWarning)
	}
	r.writeChecks(w)
	for _, result := range r.Serving {
		result.write(w)
	}
	r.writeBaseline(w)
	for _, profile := range r.Kernels {
		profile.write(w)
	}
	return w.String()
}

func (r *report) writeChecks(w io.Writer) {
	fmt.Fprintln(w, "\nStages")
	for _, s := range r.Stages {
		fmt.Fprintf(w, "  %-14s%-8s%6.1f s\n%s", s.Name, s.Status, s.Seconds, indent(s.Reason, "      "))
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
	}
}

func (s setting) describe() string {
	return fmt.Sprintf("%s with random weights; %d tokens in, %d × %d out", s.Shape, s.Workload.InputTokens, s.Workload.BestOf, s.Workload.OutputTokens)
}

func (s *serveResult) write(w io.Writer) {
	fmt.Fprintf(w, "\npenstock serve, %s: ready in %.1f s, with KV for %d tokens\n  %s\n", s.Name, s.ReadySeconds, s.KVTokens, s.describe())
	fmt.Fprintln(w, "  concurrency  requests/s    mean s     p99 s  requests")
	for _, l := range s.Levels {
		fmt.Fprintf(w, "  %11d%12.3f%10.3f%10.3f%10d\n", l.Concurrency, l.Throughput, l.Mean, l.P99, l.Samples)
		if l.Streaming != nil {
			fmt.Fprintf(w, "  streamed: %.0f tokens/s; on average %.3f s to the first token, and %.1f ms for each later one\n",
				float64(l.OutputTokens)/l.Duration, l.FirstTokenMean, 1000*l.PerTokenMean)
		}
	}
}

func (r *report) writeBaseline(w io.Writer) {
	if len(r.Baseline) > 0 {
		fmt.Fprintf(w, "\n%s: one batch, with no server\n  %s\n", r.Baseline[0].Software, r.describe())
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
	fmt.Fprintf(w, "\nKernels, %s at concurrency %d, without graphs; the peak is %.4g GB/s and %.4g TFLOPS\n  %s\n",
		p.Name, p.Concurrency, p.PeakBytes/1e9, p.PeakOperations/1e12, p.describe())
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
