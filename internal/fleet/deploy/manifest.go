package deploy

import (
	"context"
	"encoding/json/v2"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/penstock-llm/penstock/internal/fleet/preflight"
	"github.com/penstock-llm/penstock/internal/params"
	"github.com/penstock-llm/penstock/internal/submission"
)

type object = unstructured.Unstructured

// These are stored in clusters, so later releases must go on reading them.
const (
	managerLabel, manager   = preflight.ManagerLabel, "penstockctl"
	serviceLabel            = "penstock/service"
	versionLabel            = "penstock/version"
	roleLabel               = "penstock/role"
	live, candidate, canary = "live", "candidate", "canary"
	// These list the labels and annotations that came from the submission, so that the next version removes only those.
	labelsAnnotation, annotationsAnnotation = "penstock/labels", "penstock/annotations"

	settingsKey = "submission.json"
	recordKey   = "version.json"
)

const (
	versionDigits     = 10
	defaultQueueDepth = 4
	defaultRunning    = 10
)

// release is one version of a service. Its ConfigMap never changes, so pods of two versions can run side by side.
type release struct {
	version           string
	settings, service *object
}

// Render writes the live service's manifests as YAML, and contacts nothing.
func (s Service) Render(ctx context.Context, w io.Writer) error {
	models, err := s.artifacts()
	if err != nil {
		return err
	}
	var text []byte
	for _, a := range models {
		if err := a.identifyOffline(ctx); err != nil {
			return err
		}
		if a.inPlace() {
			text = fmt.Appendf(text, "# The %s's weights must be at %s already: ship puts nothing there.\n", a.role, a.address())
		} else if a.revision == "" {
			text = fmt.Appendf(text, "# %s stands for a hash of the %s's revision, which ship looks up.\n", unresolved, a.role)
		}
	}
	if s.ownKey {
		text = fmt.Appendf(text, "# The API key is in the Secret %s, which ship makes for a new service. By hand: %s\n", s.keyName(), s.howToMakeKey())
	} else if !s.submission.Deploy.NoAuth {
		text = fmt.Appendf(text, "# Unless env or env_from gives %s, ship makes the Secret %s for a new service, and adds it.\n", preflight.KeyVariable, s.keyName())
	}
	r, err := s.release(live, models)
	if err != nil {
		return err
	}
	objects := []*object{r.settings, r.service}
	if route := s.route(0); route != nil {
		objects = append(objects, route)
	}
	for _, o := range objects {
		document, err := yaml.Dump(o.Object, yaml.WithLineWidth(-1))
		if err != nil {
			return err
		}
		text = fmt.Appendf(text, "---\n%s", document)
	}
	_, err = w.Write(text)
	return err
}

func (s Service) release(role string, models []*artifact) (release, error) {
	name := s.Name
	if role == candidate {
		name = s.candidateName()
	}
	settings, err := s.servedSettings(role, models).Encode()
	if err != nil {
		return release{}, err
	}
	// The version is a hash of everything but the places where it appears itself.
	spec, err := json.Marshal(s.predictor(role, name, models), json.Deterministic(true))
	if err != nil {
		return release{}, err
	}
	d, parts := s.submission.Deploy, []string{string(settings), string(spec)}
	if len(d.Labels)+len(d.Annotations) > 0 {
		parts = append(parts, fmt.Sprintf("%q %q", d.Labels, d.Annotations))
	}
	version := digest(parts...)[:versionDigits]
	predictor := s.predictor(role, settingsName(name, version), models)
	rec := record{Format: recordFormat, Annotations: s.annotations(role), Labels: d.Labels, Keyed: !d.NoAuth, Spec: fields{"predictor": predictor}}
	for _, a := range models {
		rec.Models = append(rec.Models, recordedModel{a.role, a.source, a.revision, a.profile(), a.address()})
	}
	recorded, err := json.Marshal(rec, json.Deterministic(true))
	if err != nil {
		return release{}, err
	}
	configMap := s.newObject("v1", "ConfigMap", settingsName(name, version), role, version)
	configMap.Object["immutable"] = true
	configMap.Object["data"] = fields{settingsKey: string(settings), recordKey: string(recorded)}
	return s.releaseOf(name, configMap)
}

// releaseOf makes the InferenceService that a version's ConfigMap records.
func (s Service) releaseOf(name string, configMap *object) (release, error) {
	rec, err := readRecord(configMap)
	if err != nil {
		return release{}, err
	}
	service := s.newObject(services.GroupVersion().String(), "InferenceService", name, configMap.GetLabels()[roleLabel], versionOf(configMap))
	labels := service.GetLabels()
	for name, value := range rec.Labels {
		labels[name] = string(value)
	}
	service.SetLabels(labels)
	service.SetAnnotations(rec.Annotations)
	service.Object["spec"] = rec.Spec
	return release{versionOf(configMap), configMap, service}, nil
}

