package main

import (
	"cmp"
	"fmt"
	"io"
	"strings"
)

// summary ends the report, in under 10,000 bytes: a remote host may send back only the end of the output.
func (r *report) summary() string {
	var all strings.Builder
	for _, section := range []struct {
		write func(io.Writer)
		limit int // bytes
	}{
		{r.writeHeading, 900}, {r.writeFigures, 3000}, {r.writeCostliestKernels, 1400},
		{r.writeStageTable, 900}, {r.writeFaults, 1200}, {r.writeReasons, 1800}, {r.writeVerdict, 700},
	} {
		var text strings.Builder
		section.write(&text)
		all.WriteString(firstLines(text.String(), section.limit))
	}
	return all.String()
}

func firstLines(text string, limit int) string {
	const mark = "  (more above)\n"
	if len(text) <= limit {
		return text
	}
	return text[:strings.LastIndexByte(text[:limit-len(mark)], '\n')+1] + mark
}

// shorten makes one line of a text.
func shorten(text string, limit int) string {
	if text = strings.Join(strings.Fields(text), " "); len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit-3], "") + "..."
}

func (r *report) writeHeading(w io.Writer) {
	fmt.Fprintf(w, "\nSUMMARY of penstock %s\n", shorten(r.Version, 60))
	r.writeWarnings(w)
	if r.Hardware != "" {
		fmt.Fprintln(w, shorten(r.Hardware, 150))
	}
	choices := either(len(r.Tuned) == 0, "no choices to show", "its choices are above")
	fmt.Fprintf(w, "Self-test: %s. Tuning: %s.\n", r.SelfTest, either(r.Tune == "off", "off", choices))
}

func (r *report) writeFigures(w io.Writer) {
	if len(r.Serving)+len(r.Baseline) == 0 {
		return
	}
	fmt.Fprintf(w, "\n%s%s\n", shorten(r.describe(), 150), r.caveat())
	fmt.Fprintf(w, "  %-14s%-12s%8s%12s%9s%9s%10s%9s\n", "", "activations", "clients", "requests/s", "mean s", "p99 s", "requests", "ready s")
	for _, s := range r.Serving {
		for _, l := range s.Levels {
			fmt.Fprintf(w, "  %-14s%-12s%8d%12.3f%9.3f%9.3f%10d%9.1f%s\n", s.Name, s.Activations, l.Concurrency, l.Throughput, l.Mean, l.P99, l.Samples,
				s.ReadySeconds, either(s.Tuned, " with tuning", ""))
		}
	}
	for _, b := range r.Baseline {
		if !b.OutOfMemory {
			fmt.Fprintf(w, "  %-14s%-12s%8d%12.3f%9.3f\n", "transformers", "bf16", b.Concurrency, b.Throughput, b.Seconds)
		}
	}
	for _, s := range r.Serving {
		if s.Workload != r.Workload {
			fmt.Fprintf(w, "  %s: %s\n", s.Name, shorten(s.describe(), 300))
		}
	}
}

func (r *report) writeCostliestKernels(w io.Writer) {
	if len(r.Kernels) > 0 {
		fmt.Fprintf(w, "\nThe costliest kernels, with their shares of the time and of the peak%s\n", r.caveat())
	}
	for _, p := range r.Kernels {
		var parts []string
		for _, k := range p.Kernels[:min(3, len(p.Kernels))] {
			parts = append(parts, fmt.Sprintf("%s %.0f%% %.0f%%", k.Name, 100*k.OfTime, 100*k.OfPeak))
		}
		fmt.Fprintf(w, "  %-13s%s\n", fmt.Sprintf("%s at %d", p.Name, p.Concurrency), strings.Join(parts, ", "))
	}
}

func (r *report) writeStageTable(w io.Writer) {
	fmt.Fprintln(w, "\nStages")
	for _, s := range r.Stages {
		fmt.Fprintf(w, "  %-17s%-8s%6.1f s\n", s.Name, s.Status, s.Seconds)
	}
}

func (r *report) writeFaults(w io.Writer) {
	if len(r.Faults) > 0 {
		fmt.Fprintln(w, "\nKernels that failed the self-test")
	}
	for _, f := range r.Faults {
		fmt.Fprintf(w, "  %s\n", shorten(f.Kernels, 200))
	}
}

func (r *report) writeReasons(w io.Writer) {
	for _, status := range []string{statusFailed, statusSkipped} {
		heading := "\n" + status + "\n"
		for _, s := range r.Stages {
			if s.Status == status {
				fmt.Fprintf(w, "%s  %s: %s\n", heading, s.Name, shorten(s.Reason, 280))
				heading = ""
			}
		}
	}
}

func (r *report) writeVerdict(w io.Writer) {
	fmt.Fprintf(w, "\nResult: %s.\n", shorten(cmp.Or(strings.Join(r.problems(), "; "), "no failures"), 650))
}

func either(condition bool, yes, no string) string {
	if condition {
		return yes
	}
	return no
}
