package deploy

import (
	"context"
	"encoding/json/v2"
	"fmt"
	"math"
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

// getOwned is get, but refuses an object that penstockctl did not create for this service.
func (c *Cluster) getOwned(ctx context.Context, resource schema.GroupVersionResource, name string) (*object, error) {
	o, err := c.get(ctx, resource, name)
	if o != nil && !c.owns(o) {
		return nil, fmt.Errorf("the %s %s/%s was not made by penstockctl for this submission, and is left alone; change the submission's name or namespace",
			o.GetKind(), c.Namespace, name)
	}
	return o, err
}

func (s Service) ourLabels() labels.Set {
	return labels.Set{managerLabel: manager, serviceLabel: s.Name}
}

// owns is false of an object that a controller created, although it inherits our labels.
func (c *Cluster) owns(o *object) bool {
	return c.ourLabels().AsSelector().Matches(labels.Set(o.GetLabels())) && metav1.GetControllerOf(o) == nil
}

// create, like every write, ignores the end of ctx: an interrupted write would have an unknown outcome.
func (c *Cluster) create(ctx context.Context, resource schema.GroupVersionResource, o *object, dryRun ...string) error {
	options := metav1.CreateOptions{FieldValidation: metav1.FieldValidationStrict, DryRun: dryRun}
	_, err := c.api(resource).Create(context.WithoutCancel(ctx), o, options)
	if apierrors.IsNotFound(err) {
		return fmt.Errorf("cannot create the %s %s: %w; check that the namespace %s exists and that KServe is installed", o.GetKind(), o.GetName(), err, c.Namespace)
	}
	return explain(err)
}

func (c *Cluster) update(ctx context.Context, resource schema.GroupVersionResource, o *object) error {
	_, err := c.api(resource).Update(context.WithoutCancel(ctx), o, metav1.UpdateOptions{FieldValidation: metav1.FieldValidationStrict})
	return explain(err)
}

// remove deletes those of our objects that are chosen, and returns their names. A service is deleted before the
// ConfigMap that it mounts.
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

// awaitRemoval waits for KServe's finalizer, since the name can't be used again until that has run.
func (c *Cluster) awaitRemoval(ctx context.Context, name string, timeout time.Duration) error {
	return poll(ctx, timeout, func() (string, error) {
		if o, err := c.get(ctx, services, name); o == nil || o.GetDeletionTimestamp() == nil {
			return "", err
		}
		return name + " is still being deleted; check that KServe's controller is running", nil
	})
}

// retryCleanup retries a step of cleaning up for about 15 seconds. Whatever made the stage fail, such as a restart of
// the control plane, is likely to fail the first attempt too.
func retryCleanup(step func() error) error {
	backoff := wait.Backoff{Steps: 8, Duration: 125 * time.Millisecond, Factor: 2}
	return retry.OnError(backoff, func(err error) bool { return !apierrors.IsForbidden(err) }, step)
}

func explain(err error) error {
	switch reason := apierrors.ReasonForError(err); {
	case reason == metav1.StatusReasonUnauthorized || reason == metav1.StatusReasonForbidden:
		return fmt.Errorf("%w; check the kubeconfig's user, and the permissions in docs/deployment.md", err)
	case reason == metav1.StatusReasonUnknown && err != nil:
		return fmt.Errorf("%w; check that the cluster is up, and that --kubeconfig and --context name it", err)
	}
	return err
}

// poll calls check, ever less often, until it fails or has nothing to wait for. A timeout of 0 is no limit.
func poll(ctx context.Context, timeout time.Duration, check func() (waitingFor string, err error)) error {
	start, delay := time.Now(), wait.Backoff{Steps: math.MaxInt, Duration: 50 * time.Millisecond, Factor: 1.125, Cap: 2 * time.Second}
	return delay.DelayFunc().Until(ctx, true, true, func(context.Context) (bool, error) {
		waitingFor, err := check()
		if err == nil && waitingFor != "" && timeout > 0 && time.Since(start) > timeout {
			err = fmt.Errorf("gave up after %v: %s", timeout, waitingFor)
		}
		return waitingFor == "", err
	})
}

// decodeField reads a top-level field of an object into a struct that has only the parts we need.
func decodeField[T any](o *object, name string) (field T, err error) {
	data, err := json.Marshal(o.Object[name])
	if err == nil {
		err = json.Unmarshal(data, &field, json.MatchCaseInsensitiveNames(true))
	}
	return field, err
}
