package deploy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"sync"

	"k8s.io/client-go/rest"

	"github.com/penstock-llm/penstock/internal/feedback/votes"
	"github.com/penstock-llm/penstock/internal/fleet/client"
	"github.com/penstock-llm/penstock/internal/fleet/preflight"
)

// RetireOptions adjust [Retire].
type RetireOptions struct {
	Out     io.Writer
	Ratings *votes.Ratings
	// MinVotes is what an arm needs before it is removed, or is the reason why another is.
	MinVotes int
	// Confirm is asked once the plan has been shown, if that removes anything.
	Confirm func() bool

	// URLs replace those in the InferenceServices' statuses, by their names.
	URLs map[string]string
	// APIKey is for the services whose own can't be read.
	APIKey string
	// CAFile holds PEM certificates to trust for the services.
	CAFile string
}

// retirement is the state of one [Retire].
type retirement struct {
	*Cluster // of no service
	RetireOptions
	http *http.Client
	// judged are the live services, as the plan found them.
	judged map[string]contender
}

// Retire removes those of a namespace's services and canaries that are rated clearly below a service that stays.
func Retire(ctx context.Context, config *rest.Config, namespace string, o RetireOptions) (err error) {
	r := &retirement{RetireOptions: o, judged: map[string]contender{}}
	if err := preflight.CheckNamespace("the namespace", namespace); err != nil {
		return err
	}
	if r.Cluster, err = (Service{Namespace: namespace}).Connect(config); err != nil {
		return err
	}
	if r.http, err = newHTTPClient(o.CAFile); err != nil {
		return err
	}
	plan, err := r.plan(ctx)
	if err != nil {
		return err
	}
	r.show(plan)
	plan = slices.DeleteFunc(plan, func(v verdict) bool { return v.outcome == stays })
	switch {
	case len(plan) == 0:
		fmt.Fprintln(o.Out, "There is nothing to retire.")
	case !o.Confirm():
		fmt.Fprintln(o.Out, "Nothing was removed. To carry this out, add --yes.")
	default:
		return r.carryOut(ctx, plan)
	}
	return context.Cause(ctx)
}

func (r *retirement) plan(ctx context.Context) ([]verdict, error) {
	all, err := r.listShipped(ctx)
	if err != nil {
		return nil, err
	}
	marks, err := r.listMarks(ctx)
	if err != nil {
		return nil, err
	}
	names := slices.DeleteFunc(slices.Sorted(maps.Keys(all)), func(name string) bool { return all[name][live] == nil })
	contenders := make([]contender, len(names))
	var asking sync.WaitGroup
	for i, name := range names {
		asking.Go(func() { contenders[i] = r.survey(ctx, all[name]) })
	}
	asking.Wait()
	for _, c := range contenders {
		r.judged[c.name] = c
	}
	plan := decide(contenders, r.Ratings.Models, r.Ratings.Gap, r.MinVotes)
	for _, mark := range marks {
		name := markedService(&mark)
		if !all[name].inUse() && !slices.ContainsFunc(plan, func(v verdict) bool { return v.service == name }) {
			plan = append(plan, verdict{service: name, outcome: unfinished, reasons: []string{"an earlier retire stopped before all of it was deleted"}})
		}
	}
	if len(plan) == 0 {
		return nil, fmt.Errorf("penstockctl has shipped no service to the namespace %s; name theirs with --namespace", r.Namespace)
	}
	return plan, context.Cause(ctx)
}

// inUse is true of a service that is live, or is being shipped.
func (s shipped) inUse() bool { return s[live] != nil || s[candidate] != nil }

func (r *retirement) subject(v verdict) string {
	if v.outcome == abandoned {
		return "the canary of " + r.Namespace + "/" + v.service
	}
	return r.Namespace + "/" + v.service
}

