package deploy

import (
	"context"
	"fmt"
	"time"
)

// Promote makes the canary's version the live one, and removes the canary. The route keeps its weights until the live
// pods have rolled, so after a failure both services are as they were.
func (c *Cluster) Promote(ctx context.Context, o Options) error {
	r := &run{Cluster: c, Options: o}
	next, err := r.preparePromotion(ctx)
	if err != nil {
		return err
	}
	r.begin("update live")
	switch err = r.goLive(ctx, next, r.withoutCanary(r.traffic.route), r.giveWay); {
	case err != nil && r.gaveWay:
		return fmt.Errorf("%w\nThe canary was taken off the route to make room; `penstockctl ship --canary` brings it back", r.failure(ctx, err))
	case err != nil:
		return r.failure(ctx, err)
	}
	if err := r.endCanary(ctx); err != nil {
		return err
	}
	r.summarize(ctx)
	return nil
}

// giveWay removes the canary early, for its GPUs, if the live service can take its traffic.
func (r *run) giveWay(ctx context.Context) error {
	state, err := r.rolloutOf(ctx, r.before)
	if err != nil {
		return err
	}
	if !state.serving {
		fmt.Fprintf(r.Progress, "%s stays, since no live pod is ready to take its traffic.\n", r.canaryName())
		return nil
	}
	fmt.Fprintf(r.Progress, "Removing %s, to make room for the live pods.\n", r.canaryName())
	r.gaveWay = true
	return r.withdrawCanary(ctx)
}

// preparePromotion gives the canary's version as a live release.
func (r *run) preparePromotion(ctx context.Context) (next release, err error) {
	if r.before, err = r.getLive(ctx); err != nil {
		return next, err
	}
	if r.previous, err = previousVersions(r.before); err != nil {
		return next, err
	}
	if r.traffic, err = r.findTraffic(ctx); err != nil {
		return next, err
	}
	if r.traffic.canary == nil {
		return next, fmt.Errorf("%s has no canary to promote, and version %s is live; `penstockctl ship --canary PERCENT` starts one", r.Name, versionOf(r.before))
	}
	version := versionOf(r.traffic.canary)
	state, err := r.rolloutOf(ctx, r.traffic.canary)
	if err != nil {
		return next, err
	}
	if state.waitingFor != "" && version != versionOf(r.before) { // or an interrupted promotion is being finished
		return next, fmt.Errorf("the canary is not ready: %s; wait for it, or remove it with `penstockctl rollback`", state.waitingFor)
	}
	return r.storedRelease(ctx, version)
}

// endCanary is the stage that follows a new live version, once the route has stopped naming the canary.
func (r *run) endCanary(ctx context.Context) error {
	if r.traffic.canary == nil {
		return nil
	}
	r.begin("remove canary")
	if err := r.removeCanary(ctx); err != nil {
		return fmt.Errorf("the new version has all the traffic, but %s may remain; run this again: %w", r.canaryName(), err)
	}
	r.end(fmt.Sprintf("%s, version %s", r.canaryName(), versionOf(r.traffic.canary)))
	return nil
}

// AbandonCanary sends all the traffic to the live service, and removes the canary if there is one.
func (c *Cluster) AbandonCanary(ctx context.Context, o Options) (err error) {
	r := &run{Cluster: c, Options: o}
	if r.traffic, err = c.findTraffic(ctx); err != nil || !r.traffic.hasCanary() {
		return err
	}
	r.begin("remove canary")
	if err := r.withdrawCanary(ctx); err != nil {
		return fmt.Errorf("%s stays, since it may still get traffic; run this again: %w", c.canaryName(), err)
	}
	r.end(fmt.Sprintf("%s is gone, and %s has all the traffic", c.canaryName(), c.Name))
	return nil
}

// withdrawCanary does not put the route back after a failure: its caller wants less traffic on the canary, not more.
func (r *run) withdrawCanary(ctx context.Context) error {
	if r.traffic.route != nil {
		if err := r.setRoute(ctx, r.withoutCanary(r.traffic.route), r.Timeout); err != nil {
			return err
		}
	}
	return r.removeCanary(ctx)
}

// removeCanary leaves alone a canary that another run has put in the place of the one that this run found.
func (r *run) removeCanary(ctx context.Context) error {
	found, ctx := r.traffic.canary, context.WithoutCancel(ctx)
	time.Sleep(routeLag)
	return retryCleanup(func() error {
		_, err := r.remove(ctx, func(o *object) bool {
			return found != nil && o.GetUID() == found.GetUID() && versionOf(o) == versionOf(found)
		})
		if err != nil {
			return err
		}
		return r.prune(ctx)
	})
}
