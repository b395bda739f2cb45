package deploy

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/util/retry"
)

// rollOut puts a release in place of before, which is nil if there is none, waits for its pods, and calls onReady. If
// any of that fails, before is put back.
func (c *Cluster) rollOut(ctx context.Context, before *object, r release, timeout time.Duration, onWait func(string), onReady func() error) error {
	err := c.apply(ctx, before, r)
	if err == nil {
		_, err = c.await(ctx, r.service, timeout, onWait)
	}
	if err == nil {
		err = onReady()
	}
	if cannotUndo(err) {
		return err
	}
	ctx = context.WithoutCancel(ctx)
	if err != nil {
		if restoreErr := retryCleanup(func() error { return c.restore(ctx, before, r.service) }); restoreErr != nil {
			return fmt.Errorf("%w\nThe %s service %w: %w\nSee `penstockctl status`, and use `penstockctl rollback` if it has changed", err, r.service.GetLabels()[roleLabel], errUnrestored, restoreErr)
		}
	}
	if pruneErr := c.prune(ctx); pruneErr != nil {
		onWait("unused settings remain until the next ship: " + pruneErr.Error())
	}
	return err
}

// errUnrestored is the one failure that may leave a service or its route changed.
var errUnrestored = errors.New("could not be put back")

// cannotUndo is true after someone else's change, which must stay, and after a step could not be put back, since that
// step may need those before it.
func cannotUndo(err error) bool {
	return errors.Is(err, errConcurrentChange) || errors.Is(err, errUnrestored)
}

func annotate(o *object, key, value string) {
	o.SetAnnotations(labels.Merge(o.GetAnnotations(), labels.Set{key: value}))
}

func (c *Cluster) apply(ctx context.Context, before *object, r release) error {
	settings, err := c.getOwned(ctx, configMaps, r.settings.GetName())
	if err == nil && settings == nil {
		err = c.create(ctx, configMaps, r.settings)
	}
	switch {
	case err != nil:
		return err
	case before != nil:
		return c.replace(ctx, before, r.service)
	}
	if err := c.create(ctx, services, r.service); !apierrors.IsAlreadyExists(err) {
		return err
	}
	return errConcurrentChange
}

// replace changes a service only if it still has the version of from. Labels and annotations
// that others added stay.
func (c *Cluster) replace(ctx context.Context, from, to *object) error {
	return retry.RetryOnConflict(retry.DefaultBackoff, func() error { // the controller writes too
		current, err := c.getOwned(ctx, services, to.GetName())
		if err != nil {
			return err
		}
		if current == nil || versionOf(current) != versionOf(from) {
			return errConcurrentChange
		}
		kept, annotations := current.GetLabels(), current.GetAnnotations()
		for name := range strings.SplitSeq(annotations[labelsAnnotation], ",") {
			delete(kept, name)
		}
		current.SetLabels(labels.Merge(kept, to.GetLabels()))
		for _, name := range append(strings.Split(annotations[annotationsAnnotation], ","), historyAnnotation, autoscalerAnnotation, labelsAnnotation, annotationsAnnotation) {
			delete(annotations, name)
		}
		current.SetAnnotations(labels.Merge(annotations, to.GetAnnotations()))
		current.Object["spec"] = to.Object["spec"]
		return c.update(ctx, services, current)
	})
}

// restore puts before back in place of ours. It does nothing if ours never went live.
func (c *Cluster) restore(ctx context.Context, before, ours *object) (err error) {
	if before == nil {
		_, err = c.remove(ctx, func(o *object) bool { return o.GetName() == ours.GetName() && versionOf(o) == versionOf(ours) })
	} else if err = c.replace(ctx, ours, before); errors.Is(err, errConcurrentChange) {
		return nil
	}
	return err
}

// prune removes the settings of versions that are not live, in the history or the canary's.
func (c *Cluster) prune(ctx context.Context) error {
	trial, err := c.findCanary(ctx)
	if err != nil {
		return err
	}
	var kept []string
	service, err := c.getOwned(ctx, services, c.Name)
	if service != nil && service.GetDeletionTimestamp() == nil {
		kept, err = previousVersions(service)
		kept = append(kept, versionOf(service))
	}
	if trial != nil {
		kept = append(kept, versionOf(trial))
	}
	if err == nil {
		_, err = c.remove(ctx, func(o *object) bool {
			return o.GetKind() == "ConfigMap" && o.GetLabels()[roleLabel] == live && !slices.Contains(kept, versionOf(o))
		})
	}
	return err
}
