package engine

import (
	"container/list"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/penstock-llm/penstock/internal/model"
	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/kvcache"
	"github.com/penstock-llm/penstock/scheduler"
)

// loop is one model's scheduler and jobs. Only its device's goroutine touches it.
type loop struct {
	queue        *queue
	scheduler    *scheduler.Scheduler
	runner       kernels.Runner
	body, head   func(kernels.Ops)
	task         model.Task
	labels       int // a classifier's logits for each input
	overlap      bool
	stepTokens   int
	endTokens    endTokens
	queueTimeout time.Duration

	jobs      map[*scheduler.Group]*job
	lastOwner kvcache.Owner
	// unstarted has, oldest first, the jobs of each ticket that has had no turn yet.
	unstarted list.List
	// left the queue, and ended, since the last report.
	left, ended []*job
	received    int // jobs since the last report

	// These are reused from step to step.
	samples []kernels.Sample
	tokens  []int32
}

func (l *loop) idle() bool { return len(l.jobs) == 0 && l.scheduler.InFlight() == 0 }

// stop answers every job, once the engine is closed or the device has failed.
func (l *loop) stop(failure error) {
	for _, j := range slices.Concat(l.queue.stop(failure), slices.Collect(maps.Values(l.jobs))) {
		j.summary.Err = shuttingDown()
		if failure != nil {
			j.summary.Err = deviceFailed(failure)
		}
		j.conclude()
	}
	for _, j := range l.ended {
		j.conclude()
	}
}

func (l *loop) receive(news inbox) {
	for _, jobs := range news.arrivals {
		jobs[0].ticket.unstarted = l.unstarted.PushBack(jobs)
		l.received += len(jobs)
		for _, j := range jobs {
			l.lastOwner++
			j.Owner = l.lastOwner
			l.schedule(j)
		}
	}
	for _, c := range news.cancellations {
		l.end(c.job, c.err)
	}
	for _, r := range news.rankings {
		l.scheduler.Prune(r)
	}
}

// schedule puts a job's first part in the scheduler's queue.
func (l *loop) schedule(j *job) {
	part := j.parts[0]
	part.Owner, part.Share = j.Owner, j.Share
	group, err := l.scheduler.Add(part)
	if err != nil {
		l.end(j, &Error{Code: CodePagesFull, Message: err.Error(), Cause: err})
		return
	}
	j.group, l.jobs[group] = group, j
	if group.Done() {
		l.finishPart(j)
	}
}

func (l *loop) finishPart(j *job) {
	if len(j.parts) == 1 {
		l.end(j, nil)
		return
	}
	delete(l.jobs, j.group)
	j.firstBranch, j.parts = j.firstBranch+j.parts[0].Branches, j.parts[1:]
	l.schedule(j)
}

// advance starts a step, and collects one. With overlap scheduling it collects the step before, while the
// device runs the new step's layers, so the new step's samples are built from the newest tokens either way.
func (l *loop) advance() error {
	previous := l.scheduler.InFlight() > 0
	step := l.scheduler.Plan()
	if step != nil {
		l.start(step.Started)
		l.queue.device.extraSteps.Store(int64((len(step.Tokens) - 1) / l.stepTokens))
	}
	l.expire()
	l.report()
	if step != nil {
		if err := l.runner.Forward(&step.Batch, l.body); err != nil {
			return fmt.Errorf("the device failed to start a step: %w", err)
		}
	}
	if previous {
		if err := l.collect(); err != nil {
			return err
		}
	}
	if step == nil {
		return nil
	}
	if err := l.runner.Sample(l.samplesFor(step), l.head); err != nil {
		return fmt.Errorf("the device failed to start a step: %w", err)
	}
	if l.overlap {
		return nil
	}
	return l.collect()
}

func (l *loop) start(groups []*scheduler.Group) {
	for _, group := range groups {
		if j := l.jobs[group]; !j.started {
			j.started = true
			j.buildChoices()
			j.summary.Queued, j.summary.CachedTokens = time.Since(j.summary.Submitted), group.CachedTokens()
			l.leaveQueue(j)
		}
	}
}

