package deploy

import (
	"bytes"
	"fmt"
	"os"
	"reflect"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/penstock-llm/penstock/internal/fleet/preflight"
	"github.com/penstock-llm/penstock/internal/submission"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

const shippable = "model: org/name\ndeploy:\n  image: penstock:1\n  storage: s3://b/p\n"

func readSubmission(t *testing.T, text string) *submission.Submission {
	t.Helper()
	s, err := preflight.Read(testutil.TempFile(t, "s.yaml", text))
	testutil.NoError(t, err)
	return s
}

// render reads the manifests back as kubectl would.
func render(t *testing.T, text string) (settings, service object, err error) {
	t.Helper()
	read, err := preflight.Read(testutil.TempFile(t, "s.yaml", text))
	if err != nil {
		return settings, service, err
	}
	s, err := NewService(read, "models")
	testutil.NoError(t, err)
	var out bytes.Buffer
	if err := s.Render(t.Context(), &out); err != nil {
		return settings, service, err
	}
	_, documents, _ := strings.Cut(out.String(), "---\n")
	decoder := yaml.NewYAMLToJSONDecoder(strings.NewReader(documents))
	testutil.NoError(t, decoder.Decode(&settings), decoder.Decode(&service))
	return settings, service, nil
}

func podOf(service object) (pod, container fields) {
	pod = service.Object["spec"].(fields)["predictor"].(fields)
	return pod, pod["containers"].([]any)[0].(fields)
}

func TestPodFollowsTheSubmission(t *testing.T) {
	for keys, wants := range map[string][]string{
		"gpus: 0": {"--device=cpu", "--drain-timeout=30s", "terminationGracePeriodSeconds:45", "limits:map[cpu:2 memory:4Gi]", "maxReplicas:1",
			"startupProbe:map[failureThreshold:900 httpGet:map[path:/health", "httpGet:map[path:/v2/health/live", "s3://b/p/none-UNRESOLVED"},
		"gpus: 1": {"--device=cuda ", "limits:map[cpu:4 memory:16Gi nvidia.com/gpu:1]"},
		"resources: {limits: {nvidia.com/gpu: 2}}":                  {"--device=cuda:all", "requests:map[cpu:8 memory:32Gi nvidia.com/gpu:2]"},
		"resources: {requests: {memory: 64Gi}, limits: {cpu: 0.5}}": {"limits:map[cpu:0.5 memory:64Gi] requests:map[cpu:0.5 memory:64Gi]"},
		"serve_args: [--drain-timeout, 90.5s, --device=cuda:1]":     {"=8081 --drain-timeout 90.5s --device=cuda:1]", "terminationGracePeriodSeconds:106"},
		"serve_args: [--no-prefix-cache, --threads, 4]":             {"=30s --no-prefix-cache --threads 4]"},
		"min_replicas: 3": {"maxReplicas:3 minReplicas:3"},
		"tolerations: [{key: a, tolerationSeconds: 0}]":     {"tolerations:[map[key:a tolerationSeconds:0]]"},
		"env_from: [{prefix: A_, configMapRef: {name: b}}]": {"envFrom:[map[secretRef:map[name:org-name-" + digest("org/name")[:6] + "-api-key]] map[configMapRef:map[name:b] prefix:A_]]"},
		"service_account: me":                               {"serviceAccountName:me"},
		"prometheus_url: http://p\n  queue_depth: 7":        {"penstock_requests_waiting", "serverAddress:http://p] target:map[type:Value value:7]"},
	} {
		_, service, err := render(t, shippable+"  "+keys)
		testutil.NoError(t, err)
		pod, _ := podOf(service)
		for _, want := range wants {
			if got := fmt.Sprint(pod); !strings.Contains(got, want) {
				t.Errorf("%s: no %q in %s", keys, want, got)
			}
		}
	}
}

func TestAutoscalingIsAsInTheExample(t *testing.T) {
	text, err := os.ReadFile("../../../deploy/inferenceservice.yaml")
	var example object
	testutil.NoError(t, err, yaml.Unmarshal(text, &example.Object))
	_, service, err := render(t, shippable+"  prometheus_url: http://prometheus.monitoring.svc:9090\nname: chat\nreward_model: org/reward")
	testutil.NoError(t, err)
	pod, _ := podOf(service)
	if want := example.Object["spec"].(fields)["predictor"].(fields)["autoScaling"]; want == nil || !reflect.DeepEqual(pod["autoScaling"], want) {
		t.Errorf("got %v, want %v", pod["autoScaling"], want)
	}
}

func TestTextStaysText(t *testing.T) {
	const words = `["$(HOME) $$", "{{.Name}}", "a: b #c", "yes", "on", "n", "1e3", "0o7", "1_000", "12:30", "null", "~", "\n---\n", " x\t\r\n", "\x7f\x85\u2028\ufeff🦊"]`
	flags := `["--reward-label", ` + strings.ReplaceAll(words[1:], `", "`, `", "--reward-label", "`)
	text := shippable + "  serve_args: " + flags + "\n  node_selector: {a: 'true', b: 1}\nname: Org/Name {{x}}\ngeneration_params: {stopping_words: " + words + "}"
	settings, service, err := render(t, text)
	testutil.NoError(t, err)
	want, got := readSubmission(t, text), readSubmission(t, settings.Object["data"].(fields)[settingsKey].(string))
	if got.Name != want.Name || !reflect.DeepEqual(got.GenerationParams, want.GenerationParams) {
		t.Errorf("the pod reads %+v, want %+v", got, want)
	}
	pod, container := podOf(service)
	args := container["args"].([]any)
	for i, arg := range args[len(args)-len(want.Deploy.ServeArgs):] {
		if want := strings.ReplaceAll(string(want.Deploy.ServeArgs[i]), "$", "$$"); arg != want {
			t.Errorf("got the argument %#v, want %q", arg, want)
		}
	}
	if !reflect.DeepEqual(pod["nodeSelector"], fields{"a": "true", "b": "1"}) {
		t.Errorf("got the selector %#v", pod["nodeSelector"])
	}
}

func TestWhatCannotBeShippedIsRefusedByName(t *testing.T) {
	for text, want := range map[string]string{
		"name: a":  "no model",
		"model: a": "deploy.image",
		"model: a\ndeploy: {image: a, storage: 's3://b/$(X)'}":               "deploy.storage",
		shippable + "  min_replicas: 3\n  max_replicas: 2":                   "max_replicas",
		shippable + "  serve_args: [--http-port=1]":                          "--http-port",
		shippable + "  serve_args: [org/other]":                              `serve_args has "org/other"`,
		shippable + "  serve_args: [--threads=4, 8]":                         `serve_args has "8"`,
		shippable + "  serve_args: [--threads, 4, --no-prefix-cache, true]":  `serve_args has "true"`,
		shippable + "  serve_args: [--, org/other]":                          `serve_args has "org/other"`,
		shippable + "  serve_args: [--drain-timeout, 0]":                     "grace period",
		shippable + "  gpus: 1\n  resources: {limits: {nvidia.com/gpu: 2}}":  "deploy.gpus",
		shippable + "  resources: {limits: {memory: 16GB}}":                  "16GB",
		shippable + "  resources: {requests: {cpu: 2}, limits: {cpu: 1}}":    "no more than the limit",
		shippable + "  env_from: [{prefix: A}]":                              "env_from[0]",
		shippable + "  min_replicas: 0\n  prometheus_url: http://p":          "none would ever start",
		shippable + "  queue_depth: 2":                                       "prometheus_url",
		shippable + "gates: {judge: 'http://j'}":                             "gates.conversations",
		shippable + "gates: {min_pass_rate: 0.5}":                            "need gates.judge",
		shippable + "gates: {judge: j, conversations: c, min_pass_rate: 90}": "from 0 to 1",
	} {
		if _, _, err := render(t, text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v, want %q", text, err, want)
		}
	}
}

func TestNamesAreValidAndDistinct(t *testing.T) {
	long, seen := strings.Repeat("a", 70), map[string]bool{}
	for _, name := range []string{"chat", "Chat", "chat-candidate", "org/name", "org-name", "org.name", "7b", "模型", "-", long, long + "b"} {
		got := objectName(name, "models")
		if faults := validation.IsDNS1035Label(got + "-candidate-predictor-models"); len(faults) > 0 || seen[got] || seen[strings.TrimSuffix(got, candidateSuffix)] {
			t.Errorf("%q became %q: %v", name, got, faults)
		}
		seen[got] = true
	}
	if !seen["chat"] || !seen["org-name"] {
		t.Errorf("a valid name was changed: %v", seen)
	}
}

func TestStoredFormats(t *testing.T) {
	stored := func(history string) *object {
		o := &object{}
		annotate(o, historyAnnotation, history)
		return o
	}
	if got, err := previousVersions(stored(`{"format_version":1,"previous":["b","a"],"later":1}`)); err != nil || fmt.Sprint(got) != "[b a]" {
		t.Errorf("got %v, %v", got, err)
	}
	for history, want := range map[string]string{`{"format_version":2,"previous":7}`: "upgrade penstockctl", "[": "damaged", "{}": "damaged"} {
		if _, err := previousVersions(stored(history)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v, want %q", history, err, want)
		}
	}
	got, err := readRecord(&object{Object: fields{"data": fields{"version.json": `{"format_version":1,"annotations":{"a":"b"},"spec":{"n":1000000},
		"models":[{"role":"generator","source":"org/name","revision":"r","profile":"int8","address":"s3://b/p"}]}`}}})
	want := record{Format: 1, Models: []recordedModel{{"generator", "org/name", "r", "int8", "s3://b/p"}}, Annotations: map[string]string{"a": "b"}, Spec: fields{"n": int64(1000000)}}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
}
