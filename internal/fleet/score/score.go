// Package score has a served model reply to recorded conversations, and a served classifier judge the replies.
package score

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/penstock-llm/penstock/internal/base/filemode"
	"github.com/penstock-llm/penstock/internal/base/progress"
	"github.com/penstock-llm/penstock/internal/fleet/client"
	"github.com/penstock-llm/penstock/internal/text/conversations"
	"github.com/penstock-llm/penstock/internal/text/formatter"
)

const (
	// DefaultRetries outlasts an outage of about a minute.
	DefaultRetries = 7

	defaultConcurrency = 8
	maxConcurrency     = 4096
	// maxFailuresInARow ends a run whose server is gone, but not one in which a single conversation keeps failing.
	maxFailuresInARow = 8
)

// Server is a predict URL, http://HOST:PORT or grpc://HOST:PORT, and what it may need beside. Versus may also
// be an OpenAI server, and Judge a URL that ends in /classify.
type Server struct{ URL, Model, APIKey, CAFile string }

// Options describe an evaluation. Versus is optional.
type Options struct {
	Model, Versus, Judge Server
	// Conversations is the path of a JSONL file.
	Conversations string
	// Results is the file to append to and resume from, or a folder for one named after the inputs. Empty keeps nothing.
	Results string

	// JudgeLabel is the name or number of the label whose probability is the score. A judge whose labels
	// have names needs one, unless its server has a reward_label.
	JudgeLabel string
	// JudgeInput is what the judge reads. Empty leaves that to its server.
	JudgeInput formatter.Reading
	// Threshold is the worst score that passes. Nil is 0.5 for a probability and 0 for a logit.
	Threshold     *float64
	LowerIsBetter bool

	// Seed is the first conversation's, and each later one takes the next.
	Seed int64
	// OutputTokens limits each reply. Zero leaves that to the server, like every other parameter.
	OutputTokens int

	// Concurrency is the number of conversations in flight. Zero is 8.
	Concurrency int
	// Retries is for each request. Zero is none.
	Retries int
	// RequestTimeout bounds each attempt. Zero is no limit.
	RequestTimeout time.Duration
	// Progress, if set, gets a bar if it is a terminal, and otherwise a line now and then.
	Progress io.Writer
}

func (o Options) validate() error {
	switch {
	case o.Concurrency < 0 || o.Concurrency > maxConcurrency:
		return fmt.Errorf("concurrency must be from 1 to %d", maxConcurrency)
	case min(o.Retries, o.OutputTokens) < 0 || o.RequestTimeout < 0:
		return errors.New("retries, output tokens and the request timeout must not be negative")
	case o.Threshold != nil && (math.IsNaN(*o.Threshold) || math.IsInf(*o.Threshold, 0)):
		return errors.New("the threshold must be a finite number")
	case o.Versus.URL == "" && o.Versus.Model != "":
		return errors.New("--versus-model needs --versus")
	}
	return nil
}

// Run scores every conversation that the results file lacks. If any is left unscored it returns an
// error, and a report of the others.
func Run(ctx context.Context, o Options) (Report, error) {
	if err := o.validate(); err != nil {
		return Report{}, err
	}
	all, err := conversations.Read(o.Conversations)
	if err != nil {
		return Report{}, err
	}
	ctx, disconnect := context.WithCancel(ctx)
	defer disconnect()
	s, err := connectAll(ctx, o)
	if err != nil {
		return Report{}, err
	}
	inputs, unversioned := s.inputs(all)
	results, err := openResults(o.Results, inputs, unversioned, filemode.Within(o.Conversations))
	if err != nil {
		return Report{}, err
	}
	defer results.file.Close() // which a nil file allows
	resumed := len(results.records)
	if resumed > 0 {
		progress.New(o.Progress).Note("resuming from %s, which has %d of the %d conversations", results.path, resumed, len(all))
	} else if results.path != "" {
		progress.New(o.Progress).Note("writing the results to %s", results.path)
	}

	r := run{Options: o, servers: s, results: results}
	err = r.scoreMissing(ctx, all)
	report := summarize(results.records, s.rule)
	report.Conversations, report.Resumed, report.Judge, report.Results = len(all), resumed, cmp.Or(inputs.Judge.Name, client.Public(o.Judge.URL)), results.path
	if err != nil && results.path != "" && !errors.Is(err, errChanged) {
		err = fmt.Errorf("%w\n%d of %d conversations are scored in %s; run the same command to go on", err, report.Scored, len(all), results.path)
	}
	return report, err
}

// run is one pass over the conversations that are still to do.
type run struct {
	Options
	servers *servers

	mu             sync.Mutex
	results        *results
	bar            *progress.Bar
	failures       map[int]error // by line
	failuresInARow int
}

func (r *run) scoreMissing(parent context.Context, all []conversations.Conversation) error {
	var missing []int
	for i := range all {
		if _, done := r.results.records[i+1]; !done {
			missing = append(missing, i)
		}
	}
	if len(missing) == 0 {
		return nil
	}
	r.bar, r.failures = progress.Start(r.Progress, "scoring", len(missing), "conversations"), map[int]error{}
	defer r.bar.Finish()
	group, ctx := errgroup.WithContext(parent)
	group.SetLimit(cmp.Or(r.Concurrency, defaultConcurrency))
	for _, i := range missing {
		if ctx.Err() != nil {
			break
		}
		group.Go(func() error {
			scored, err := r.servers.score(ctx, all[i].Instance, i)
			if err != nil && ctx.Err() != nil {
				return ctx.Err() // not the conversation's fault
			}
			return r.finish(all[i].Line, scored, err)
		})
	}
	err := group.Wait()
	if parent.Err() != nil && len(r.results.records) < len(all) {
		err = fmt.Errorf("interrupted: %w", parent.Err())
	}
	return errors.Join(r.listFailures(), err)
}

// finish records how a conversation went. Its error ends the run.
func (r *run) finish(line int, scored record, err error) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.bar.Add(err != nil)
	if err == nil {
		r.failuresInARow = 0
		return r.results.add(scored)
	}
	if errors.Is(err, errChanged) {
		return fmt.Errorf("%w; run the command again to score afresh", err)
	}
	r.failures[line] = err
	if isRefusal(err) {
		return nil
	}
	if r.failuresInARow++; r.failuresInARow >= maxFailuresInARow {
		return fmt.Errorf("stopped after %d failures in a row; check that the servers are up", r.failuresInARow)
	}
	return nil
}

func (r *run) listFailures() error {
	const listed = 10
	var list []error
	for i, line := range slices.Sorted(maps.Keys(r.failures)) {
		if i == listed {
			list = append(list, fmt.Errorf("and %d more", len(r.failures)-listed))
			break
		}
		list = append(list, fmt.Errorf("%s, line %d: %w", r.Conversations, line, r.failures[line]))
	}
	return errors.Join(list...)
}
