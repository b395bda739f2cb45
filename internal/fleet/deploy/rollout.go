package deploy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// status holds what is read of an InferenceService's status, or a pod's.
type status struct {
	URL, Phase, Reason, Message              string
	Conditions                               []condition
	InitContainerStatuses, ContainerStatuses []struct {
		Name             string
		State, LastState struct{ Waiting, Terminated *containerState }
	}
}

type condition struct {
	Type, Status, Reason, Message string
	ObservedGeneration            int64
}

type containerState struct {
	Reason, Message string
	ExitCode        int
}

// unready says why the condition Ready is not true, or gives "" if it is.
func (s status) unready() string {
	var reason string
	for _, c := range s.Conditions {
		if c.Type == "Ready" && c.Status == "True" {
			return ""
		}
		if c.Status != "True" && reason == "" {
			reason = joinReasons(c.Reason, c.Message)
		}
	}
	return cmp.Or(reason, s.Phase, "it has no status yet")
}

// fatalReasons are the reasons for a waiting container that don't clear up by themselves.
var fatalReasons = []string{"CrashLoopBackOff", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull", "CreateContainerConfigError"}

// podProblem is empty for a pod that is ready.
func (s status) podProblem() (reason string, fatal bool) {
	for _, c := range slices.Concat(s.InitContainerStatuses, s.ContainerStatuses) {
		if waiting := c.State.Waiting; waiting != nil && waiting.Reason != "PodInitializing" {
			reason = joinReasons(c.Name, waiting.Reason, waiting.Message)
			if last := c.LastState.Terminated; last != nil {
				reason = joinReasons(c.Name, waiting.Reason, fmt.Sprintf("exit code %d (%s)", last.ExitCode, last.Reason), last.Message)
			}
			return reason, slices.Contains(fatalReasons, waiting.Reason)
		}
	}
	return s.unready(), false
}

func joinReasons(parts ...string) string {
	return strings.TrimSpace(strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), ": "))
}

// rollout is how far a service's pods have moved to its version. KServe's condition Ready can't tell that, since it
// stays true through a rolling update.
type rollout struct {
	url        string
	ready      int
	serving    bool   // a pod of any version is ready
	waitingFor string // empty when it is complete
	fatal      bool
}

func (c *Cluster) rolloutOf(ctx context.Context, service *object) (rollout, error) {
	own, err := decodeField[status](service, "status")
	if err != nil {
		return rollout{}, err
	}
	list, err := c.api(pods).List(ctx, metav1.ListOptions{LabelSelector: "serving.kserve.io/inferenceservice=" + service.GetName()})
	if err != nil {
		return rollout{}, explain(err)
	}
	r := rollout{url: own.URL}
	var problem, old string
	for _, pod := range list.Items {
		s, err := decodeField[status](&pod, "status")
		if err != nil {
			return rollout{}, err
		}
		switch reason, fatal := s.podProblem(); {
		case pod.GetDeletionTimestamp() != nil:
		case s.Phase == "Failed" || s.Phase == "Succeeded": // evicted, and replaced by another
			if versionOf(&pod) == versionOf(service) {
				problem = cmp.Or(problem, joinReasons("pod "+pod.GetName(), s.Reason, s.Message))
			}
		case versionOf(&pod) != versionOf(service):
			old = "pod " + pod.GetName() + " still runs another version"
			r.serving = r.serving || reason == ""
		case reason == "":
			r.ready, r.serving = r.ready+1, true
		case !r.fatal:
			problem, r.fatal = "pod "+pod.GetName()+": "+reason, fatal
		}
	}
	switch {
	case r.fatal || r.ready == 0 || old != "":
		r.waitingFor = cmp.Or(problem, old, own.unready(), "it has no pods")
	default: // a pod that the autoscaler is adding holds nothing up
		r.waitingFor = own.unready()
	}
	return r, nil
}

// await returns when a version has rolled out. It tells onWait of each new reason to wait.
func (c *Cluster) await(ctx context.Context, want *object, timeout time.Duration, onWait func(reason string)) (state rollout, err error) {
	var reported string
	err = poll(ctx, timeout, func() (string, error) {
		service, err := c.get(ctx, services, want.GetName())
		if err == nil && (service == nil || versionOf(service) != versionOf(want)) {
			return "", errConcurrentChange
		}
		if err == nil {
			state, err = c.rolloutOf(ctx, service)
		}
		switch {
		case ctx.Err() != nil || apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err):
			return "", cmp.Or(ctx.Err(), err)
		case err != nil: // a control plane that restarts is no reason to give up a good version
			state = rollout{waitingFor: err.Error()}
		case state.fatal:
			return "", errors.New(state.waitingFor)
		}
		if state.waitingFor != "" && state.waitingFor != reported {
			reported = state.waitingFor
			onWait(reported)
		}
		return state.waitingFor, nil
	})
	return state, err
}

var errConcurrentChange = errors.New("someone else changed or removed the service meanwhile; see `penstockctl status`, and run again when they have finished")
