package deploy

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/url"
	"strings"
)

func (c *Cluster) getLive(ctx context.Context) (*object, error) {
	service, err := c.getOwned(ctx, services, c.Name)
	if err == nil && (service == nil || service.GetDeletionTimestamp() != nil) {
		return nil, fmt.Errorf("%s/%s is not deployed; `penstockctl ship` deploys it", c.Namespace, c.Name)
	}
	return service, err
}

// Status describes the service, and returns an error unless it is deployed and ready, with any route and canary.
func (c *Cluster) Status(ctx context.Context, w io.Writer) error {
	trial, err := c.get(ctx, services, c.candidateName())
	if err != nil {
		return err
	}
	if trial != nil && c.owns(trial) && trial.GetDeletionTimestamp() == nil {
		state, err := c.rolloutOf(ctx, trial)
		if err != nil {
			return err
		}
		printField(w, "candidate", trial.GetName()+": "+cmp.Or(state.waitingFor, "ready"))
	}
	state, err := c.describe(ctx, w)
	if err == nil && state.waitingFor != "" {
		return fmt.Errorf("%s/%s is not ready: %s", c.Namespace, c.Name, state.waitingFor)
	}
	return err
}

func (c *Cluster) describe(ctx context.Context, w io.Writer) (rollout, error) {
	service, err := c.getLive(ctx)
	if err != nil {
		return rollout{}, err
	}
	state, stateErr := c.rolloutOf(ctx, service)
	previous, historyErr := previousVersions(service)
	settings, settingsErr := c.getOwned(ctx, configMaps, settingsName(c.Name, versionOf(service)))
	var rec record
	if settings != nil {
		rec, settingsErr = readRecord(settings)
	}
	if err := cmp.Or(stateErr, historyErr, settingsErr); err != nil {
		return rollout{}, err
	}
	printField(w, "service", c.Namespace+"/"+c.Name)
	printField(w, "state", cmp.Or(state.waitingFor, "ready"))
	printField(w, "pods", fmt.Sprint(state.ready, " ready"))
	printField(w, "version", versionOf(service))
	printField(w, "previous", cmp.Or(strings.Join(previous, " "), "none"))
	for _, m := range rec.Models {
		if isInPlace(m.Address) {
			printField(w, m.Role, fmt.Sprintf("%s, profile %s", m.Address, m.Profile))
		} else {
			printField(w, m.Role, fmt.Sprintf("%s at %.10s, profile %s, in %s", m.Source, m.Revision, m.Profile, m.Address))
		}
	}
	printField(w, "key", c.describeKey(ctx, service))
	if state.url != "" {
		path := &url.URL{Path: "/v1/models/" + c.modelName() + ":predict"}
		printField(w, "predict", strings.TrimRight(state.url, "/")+path.EscapedPath())
	}
	problem, err := c.describeTraffic(ctx, w, service)
	state.waitingFor = cmp.Or(state.waitingFor, problem)
	return state, err
}

// describeTraffic prints the route and the canary, and says what keeps either from serving.
func (c *Cluster) describeTraffic(ctx context.Context, w io.Writer, service *object) (problem string, _ error) {
	t, err := c.findTraffic(ctx)
	if err != nil {
		return "", err
	}
	if t.route != nil {
		problem, _ = routeProblem(t.route)
		printField(w, "route", c.describeRoute(t.route)+": "+cmp.Or(problem, "accepted"))
	} else if c.gateway != nil {
		printField(w, "route", "none: `penstockctl ship` makes it")
	}
	if !t.hasCanary() {
		return problem, nil
	}
	if t.canary == nil {
		printField(w, "canary", fmt.Sprintf("gone, but gets %d%% of the route's traffic: `penstockctl rollback` mends the route", t.percent))
		return cmp.Or(problem, "its canary is gone"), nil
	}
	state, err := c.rolloutOf(ctx, t.canary)
	if err != nil {
		return "", err
	}
	printField(w, "canary", fmt.Sprintf("version %s gets %d%% of the route's traffic: %s", versionOf(t.canary), t.percent, cmp.Or(state.waitingFor, "ready")))
	if versionOf(t.canary) == versionOf(service) {
		printField(w, "promotion", "unfinished: `penstockctl promote` finishes it, and `penstockctl rollback` undoes it")
	}
	if state.waitingFor != "" && t.percent > 0 {
		problem = cmp.Or(problem, "its canary: "+state.waitingFor)
	}
	return problem, nil
}

func printField(w io.Writer, name, value string) { fmt.Fprintf(w, "%-10s %s\n", name, value) }

// Teardown deletes the service, its history, its route, any canary or candidate, and the key that ship made, unless
// another service uses that. The stored models stay.
func (c *Cluster) Teardown(ctx context.Context, w io.Writer) error {
	removed, err := c.removeRoute(ctx) // first, so that it never names a Service that is gone
	if err != nil {
		return err
	}
	rest, err := c.remove(ctx, func(*object) bool { return true })
	removed = append(removed, rest...)
	for _, name := range removed {
		fmt.Fprintln(w, "deleted", name)
	}
	if err != nil {
		return err
	}
	hadKey, err := c.tearDownKey(ctx, w)
	if err == nil && !hadKey && len(removed) == 0 {
		fmt.Fprintf(w, "penstockctl has nothing of %s/%s to delete\n", c.Namespace, c.Name)
	}
	return err
}
