package deploy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
)

const (
	// routeLag is how long a gateway's proxies may take to follow a route that its controller has accepted.
	routeLag = 2 * time.Second
	// undoTimeout bounds the wait for a gateway to take back a route, since the gateway may be what failed.
	undoTimeout = 10 * time.Second
)

// checkGateway finds what it can of the reasons that the route would fail.
func (c *Cluster) checkGateway(ctx context.Context) error {
	if c.gateway == nil {
		return nil
	}
	others, err := c.api(routes).List(ctx, metav1.ListOptions{})
	if apierrors.IsNotFound(err) {
		return errors.New("deploy.gateway needs the Gateway API, but the cluster lacks its CRD httproutes.gateway.networking.k8s.io/v1; " +
			"install the Gateway API and a gateway that implements it")
	} else if err != nil {
		return explain(err)
	}
	gateway := c.parent()
	_, err = c.client.Resource(gateways).Namespace(gateway.Namespace).Get(ctx, gateway.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return fmt.Errorf("deploy.gateway names the Gateway %s, which doesn't exist; `kubectl get gateways -A` lists them", gateway)
	} else if err != nil && !apierrors.IsForbidden(err) { // few users may look into the gateway's namespace
		return explain(err)
	}
	if _, err := c.getOwned(ctx, routes, c.routeName()); err != nil {
		return err
	}
	for _, other := range others.Items { // a gateway would accept both routes, and use only the older
		for _, host := range c.gateway.Hostnames {
			if other.GetName() != c.routeName() && specOf(&other).takesAllOf(gateway, host) {
				return fmt.Errorf("the HTTPRoute %s already takes %s from the Gateway %s; give deploy.gateway.hostnames a name of this service's own", other.GetName(), host, gateway)
			}
		}
	}
	if err := c.create(ctx, routes, c.route(0), metav1.DryRunAll); !apierrors.IsAlreadyExists(err) {
		return err
	}
	return nil
}

// reroute is the stage that replaces the service's route, or deletes it if want is nil. If the gateway doesn't accept
// the new route, the old one is put back.
func (r *run) reroute(ctx context.Context, want *object) error {
	if want == nil && r.traffic.route == nil {
		return nil
	}
	r.begin("route")
	before, err := r.getOwned(ctx, routes, r.routeName())
	if err != nil {
		return err
	}
	switch err = r.setRoute(ctx, want, r.Timeout); {
	case err != nil && !errors.Is(err, errConcurrentChange):
		return r.undoRoute(context.WithoutCancel(ctx), before, err)
	case err != nil:
		return err
	case want == nil:
		r.end("deleted " + r.routeName() + ", since the submission has no deploy.gateway")
	case r.Canary > 0:
		r.end(fmt.Sprintf("%d%% to %s, %d%% to %s", 100-r.Canary, r.Name, r.Canary, r.canaryName()))
	default:
		r.end("100% to " + r.Name)
	}
	return nil
}

func (r *run) undoRoute(ctx context.Context, before *object, cause error) error {
	if err := retryCleanup(func() error { return r.writeRoute(ctx, before) }); err != nil {
		return fmt.Errorf("%w\nThe route %w: %w\nSee `penstockctl status`, and run this again", cause, errUnrestored, err)
	}
	if before != nil {
		_ = r.awaitGateway(ctx, before, min(cmp.Or(r.Timeout, undoTimeout), undoTimeout)) // cause is the error to report
	}
	if r.Canary > 0 && r.traffic.canary == nil { // the undone route named a new canary, which is deleted next
		time.Sleep(routeLag)
	}
	return cause
}

// setRoute returns once the gateway has accepted the route.
func (c *Cluster) setRoute(ctx context.Context, want *object, timeout time.Duration) error {
	if err := c.writeRoute(ctx, want); err != nil || want == nil {
		return err
	}
	return c.awaitGateway(ctx, want, timeout)
}

// writeRoute gives the service's route the spec of want, or deletes it if want is nil.
func (c *Cluster) writeRoute(ctx context.Context, want *object) error {
	ctx = context.WithoutCancel(ctx)
	return retry.RetryOnConflict(retry.DefaultBackoff, func() error { // the gateway's controller writes too
		current, err := c.getOwned(ctx, routes, c.routeName())
		switch {
		case err != nil || current == nil && want == nil:
			return err
		case want == nil:
			return explain(c.api(routes).Delete(ctx, current.GetName(), *metav1.NewPreconditionDeleteOptions(string(current.GetUID()))))
		case current == nil && want.GetUID() != "": // want was read from the cluster
			return errConcurrentChange
		case current == nil:
			return c.create(ctx, routes, want)
		case reflect.DeepEqual(current.Object["spec"], want.Object["spec"]):
			return nil
		}
		current.Object["spec"] = want.Object["spec"]
		return c.update(ctx, routes, current)
	})
}

func (c *Cluster) awaitGateway(ctx context.Context, want *object, timeout time.Duration) error {
	percent := specOf(want).percentFor(c.canaryName())
	return poll(ctx, min(cmp.Or(timeout, routeTimeout), routeTimeout), func() (string, error) {
		route, err := c.get(ctx, routes, c.routeName())
		switch {
		case ctx.Err() != nil || apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err):
			return "", cmp.Or(ctx.Err(), err)
		case err != nil:
			return err.Error(), nil //nolint:nilerr // the control plane may be restarting, so this is a reason to wait
		case route == nil || specOf(route).percentFor(c.canaryName()) != percent:
			return "", errConcurrentChange
		}
		problem, fatal := routeProblem(route)
		if fatal {
			return "", errors.New(problem)
		}
		return problem, nil
	})
}

// routeStatus holds what is read of an HTTPRoute's status.
type routeStatus struct {
	Parents []struct {
		ParentRef  parent
		Conditions []condition
	}
}

// routeProblem is empty once the gateway has accepted the route as it now is, and found its Services.
func routeProblem(route *object) (reason string, fatal bool) {
	status, _ := decodeField[routeStatus](route, "status") // the API server has checked it
	for _, gateway := range specOf(route).ParentRefs {
		var conditions []condition
		for _, p := range status.Parents {
			if p.ParentRef.seenFrom(route) == gateway {
				conditions = append(conditions, p.Conditions...)
			}
		}
		for _, kind := range []string{"Accepted", "ResolvedRefs"} {
			i := slices.IndexFunc(conditions, func(c condition) bool {
				return c.Type == kind && cmp.Or(c.ObservedGeneration, route.GetGeneration()) == route.GetGeneration()
			})
			if i < 0 {
				return fmt.Sprintf("the Gateway %s has not answered the route %s; check that it exists, and that its controller is running", gateway, route.GetName()), false
			}
			if c := conditions[i]; c.Status != "True" {
				reason = fmt.Sprintf("the Gateway %s can't use the route %s: %s is %s", gateway, route.GetName(), kind, joinReasons(c.Status, c.Reason, c.Message))
				return reason, c.Status == "False" && c.Reason != "Pending"
			}
		}
	}
	return "", false
}

func (c *Cluster) removeRoute(ctx context.Context) (removed []string, _ error) {
	t, err := c.findTraffic(ctx)
	if err != nil || t.route == nil {
		return nil, err
	}
	return []string{"HTTPRoute " + c.routeName()}, c.writeRoute(ctx, nil)
}