func settingsName(service, version string) string { return service + "-" + version }

func versionOf(o *object) string { return o.GetLabels()[versionLabel] }

func (s Service) newObject(apiVersion, kind, name, role, version string) *object {
	o := &object{Object: fields{"apiVersion": apiVersion, "kind": kind}}
	o.SetName(name)
	o.SetNamespace(s.Namespace)
	o.SetLabels(map[string]string{managerLabel: manager, serviceLabel: s.Name, roleLabel: role, versionLabel: version})
	return o
}

// servedSettings is the submission as a pod reads it. A candidate answers to its own name too, which
// proves that a URL leads to it and not to the live service.
func (s Service) servedSettings(role string, models []*artifact) submission.Submission {
	served := *s.submission
	served.Name, served.Model = s.modelName(), modelsDir
	if !models[0].inPlace() { // or the pod converts it
		served.Quantize = ""
	}
	if len(models) == 1 {
		served.RewardQuantize = ""
	} else {
		served.Model = models[0].mountPath()
	}
	served.EditScorers(func(r *submission.Reward) {
		if a := artifactOf(models, *r); a != nil {
			if r.Model = a.mountPath(); !a.inPlace() {
				r.Quantize = ""
			}
		}
	})
	served.Deploy, served.Gates = submission.Deploy{}, submission.Gates{}
	if role == candidate && !slices.Contains(served.Aliases, s.candidateName()) {
		served.Aliases = append(slices.Clone(served.Aliases), s.candidateName())
	}
	return served
}

const autoscalerAnnotation = "serving.kserve.io/autoscalerClass"

// annotations gives the service's, which KServe copies to the pods.
func (s Service) annotations(role string) map[string]string {
	annotations := map[string]string{
		preflight.ModeAnnotation: "Standard",
		"prometheus.io/scrape":   "true", "prometheus.io/port": strconv.Itoa(httpPort), "prometheus.io/path": "/metrics",
	}
	if s.scalesOnQueue(role) {
		annotations[autoscalerAnnotation] = "keda"
	}
	d := s.submission.Deploy
	for name, value := range d.Annotations {
		annotations[name] = string(value)
	}
	for list, entries := range map[string]map[string]submission.Literal{labelsAnnotation: d.Labels, annotationsAnnotation: d.Annotations} {
		if len(entries) > 0 {
			annotations[list] = strings.Join(slices.Sorted(maps.Keys(entries)), ",")
		}
	}
	return annotations
}

func (s Service) scalesOnQueue(role string) bool {
	return role == live && s.submission.Deploy.PrometheusURL != ""
}

func (s Service) predictor(role, settingsName string, models []*artifact) fields {
	p := s.podSpec(role, settingsName, models)
	least, most := preflight.Replicas(s.submission.Deploy)
	if role == candidate {
		least, most = 1, 1
	}
	maps.Copy(p, fields{
		"minReplicas": least, "maxReplicas": most,
		// No old pod stops until a new one is ready, so a version that cannot start costs no capacity.
		"deploymentStrategy": fields{"type": "RollingUpdate", "rollingUpdate": fields{"maxUnavailable": 0, "maxSurge": "25%"}},
	})
	if s.scalesOnQueue(role) {
		p["autoScaling"] = s.autoScaling(s.Name)
	}
	return p
}

// autoScaling follows the pods of one InferenceService, so that a canary and the live service scale apart.
func (s Service) autoScaling(service string) fields {
	d := s.submission.Deploy
	return fields{"metrics": []fields{
		s.scalingMetric(service, "penstock_requests_waiting", params.Or(d.QueueDepth, defaultQueueDepth)),
		// The queue is empty once there are enough pods. Without this they would then be removed.
		s.scalingMetric(service, "penstock_requests_running", params.Or(d.RunningRequests, defaultRunning)),
	}}
}

func (s Service) scalingMetric(service, gauge string, forEachPod int) fields {
	role := "" // a classifier that is served alone has the role reward
	if slices.ContainsFunc(s.submission.Scorers(), func(r submission.Reward) bool { return r.Model != "" }) {
		role = `role="generator",` // or a request would count again for each reply that is scored
	}
	query := fmt.Sprintf(`sum(avg_over_time(%s{%snamespace=%q,pod=~"%s-predictor-.*"}[1m]))`, gauge, role, s.Namespace, service)
	return fields{"type": "External", "external": fields{
		"metric": fields{"backend": "prometheus", "serverAddress": s.submission.Deploy.PrometheusURL, "query": query},
		"target": fields{"type": "Value", "value": strconv.Itoa(forEachPod)},
	}}
}
