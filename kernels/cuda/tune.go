//go:build cuda

package cuda

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/penstock-llm/penstock/internal/base/progress"
	"github.com/penstock-llm/penstock/kernels"
)

// tuningTime limits tuning. Problems that it has not reached by then keep their default methods.
const tuningTime = 20 * time.Second

// winningMargin is the share of the untuned method's time that another must save, so that noise decides nothing.
const winningMargin = 0.03

var errDamagedWeights = errors.New("no kernel gives numbers, so the model's weights may be damaged")

// Tune also allocates the matmuls' scratch memory, which must happen before the KV pages take what is free.
func (b *backend) Tune(maxRows int, forwards ...func(kernels.Ops)) error {
	workloads := b.traceMatmuls(maxRows, forwards)
	if b.options.Tuning != nil {
		choices := slices.DeleteFunc(slices.Clone(workloads), func(w *workload) bool { return w.batchInvariant })
		if err := b.tuneAll(choices); err != nil {
			if !errors.Is(err, errDamagedWeights) {
				err = fmt.Errorf("%w; %s", err, TuningRemedy)
			}
			return fmt.Errorf("tuning %s: %w", b.name(), err)
		}
	}
	return b.within(func() error { return b.reserveScratch(workloads) })
}

// tuner is the state of one call of Tune.
type tuner struct {
	*backend
	file     *tuningFile
	deadline time.Time
	untimed  int
	// dropped has the methods that have failed in any matmul.
	dropped []method
}

func (b *backend) tuneAll(workloads []*workload) error {
	t := &tuner{backend: b, file: b.tuningFile()}
	defer t.file.lock()()
	if err := t.file.read(); err != nil {
		b.options.Logger.Warn("the tuner's choices are unusable, and will be made again", "file", t.file.path, "cause", err)
	}
	out := b.options.Tuning.Progress
	if !slices.ContainsFunc(workloads, func(w *workload) bool { return t.file.find(w) == nil }) {
		out = nil // a restart only checks them
	}
	bar := progress.Start(out, "Tuning "+b.name(), len(workloads), "products")
	defer bar.Finish()

	t.deadline = b.clock.now().Add(tuningTime)
	for _, w := range workloads {
		if err := b.temporarily(func() error { return b.within(func() error { return t.tuneProblem(w) }) }); err != nil {
			return fmt.Errorf("%v, %d rows: %w", w.problem, w.benchRows(), err)
		}
		bar.Advance(1)
	}
	if t.untimed > 0 {
		b.options.Logger.Warn("tuning ran out of time, so fixed rules choose some kernels; delete the file to try again",
			"device", b.name(), "products", t.untimed, "file", t.file.path)
	}
	if err := t.file.write(); err != nil {
		b.options.Logger.Warn("the tuner's choices can't be kept, so every start tunes again; set HF_HOME to a folder that can be written",
			"device", b.name(), "cause", err)
	}
	return nil
}

// tuneProblem uses the file's choice for a problem if it still passes its check, and otherwise times the candidates.
func (t *tuner) tuneProblem(w *workload) error {
	kept, rule := t.file.find(w), t.untunedMethod(w.problem, w.benchRows())
	outOfTime := kept == nil && !t.clock.now().Before(t.deadline) || kept != nil && kept.Method == untimed
	ruleFailed := slices.ContainsFunc(t.dropped, func(m method) bool { return m.kernel == rule.kernel })
	if outOfTime && !ruleFailed {
		t.untimed++
		if kept == nil {
			t.file.keep(w, Choice{Method: untimed}) // so that a restart computes the same bits
		}
		return nil
	}
	candidates, err := t.candidates(w.problem, w.benchRows())
	if err != nil {
		return err
	}
	trial, err := t.newTrial(w)
	if err != nil {
		return err
	}
	if i := slices.IndexFunc(candidates, func(m method) bool { return kept != nil && m.String() == kept.Method }); i >= 0 {
		if adopted, err := t.adopt(trial, candidates[i]); adopted || err != nil {
			return err
		}
	}
	return t.chooseFastest(trial, candidates)
}

// chooseFastest adopts the fastest candidate that passes its check. The first candidate is the untuned method.
func (t *tuner) chooseFastest(trial *trial, candidates []method) error {
	times, handicapped := map[method]time.Duration{}, map[method]float64{}
	var timed []method
	for i, m := range candidates {
		elapsed, err := trial.time(m)
		if err != nil {
			if err := t.drop(trial, m, err); err != nil {
				return err
			}
			continue
		}
		times[m], handicapped[m], timed = elapsed, float64(elapsed), append(timed, m)
		if i == 0 {
			handicapped[m] *= 1 - winningMargin
		}
	}
	slices.SortStableFunc(timed, func(x, y method) int { return cmp.Compare(handicapped[x], handicapped[y]) })
	for _, m := range timed {
		// Every cuBLASLt algorithm falls back on the first at rows that it doesn't support, so none is safe if the first failed.
		if m.kernel == nil && slices.Contains(t.dropped, method{}) {
			continue
		}
		if adopted, err := t.adopt(trial, m); err != nil {
			return err
		} else if adopted {
			t.file.keep(trial.workload, Choice{Method: m.String(), Microseconds: microseconds(times[m]), Untuned: microseconds(times[candidates[0]])})
			return nil
		}
	}
	switch {
	case t.options.SkipSelfTest:
		return nil
	case len(timed) > 0 && !trial.sawFinite:
		return errDamagedWeights
	}
	return errors.New("no kernel gives the right result")
}

// adopt puts a method to use if it agrees with the reference.
func (t *tuner) adopt(trial *trial, m method) (adopted bool, err error) {
	if err := trial.check(m); err != nil {
		return false, t.drop(trial, m, err)
	}
	// If the default method wins, nothing is stored, so that the defaults still adapt it to each number of rows.
	if m != t.untunedMethod(trial.problem, trial.benchRows()) {
		t.tuned[trial.problem] = m
	}
	return true, nil
}

// drop notes and logs a method that failed. It returns an error only if the GPU is no longer usable.
func (t *tuner) drop(trial *trial, m method, cause error) error {
	// A matmul that stopped halfway may have left split-K counts above zero.
	if t.clear(t.splits.arrivals, 4*t.splits.tiles) != nil || t.stream.Synchronize() != nil {
		return fmt.Errorf("%v: %w", m, cause)
	}
	if name := m.String(); !slices.ContainsFunc(t.dropped, func(other method) bool { return other.String() == name }) {
		t.dropped = append(t.dropped, m)
		t.options.Logger.Warn("the tuner dropped a kernel",
			"device", t.name(), "kernel", name, "product", trial.String(), "rows", trial.benchRows(), "cause", cause)
	}
	return nil
}

func microseconds(w time.Duration) float64 { return float64(w) / float64(time.Microsecond) }