func (r *retirement) show(plan []verdict) {
	for _, v := range plan {
		fmt.Fprintln(r.Out, v.outcome, r.subject(v))
		for _, reason := range v.reasons {
			fmt.Fprintln(r.Out, " ", client.Printable(reason))
		}
	}
	fmt.Fprintln(r.Out)
	if slices.ContainsFunc(plan, func(v verdict) bool { return v.outcome == retired || v.outcome == unfinished }) {
		fmt.Fprintln(r.Out, "Removing a service deletes its route, its canary, its history and the key that ship made, so it can't be rolled back. The stored models stay.")
	}
}

// carryOut goes on after a failure, since no verdict depends on another's being carried out.
func (r *retirement) carryOut(ctx context.Context, plan []verdict) error {
	var done []string
	var failures []error
	for _, v := range plan {
		act := map[outcome]func(context.Context, verdict) error{retired: r.retire, abandoned: r.abandon, unfinished: r.finish}[v.outcome]
		err := context.Cause(ctx)
		if err == nil {
			err = act(ctx, v)
		}
		if err != nil {
			failures = append(failures, fmt.Errorf("%s: %w", r.subject(v), err))
		} else {
			done = append(done, r.subject(v))
		}
	}
	fmt.Fprintf(r.Out, "Retired %s.\n", cmp.Or(strings.Join(done, ", "), "nothing"))
	if len(failures) > 0 {
		return fmt.Errorf("%d of %d could not be retired; run this again to finish\n%w", len(failures), len(plan), errors.Join(failures...))
	}
	return nil
}

func (r *retirement) retire(ctx context.Context, v verdict) error {
	c := r.named(v.service)
	mark, err := c.mark(ctx)
	if err != nil {
		return asItWas(err)
	}
	if err = c.checkUnmarked(ctx, v.rivals); err == nil {
		err = r.recheck(ctx, v)
	}
	if err != nil {
		return errors.Join(asItWas(err), retryCleanup(func() error { return c.unmark(ctx, mark) }))
	}
	return c.removeMarked(ctx, r.Out)
}

func asItWas(err error) error { return fmt.Errorf("it is as it was: %w", err) }

// recheck fails unless a service and its rivals are as the plan found them.
func (r *retirement) recheck(ctx context.Context, v verdict) error {
	for _, name := range slices.Compact(slices.Concat(v.rivals, []string{v.service})) { // the service last, just before it goes
		all, err := r.listShipped(ctx)
		if err != nil {
			return err
		}
		if all[name][live] == nil {
			return fmt.Errorf("%s has been removed since the plan was made", name)
		}
		now, then := r.survey(ctx, all[name]), r.judged[name]
		if name != v.service { // a rival's canary is no part of the verdict, and this run may have abandoned it
			now.canary, then.canary = nil, nil
		}
		if !reflect.DeepEqual(now, then) {
			return cmp.Or(context.Cause(ctx), errors.New(joinReasons(name+" has changed since the plan was made", client.Printable(now.doubt))))
		}
	}
	return nil
}

func (r *retirement) abandon(ctx context.Context, v verdict) error {
	if err := r.recheck(ctx, v); err != nil {
		return asItWas(err)
	}
	return r.named(v.service).AbandonCanary(ctx, Options{Out: r.Out, Progress: r.Out})
}

// finish deletes what is left of a service that an earlier run took off.
func (r *retirement) finish(ctx context.Context, v verdict) error {
	all, err := r.listShipped(ctx)
	if err != nil {
		return asItWas(err)
	}
	if all[v.service].inUse() {
		return errors.New("it has been shipped again, and is left alone")
	}
	return r.named(v.service).removeMarked(ctx, r.Out)
}

// removeMarked deletes a service, and then its marks. A signal doesn't stop it.
func (c *Cluster) removeMarked(ctx context.Context, w io.Writer) error {
	ctx = context.WithoutCancel(ctx)
	err := c.Teardown(ctx, w)
	if err == nil {
		err = c.unmarkAll(ctx)
	}
	if err != nil {
		return fmt.Errorf("some of it remains: %w", err)
	}
	return nil
}
