package deploy

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Options adjust [Cluster.Ship]. [Cluster.Rollback] uses the first three.
type Options struct {
	// Out gets a line for each stage, and Progress what happens meanwhile.
	Out, Progress io.Writer
	// Timeout bounds each wait for pods. Zero is no limit.
	Timeout time.Duration

	// CandidateURL replaces the URL in the candidate's status.
	CandidateURL string
	// APIKey is by default the one that the pods get. A new service that has none is given it.
	APIKey, JudgeAPIKey string
	// CAFile holds PEM certificates to trust for the candidate and the judge.
	CAFile string
}

// runAnnotation tells this run's candidate from another's.
const runAnnotation = "penstock/run"

// run is the state of one ship or rollback, as it goes through its stages.
type run struct {
	*Cluster
	Options
	id      string
	stage   string
	started time.Time
	http    *http.Client
	models  []*artifact
	// before is the live service as the run found it, or nil, and previous is its history.
	before   *object
	previous []string
	// newKey is the Secret to make, if the service needs one.
	newKey *object
}

func (r *run) begin(stage string) { r.stage, r.started = stage, time.Now() }

func (r *run) end(result string) {
	fmt.Fprintf(r.Out, "%-18s %7.1f s  %s\n", r.stage, time.Since(r.started).Seconds(), result)
}

func (r *run) printWait(reason string) { fmt.Fprintln(r.Progress, "waiting:", reason) }

func (r *run) failure(ctx context.Context, err error) error {
	what := fmt.Sprintf("the stage %q failed after %.1f s", r.stage, time.Since(r.started).Seconds())
	if errors.Is(err, errUnrestored) || errors.Is(err, errConcurrentChange) {
		return fmt.Errorf("%s: %w", what, err)
	}
	if ctx.Err() != nil {
		what, err = fmt.Sprintf("the stage %q was interrupted", r.stage), context.Cause(ctx)
	}
	return fmt.Errorf("%s: %w\nThe live service is as it was", what, err)
}

// Ship stores the models, runs the gates on a candidate, and then updates the live service. After an error or an
// interruption it leaves nothing behind but the stored models.
func (c *Cluster) Ship(ctx context.Context, o Options) error {
	r := &run{Cluster: c, Options: o, id: rand.Text()}
	r.begin("prepare")
	err := r.prepare(ctx)
	for i := 0; err == nil && i < len(r.models); i++ {
		err = r.store(ctx, r.models[i])
	}
	if err != nil {
		return r.failure(ctx, err)
	}
	if err = r.tryCandidate(ctx); err == nil {
		err = r.updateLive(ctx)
	}
	if err != nil {
		err = r.failure(ctx, err)
	}
	r.begin("remove candidate")
	if removeErr := retryCleanup(func() error { return r.removeCandidate(ctx) }); removeErr != nil {
		return errors.Join(err, fmt.Errorf("%s may remain, until the next ship or teardown: %w", c.candidateName(), removeErr))
	}
	r.end(c.candidateName())
	if err != nil {
		return errors.Join(err, retryCleanup(func() error { return r.removeUnusedKey(ctx) }))
	}
	fmt.Fprintln(o.Out)
	if _, err := c.describe(context.WithoutCancel(ctx), o.Out); err != nil { // the new version is live all the same
		fmt.Fprintln(o.Progress, "The new version is live, but its status could not be read:", err)
	}
	return nil
}

// prepare makes every check that it can before the slow stages.
func (r *run) prepare(ctx context.Context) (err error) {
	if r.models, err = r.artifacts(); err != nil {
		return err
	}
	draft, err := r.release(live, r.models)
	if err != nil {
		return err
	}
	if r.http, err = newHTTPClient(r.CAFile); err != nil {
		return err
	}
	if err := r.checkScoring(ctx); err != nil {
		return err
	}
	if _, err = r.getOwned(ctx, services, r.candidateName()); err != nil {
		return err
	}
	if err = r.awaitRemoval(ctx, r.Name, r.Timeout); err != nil {
		return err
	}
	if r.before, err = r.getOwned(ctx, services, r.Name); r.before != nil {
		r.previous, err = previousVersions(r.before)
	}
	if err != nil {
		return err
	}
	if err := r.create(ctx, services, draft.service, metav1.DryRunAll); err != nil && !apierrors.IsAlreadyExists(err) {
		return err
	}
	if err := r.resolveKey(ctx, draft.service); err != nil {
		return err
	}
	r.end(r.Namespace + "/" + r.Name)
	return nil
}

func (r *run) updateLive(ctx context.Context) error {
	r.begin("update live")
	next, err := r.release(live, r.models)
	if err != nil {
		return err
	}
	if r.before != nil && versionOf(r.before) != next.version {
		r.previous = slices.Insert(r.previous, 0, versionOf(r.before))
	}
	err = r.promote(ctx, r.before, next, r.previous, r.Timeout, func(reason string) {
		r.printWait(reason)
		if strings.Contains(reason, "Unschedulable") { // the candidate may hold the last free GPU
			_ = r.removeCandidate(ctx) // the last stage tries again, and reports
		}
	})
	if err == nil {
		r.end("version " + next.version)
	}
	return err
}