func (l *loop) leaveQueue(j *job) {
	l.left = append(l.left, j)
	if t := j.ticket; t.unstarted != nil {
		l.unstarted.Remove(t.unstarted)
		t.unstarted = nil
	}
}

// expire ends the calls that have waited too long to start. Once one of a call's prompts has started, the
// others may be waiting for it, and have no limit. It needs no timer: while a job waits, steps run.
func (l *loop) expire() {
	var err *Error
	for l.queueTimeout > 0 && l.unstarted.Len() > 0 {
		jobs := l.unstarted.Front().Value.([]*job)
		if time.Since(jobs[0].summary.Submitted) <= l.queueTimeout {
			return
		}
		if err == nil { // ending the first job may clear the shortage that held the others up
			err = timedOut(l.queueTimeout, l.scheduler.Shortage())
		}
		for _, j := range jobs {
			l.end(j, err)
		}
	}
}

func (l *loop) collect() error {
	result, err := l.runner.Collect()
	if err != nil {
		return fmt.Errorf("the device failed to run a step: %w", err)
	}
	commit := l.commitTokens
	if l.task == model.Classify {
		commit = l.commitScores
	}
	step := commit(result)
	for _, run := range step.Runs {
		if !run.Group.Done() {
			continue
		}
		if j := l.jobs[run.Group]; j != nil {
			l.finishPart(j)
		}
	}
	if observe := l.queue.onStep.Load(); observe != nil {
		(*observe)(len(step.Tokens))
	}
	l.report()
	return nil
}

func (l *loop) commitTokens(result *kernels.Result) *scheduler.Step {
	l.tokens = l.tokens[:0]
	for _, sampled := range result.Tokens {
		l.tokens = append(l.tokens, sampled.Token)
	}
	step := l.scheduler.Commit(l.tokens)
	for i := range step.Samples {
		l.deliver(&step.Samples[i], result.Tokens[i])
	}
	return step
}

// deliver gives a sample's token to its job, if that still wants it.
func (l *loop) deliver(sample *scheduler.Sample, token Token) {
	j := l.jobFor(sample)
	if j == nil {
		return
	}
	token.TopLogprobs = slices.Clone(token.TopLogprobs)
	switch {
	case notFinite(token.Logprob) || slices.ContainsFunc(token.TopLogprobs, func(c kernels.Candidate) bool { return notFinite(c.Logprob) }):
		l.end(j, errNotFinite())
	case sample.PromptLogprob:
		j.promptLogprobs = append(j.promptLogprobs, token)
	case l.generate(j, sample, token):
		l.scheduler.Stop(sample.Group, sample.Branch)
	}
}

// generate touches only the job, so a panic in it is no reason to give up the device.
func (l *loop) generate(j *job, sample *scheduler.Sample, token Token) (finished bool) {
	defer func() {
		if cause := recover(); cause != nil {
			l.end(j, panicked(cause))
		}
	}()
	return j.generate(sample.Branch, sample.Index, token, slices.Contains(l.endTokens.of(j), token.Token))
}

func notFinite(x float32) bool { return math.IsNaN(float64(x)) || math.IsInf(float64(x), 0) }

// end takes a job out of the scheduler. Its summary waits for the next report.
func (l *loop) end(j *job, err error) {
	if j.ended {
		return
	}
	if j.group != nil {
		l.scheduler.Cancel(j.group)
		delete(l.jobs, j.group)
	}
	j.ended, j.summary.Err = true, err
	l.ended = append(l.ended, j)
	if !j.started {
		l.leaveQueue(j)
	}
}

// report publishes the statistics, and only then the summaries that they include.
func (l *loop) report() {
	l.queue.report(l.scheduler.Stats(), l.received, l.left)
	l.received = 0
	for _, j := range l.ended {
		j.conclude()
	}
	clear(l.left)
	clear(l.ended)
	l.left, l.ended = l.left[:0], l.ended[:0]
}
