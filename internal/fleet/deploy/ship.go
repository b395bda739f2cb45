package deploy

import (
	"cmp"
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

// Options adjust [Cluster.Ship]. The other commands use the first three.
type Options struct {
	// Out gets a line for each stage, and Progress what happens meanwhile.
	Out, Progress io.Writer
	// Timeout bounds each wait for pods. Zero is no limit.
	Timeout time.Duration

	// Canary makes the version a canary with this share, and leaves the live service as it is.
	Canary Percent
	// CandidateURL replaces the URL in the candidate's status.
	CandidateURL string
	// APIKey is by default the one that the pods get. A new service that has none is given it.
	APIKey, JudgeAPIKey string
	// CAFile holds PEM certificates to trust for the candidate and the judge.
	CAFile string
}

// runAnnotation tells this run's candidate from another's.
const runAnnotation = "penstock/run"

// run is the state of one ship, promotion or rollback, as it goes through its stages.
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
	// traffic is as the run found it.
	traffic traffic
	// gaveWay is true once a promotion has begun to remove the canary for its GPUs.
	gaveWay bool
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
	if cannotUndo(err) {
		return fmt.Errorf("%s: %w", what, err)
	}
	if ctx.Err() != nil {
		what, err = fmt.Sprintf("the stage %q was interrupted", r.stage), context.Cause(ctx)
	}
	return fmt.Errorf("%s: %w\nThe live service is as it was", what, err)
}

// Ship stores the models, runs the gates on a candidate, and then updates the live service or the canary. After an
// error or an interruption it leaves nothing behind but the stored models.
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
	if err = r.deliver(ctx); err != nil {
		err = r.failure(ctx, err)
	} else if o.Canary == 0 {
		err = r.endCanary(ctx)
	}
	r.begin("remove candidate")
	if removeErr := retryCleanup(func() error { return r.removeCandidate(ctx) }); removeErr != nil {
		return errors.Join(err, fmt.Errorf("%s may remain, until the next ship or teardown: %w", c.candidateName(), removeErr))
	}
	r.end(c.candidateName())
	if err != nil {
		return errors.Join(err, retryCleanup(func() error { return r.removeUnusedKey(ctx) }))
	}
	r.summarize(ctx)
	return nil
}

// prepare makes every check that it can before the slow stages.
func (r *run) prepare(ctx context.Context) (err error) {
	if r.Canary > 0 && r.gateway == nil {
		return errNoGateway
	}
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
	if err := cmp.Or(r.findLive(ctx), r.checkGateway(ctx)); err != nil {
		return err
	}
	if err := r.create(ctx, services, draft.service, metav1.DryRunAll); err != nil && !apierrors.IsAlreadyExists(err) {
		return err
	}
	if err := r.resolveKey(ctx, draft.service); err != nil {
		return err
	}
	if err := r.checkBucketKeys(ctx); err != nil {
		return err
	}
	if r.Canary > 0 {
		if err := r.checkCanary(ctx); err != nil {
			return err
		}
	}
	r.end(r.Namespace + "/" + r.Name)
	return nil
}

// findLive reads the live service, its route and its canary.
func (r *run) findLive(ctx context.Context) (err error) {
	if err = r.awaitRemoval(ctx, r.Name, r.Timeout); err != nil {
		return err
	}
	if r.before, err = r.getOwned(ctx, services, r.Name); r.before != nil {
		r.previous, err = previousVersions(r.before)
	}
	if err != nil {
		return err
	}
	if r.Canary > 0 && r.before == nil {
		return fmt.Errorf("a canary takes a share of a live service's traffic, and %s/%s is not deployed; "+
			"ship without --canary first, or give the submission the live service's name", r.Namespace, r.Name)
	}
	if r.traffic, err = r.findTraffic(ctx); r.traffic.hasCanary() && r.Canary == 0 {
		fmt.Fprintf(r.Progress, "%s has a canary. Without --canary, this version takes all the traffic once it is live, and the canary is removed.\n", r.Name)
	}
	return err
}

// deliver takes the stored models through the gates to their callers.
func (r *run) deliver(ctx context.Context) error {
	if r.Canary > 0 {
		return r.shipCanary(ctx)
	}
	if err := r.tryCandidate(ctx); err != nil {
		return err
	}
	r.begin("update live")
	next, err := r.release(live, r.models)
	if err != nil {
		return err
	}
	return r.goLive(ctx, next, r.route(0), r.removeCandidate)
}

// goLive updates the live service, its history and then its route.
func (r *run) goLive(ctx context.Context, next release, route *object, freeGPUs func(context.Context) error) error {
	if r.before != nil && versionOf(r.before) != next.version {
		r.previous = slices.Insert(r.previous, 0, versionOf(r.before))
	}
	setPreviousVersions(next.service, r.previous)
	return r.rollOut(ctx, r.before, next, r.Timeout, r.makeRoom(ctx, freeGPUs), func() error {
		r.end("version " + next.version)
		return r.reroute(ctx, route)
	})
}

// makeRoom prints each reason to wait. If a pod can't be scheduled it removes what may hold the last free GPU.
func (r *run) makeRoom(ctx context.Context, freeGPUs func(context.Context) error) func(string) {
	return func(reason string) {
		r.printWait(reason)
		if strings.Contains(reason, "Unschedulable") {
			_ = freeGPUs(ctx) // a later stage tries again, and reports
		}
	}
}

func (r *run) summarize(ctx context.Context) {
	fmt.Fprintln(r.Out)
	if _, err := r.describe(context.WithoutCancel(ctx), r.Out); err != nil { // the new version is live all the same
		fmt.Fprintln(r.Progress, "The new version is live, but its status could not be read:", err)
	}
}
