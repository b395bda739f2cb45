package deploy

import (
	"cmp"
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// status holds what is read of an InferenceService's status, or a pod's.
type status struct {
	URL, Phase, Reason, Message              string
	Conditions                               []struct{ Type, Status, Reason, Message string }
	InitContainerStatuses, ContainerStatuses []struct {
		Name             string
		State, LastState struct{ Waiting, Terminated *containerState }
	}
}

type containerState struct {
	Reason, Message string
	ExitCode        int
}

func statusOf(o *object) (s status, err error) {
	data, err := json.Marshal(o.Object["status"])
	if err == nil {
		err = json.Unmarshal(data, &s, json.MatchCaseInsensitiveNames(true))
	}
	return s, err
}

// unready gives the reason why the condition Ready is not true.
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

// hopeless are the reasons for a container to wait that do not pass by themselves.
var hopeless = []string{"CrashLoopBackOff", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull", "CreateContainerConfigError"}

// podTrouble is empty for a pod that is ready.
func (s status) podTrouble() (reason string, fatal bool) {
	for _, c := range slices.Concat(s.InitContainerStatuses, s.ContainerStatuses) {
		if waiting := c.State.Waiting; waiting != nil && waiting.Reason != "PodInitializing" {
			reason = joinReasons(c.Name, waiting.Reason, waiting.Message)
			if last := c.LastState.Terminated; last != nil {
				reason = joinReasons(c.Name, waiting.Reason, fmt.Sprintf("exit code %d (%s)", last.ExitCode, last.Reason), last.Message)
			}
			return reason, slices.Contains(hopeless, waiting.Reason)
		}
	}
	return s.unready(), false
}

func joinReasons(parts ...string) string {
	return strings.TrimSpace(strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), ": "))
}

// rollout is how far a service's pods are from its version. KServe's own condition stays true
// through a rolling update, and so says nothing of the new pods.
type rollout struct {
	url        string
	ready      int
	waitingFor string // empty when it is complete
	fatal      bool
}

func (c *Cluster) rolloutOf(ctx context.Context, service *object) (rollout, error) {
	own, err := statusOf(service)
	if err != nil {
		return rollout{}, err
	}
	list, err := c.api(pods).List(ctx, metav1.ListOptions{LabelSelector: "serving.kserve.io/inferenceservice=" + service.GetName()})
	if err != nil {
		return rollout{}, explain(err)
	}
	r := rollout{url: own.URL}
	var trouble, old string
	for _, pod := range list.Items {
		s, err := statusOf(&pod)
		if err != nil {
			return rollout{}, err
		}
		switch reason, fatal := s.podTrouble(); {
		case pod.GetDeletionTimestamp() != nil:
		case s.Phase == "Failed" || s.Phase == "Succeeded": // evicted, and replaced by another
			if versionOf(&pod) == versionOf(service) {
				trouble = cmp.Or(trouble, joinReasons("pod "+pod.GetName(), s.Reason, s.Message))
			}
		case versionOf(&pod) != versionOf(service):
			old = "pod " + pod.GetName() + " still runs another version"
		case reason == "":
			r.ready++
		case !r.fatal:
			trouble, r.fatal = "pod "+pod.GetName()+": "+reason, fatal
		}
	}
	switch {
	case r.fatal || r.ready == 0 || old != "":
		r.waitingFor = cmp.Or(trouble, old, own.unready(), "it has no pods")
	default: // a pod that the autoscaler is adding holds nothing up
		r.waitingFor = own.unready()
	}
	return r, nil
}

// await returns when a version has rolled out. It tells onWait of each new reason to wait.
func (c *Cluster) await(ctx context.Context, want *object, timeout time.Duration, onWait func(reason string)) (state rollout, err error) {
	var told string
	err = poll(ctx, timeout, func() (string, error) {
		service, err := c.get(ctx, services, want.GetName())
		if err == nil && (service == nil || versionOf(service) != versionOf(want)) {
			return "", errOvertaken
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
		if state.waitingFor != "" && state.waitingFor != told {
			told = state.waitingFor
			onWait(told)
		}
		return state.waitingFor, nil
	})
	return state, err
}

var errOvertaken = errors.New("someone else changed or removed the service meanwhile; see `penstockctl status`, and run again when they have finished")

func printWaits(progress io.Writer) func(string) {
	return func(reason string) { fmt.Fprintln(progress, "waiting:", reason) }
}
