package deploy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"
)

// Percent is a canary's share of the traffic. Zero is no canary.
type Percent int

// UnmarshalText reads 10 or 10%.
func (p *Percent) UnmarshalText(text []byte) error {
	n, err := strconv.Atoi(strings.TrimSuffix(string(text), "%"))
	if err != nil || n < 1 || n > 99 {
		return fmt.Errorf("must be a whole percentage from 1 to 99, not %q; `promote` gives a canary all the traffic, and `rollback` none", text)
	}
	*p = Percent(n)
	return nil
}

// canaryName is shorter than the candidate's, so it fits wherever that does.
func (s Service) canaryName() string { return s.Name + "-canary" }

// traffic is a service's route and its canary, each nil if there is none.
type traffic struct {
	route, canary *object
	percent       int // that the route sends to the canary
}

// hasCanary is true of half of one too, as a killed run or a deletion by hand leaves it.
func (t traffic) hasCanary() bool { return t.canary != nil || t.percent > 0 }

func (c *Cluster) findCanary(ctx context.Context) (*object, error) {
	o, err := c.get(ctx, services, c.canaryName())
	if o == nil || !c.owns(o) || o.GetDeletionTimestamp() != nil {
		return nil, err
	}
	return o, nil
}

func (c *Cluster) findTraffic(ctx context.Context) (t traffic, err error) {
	if t.canary, err = c.findCanary(ctx); err != nil {
		return t, err
	}
	route, err := c.get(ctx, routes, c.routeName())
	if apierrors.IsForbidden(err) && t.canary == nil && c.gateway == nil { // such a service needs no right to routes
		return t, nil
	}
	if route != nil && c.owns(route) {
		t.route, t.percent = route, specOf(route).percentFor(c.canaryName())
	}
	return t, err
}

var errNoGateway = errors.New("--canary needs deploy.gateway: a canary's share is a weight in an HTTPRoute, since KServe's own canary field sends it no traffic. " +
	"Add `gateway: {name: NAME, namespace: NAMESPACE}` under deploy, or ship without --canary")

// checkCanary refuses a canary that would turn away some of the live service's callers.
func (r *run) checkCanary(ctx context.Context) error {
	if err := r.awaitRemoval(ctx, r.canaryName(), r.Timeout); err != nil {
		return err
	}
	if _, err := r.getOwned(ctx, services, r.canaryName()); err != nil {
		return err
	}
	draft, err := r.release(live, r.models)
	if err != nil {
		return err
	}
	return cmp.Or(r.checkSameKey(ctx, draft.service), r.checkSameNames(ctx))
}

func (r *run) checkSameKey(ctx context.Context, draft *object) error {
	livePod, liveErr := containerOf(r.before)
	pod, podErr := containerOf(draft)
	liveKey, liveKeyErr := r.findKey(ctx, livePod)
	key, keyErr := r.findKey(ctx, pod)
	if err := cmp.Or(liveErr, podErr, liveKeyErr, keyErr); err != nil {
		return err
	}
	dropsFile := (livePod.namesKeyFile() || liveKey.inFile) && !pod.namesKeyFile() && !key.inFile
	if dropsFile || livePod.hasFlag("--api-key") || cmp.Or(key.value, key.source) != cmp.Or(liveKey.value, liveKey.source) {
		return fmt.Errorf("a canary must take the same API keys as %s, since either may get a call; change the keys with a ship that has no --canary", r.Name)
	}
	return nil
}

func (r *run) checkSameNames(ctx context.Context) error {
	settings, err := r.getOwned(ctx, configMaps, settingsName(r.Name, versionOf(r.before)))
	if settings == nil {
		return err
	}
	served, err := submissionIn(settings)
	if err != nil {
		return nil //nolint:nilerr // settings that only an earlier release accepts are no reason to refuse their successor
	}
	for _, alias := range served.Aliases {
		if alias != r.modelName() && !slices.Contains(r.submission.Aliases, alias) {
			return fmt.Errorf("%s answers to %q, so its canary must too: add that to aliases", r.Name, alias)
		}
	}
	return nil
}

// shipCanary starts or replaces the canary, and gives it its share. A version that is the canary already has passed
// the gates.
func (r *run) shipCanary(ctx context.Context) error {
	r.begin("start canary")
	next, err := r.canaryRelease(r.models, r.Canary)
	switch {
	case err != nil:
		return err
	case next.version == versionOf(r.before):
		return fmt.Errorf("version %s is the live one, so a canary would try nothing new; change the submission", next.version)
	case r.traffic.canary != nil && versionOf(r.traffic.canary) == next.version:
		err = r.removeAnyCandidate(ctx)
	default:
		err = r.tryCandidate(ctx)
	}
	if err != nil {
		return err
	}
	return r.updateCanary(ctx, next)
}

// updateCanary raises a share after the pods have changed, and lowers one before, so that new pods never get more than
// was asked for.
func (r *run) updateCanary(ctx context.Context, next release) error {
	reroute := func() error { return r.reroute(ctx, r.route(int(r.Canary))) }
	rollOut := func(then func() error) error {
		r.begin("start canary")
		return r.rollOut(ctx, r.traffic.canary, next, r.Timeout, r.makeRoom(ctx, r.removeCandidate), func() error {
			r.end("version " + next.version)
			return then()
		})
	}
	if r.traffic.canary == nil || int(r.Canary) >= r.traffic.percent {
		return rollOut(reroute)
	}
	if err := reroute(); err != nil {
		return err
	}
	err := rollOut(func() error { return nil })
	if err == nil || cannotUndo(err) {
		return err
	}
	return r.undoRoute(context.WithoutCancel(ctx), r.traffic.route, err)
}

// canaryRelease is the live release under another name. It mounts the same ConfigMap, so promoting it takes no submission.
func (s Service) canaryRelease(models []*artifact, share Percent) (release, error) {
	r, err := s.release(live, models)
	if err != nil {
		return r, err
	}
	r.service.SetName(s.canaryName())
	r.service.SetLabels(labels.Merge(r.service.GetLabels(), labels.Set{roleLabel: canary}))
	predictor := r.service.Object["spec"].(fields)["predictor"].(fields)
	predictor["minReplicas"] = max(1, (predictor["minReplicas"].(int64)*int64(share)+99)/100)
	if s.scalesOnQueue(live) {
		predictor["autoScaling"] = s.autoScaling(s.canaryName())
	}
	return r, nil
}
