package deploy

import (
	"context"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/retry"
)

const requestTimeout = 30 * time.Second

var (
	services   = schema.GroupVersionResource{Group: "serving.kserve.io", Version: "v1beta1", Resource: "inferenceservices"}
	configMaps = schema.GroupVersionResource{Version: "v1", Resource: "configmaps"}
	secrets    = schema.GroupVersionResource{Version: "v1", Resource: "secrets"}
	pods       = schema.GroupVersionResource{Version: "v1", Resource: "pods"}
)

// Cluster acts on one service's objects.
type Cluster struct {
	Service
	client dynamic.Interface
}

// Connect sends nothing yet.
func (s Service) Connect(config *rest.Config) (*Cluster, error) {
	config = rest.CopyConfig(config)
	config.Timeout, config.QPS, config.Burst, config.UserAgent = requestTimeout, 50, 100, manager
	client, err := dynamic.NewForConfig(config)
	return &Cluster{s, client}, err
}

func (c *Cluster) api(resource schema.GroupVersionResource) dynamic.ResourceInterface {
	return c.client.Resource(resource).Namespace(c.Namespace)
}

// get gives nil if there is no such object.
func (c *Cluster) get(ctx context.Context, resource schema.GroupVersionResource, name string) (*object, error) {
	o, err := c.api(resource).Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	return o, explain(err)
}

// getOurs refuses an object that is someone else's.
func (c *Cluster) getOurs(ctx context.Context, resource schema.GroupVersionResource, name string) (*object, error) {
	o, err := c.get(ctx, resource, name)
	if o != nil && !c.owns(o) {
		return nil, fmt.Errorf("the %s %s/%s was not made by penstockctl for this submission, and is left alone; change the submission's name or namespace",
			o.GetKind(), c.Namespace, name)
	}
	return o, err
}

func (c *Cluster) ourLabels() labels.Set {
	return labels.Set{managerLabel: manager, serviceLabel: c.Name}
}

// owns leaves out what a controller made, which inherits our labels.
func (c *Cluster) owns(o *object) bool {
	return c.ourLabels().AsSelector().Matches(labels.Set(o.GetLabels())) && metav1.GetControllerOf(o) == nil
}

// create, like every write, is not cut short by a signal, which would leave its outcome unknown.
func (c *Cluster) create(ctx context.Context, resource schema.GroupVersionResource, o *object, dryRun ...string) error {
	options := metav1.CreateOptions{FieldValidation: metav1.FieldValidationStrict, DryRun: dryRun}
	_, err := c.api(resource).Create(context.WithoutCancel(ctx), o, options)
	if apierrors.IsNotFound(err) {
		return fmt.Errorf("cannot create the %s %s: %w; check that the namespace %s exists and that KServe is installed", o.GetKind(), o.GetName(), err, c.Namespace)
	}
	return explain(err)
}

func (c *Cluster) update(ctx context.Context, service *object) error {
	_, err := c.api(services).Update(context.WithoutCancel(ctx), service, metav1.UpdateOptions{FieldValidation: metav1.FieldValidationStrict})
	return explain(err)
}

// remove deletes those of our objects that are chosen, and names them. A service goes before the settings that it mounts.
func (c *Cluster) remove(ctx context.Context, chosen func(*object) bool) (removed []string, err error) {
	ctx = context.WithoutCancel(ctx)
	for _, resource := range []schema.GroupVersionResource{services, configMaps} {
		list, err := c.api(resource).List(ctx, metav1.ListOptions{LabelSelector: c.ourLabels().String()})
		if apierrors.IsNotFound(err) { // KServe is not installed
			continue
		} else if err != nil {
			return removed, explain(err)
		}
		for _, o := range list.Items {
			if !c.owns(&o) || !chosen(&o) {
				continue
			}
			err := c.api(resource).Delete(ctx, o.GetName(), *metav1.NewPreconditionDeleteOptions(string(o.GetUID())))
			if err != nil && !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) {
				return removed, explain(err)
			}
			removed = append(removed, o.GetKind()+" "+o.GetName())
		}
	}
	return removed, nil
}

// awaitRemoval waits out KServe's finalizer, for until then the name cannot be used again.
func (c *Cluster) awaitRemoval(ctx context.Context, name string, timeout time.Duration) error {
	return poll(ctx, timeout, func() (string, error) {
		if o, err := c.get(ctx, services, name); o == nil || o.GetDeletionTimestamp() == nil {
			return "", err
		}
		return name + " is still being deleted; check that KServe's controller is running", nil
	})
}

// insist repeats a step of cleaning up for a quarter of a minute. What made a stage fail, such as
// a control plane that restarts, is likely to make the first attempt fail too.
func insist(step func() error) error {
	backoff := wait.Backoff{Steps: 8, Duration: 125 * time.Millisecond, Factor: 2}
	return retry.OnError(backoff, func(err error) bool { return !apierrors.IsForbidden(err) }, step)
}

func explain(err error) error {
	switch reason := apierrors.ReasonForError(err); {
	case err == nil:
		return nil
	case reason == metav1.StatusReasonUnauthorized || reason == metav1.StatusReasonForbidden:
		return fmt.Errorf("%w; check the kubeconfig's user, and the permissions in docs/deployment.md", err)
	case reason == metav1.StatusReasonUnknown:
		return fmt.Errorf("%w; check that the cluster is up, and that --kubeconfig and --context name it", err)
	}
	return err
}

// poll calls check until it has nothing more to wait for, or fails. A timeout of 0 is no limit.
func poll(ctx context.Context, timeout time.Duration, check func() (waitingFor string, err error)) error {
	for start := time.Now(); ; {
		waitingFor, err := check()
		if err != nil || waitingFor == "" {
			return err
		}
		waited := time.Since(start)
		if timeout > 0 && waited > timeout {
			return fmt.Errorf("gave up after %v: %s", timeout, waitingFor)
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(min(50*time.Millisecond+waited/8, 2*time.Second)):
		}
	}
}
