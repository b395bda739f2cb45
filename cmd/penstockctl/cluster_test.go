package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/servers"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

const (
	apiKey = "k$(STORAGE_URI)"
	// reply is a template in which YAML, the kubelet and Go's templates would each find something.
	reply       = "$(STORAGE_URI) {{.Name}}: #"
	pending     = `{"phase": "Pending", "conditions": [{"type": "PodScheduled", "status": "False", "reason": "SchedulingGated"}]}`
	noRoom      = `{"phase": "Pending", "conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "Insufficient nvidia.com/gpu"}]}`
	noImage     = `{"containerStatuses": [{"name": "kserve-container", "state": {"waiting": {"reason": "ImagePullBackOff", "message": "no such tag"}}}]}`
	submission1 = `
name: chat
model: ./model
quantize: int8
generation_params: {max_output_tokens: 4, best_of: 2, max_input_tokens: 48}
formatter: {memory_template: "", prompt_template: "", response_template: "$(STORAGE_URI) {{{{.Name}}}}: #"}
deploy:
  image: example.com/penstock:1
  storage: s3://models/chat
  env_from: [{secretRef: {name: keys}}]
  serve_args: [--drain-timeout, 45s]
  max_replicas: 3
gates: {min_throughput: 0.01, latency_target: 1m, samples: 4}
`
)

func always() bool { return true }

// TestCluster is one story, since each step needs the cluster as the last one left it.
func TestCluster(t *testing.T) {
	c, dir := newCluster(t), t.TempDir()
	step := func(name string, f func(t *testing.T)) { mustRun(t, name, f) }
	testutil.NoError(t, os.CopyFS(dir+"/model", os.DirFS(fixture.Tiny(t, "mistral"))), os.CopyFS(dir+"/reward", os.DirFS(fixture.Classifier(t, "llama2-2").Dir)))
	testutil.WriteFile(t, filepath.Join(dir, "chats.jsonl"), strings.Repeat(`{"bot_name": "Ada", "chat_history": [{"sender": "user", "message": "Hi"}]}`+"\n", 3))
	c.add(t, secrets, fmt.Sprintf(`{apiVersion: v1, kind: Secret, metadata: {name: keys}, stringData: {PENSTOCK_API_KEY: %q}}`, apiKey+"\n"))
	judgePort := servers.FreePorts(t, 1)[0]
	servers.Start(t, t.TempDir(), c.penstock, "serve", dir+"/reward", fmt.Sprint("--http-port=", judgePort), "--grpc-port=0", "--device=cpu", "--threads=1", "--kv-pages=64")
	judged := fmt.Sprintf("samples: 4, judge: 'http://me:hunter2@127.0.0.1:%d', conversations: chats.jsonl, min_pass_rate: 1, judge_threshold: ", judgePort)
	edited := func(t *testing.T, oldNew ...string) string {
		return testutil.WriteFile(t, filepath.Join(dir, filepath.Base(t.Name())+".yaml"), strings.NewReplacer(oldNew...).Replace(submission1))
	}
	first := edited(t)
	var version1, version2, predictURL, artifact string
	predict := func(t *testing.T) string {
		t.Helper()
		status, body := call(t, http.MethodPost, predictURL, apiKey,
			`{"instances": [{"bot_name": "Ada", "chat_history": [{"sender": "user", "message": "Hi"}]}], "parameters": {"details": true, "seed": 1}}`)
		if status != http.StatusOK || !strings.Contains(body, reply) {
			t.Fatalf("the live service answered %d: %s", status, body)
		}
		return body
	}

	step("the files in deploy are valid", func(t *testing.T) {
		for file, resource := range map[string]schema.GroupVersionResource{"runtime.yaml": runtimes, "inferenceservice.yaml": services} {
			apply := func(text string) error {
				o, options := parse(t, text), strictly
				options.DryRun = []string{metav1.DryRunAll}
				_, err := c.client.Resource(resource).Namespace(o.GetNamespace()).Create(t.Context(), o, options)
				return err
			}
			text, err := os.ReadFile("../../deploy/" + file)
			testutil.NoError(t, err, apply(string(text)))
			if apply(strings.Replace(string(text), " args:", " arguments:", 1)) == nil {
				t.Errorf("a misspelled key in %s goes unnoticed", file)
			}
		}
	})
	step("nothing is deployed", func(t *testing.T) {
		c.ctl(t, "status", first).want(t, false, "models/chat is not deployed")
		c.ctl(t, "rollback", first).want(t, false, "not deployed")
		c.ctl(t, "ship", first, "-n", "other").want(t, false, `"prepare".*forbidden.*permissions`)
	})
	step("a first ship that fails leaves nothing", func(t *testing.T) {
		c.inject(t, "chat", noImage, always)
		c.ctl(t, "ship", first).want(t, false, `"update live".*ImagePullBackOff: no such tag`)
		testutil.Eventually(t, func() error {
			if text := c.contents(t); text != "" {
				return fmt.Errorf("these remain:\n%s", text)
			}
			return nil
		})
	})
	step("ship", func(t *testing.T) {
		found := c.ctl(t, "ship", first).want(t, true, `prepare +[\d.]+ s.*quantize generator[^\n]*skipped.*already at s3://models/(\S+).*`+
			`start candidate.*check.*profile.*update live +[\d.]+ s  version (\w+).*remove candidate.*predict +(\S+)`)
		artifact, version1, predictURL = found[0], found[1], found[2]
		predict(t)
		if status, _ := call(t, http.MethodPost, predictURL, "wrong", "{}"); status != http.StatusUnauthorized {
			t.Errorf("a wrong key got %d", status)
		}
		if _, body := call(t, http.MethodGet, strings.TrimSuffix(predictURL, ":predict"), apiKey, ""); !strings.Contains(body, `"int8"`) {
			t.Errorf("it is not served in int8: %s", body)
		}
		c.ctl(t, "status", first).want(t, true, `state +ready.*1 ready.*version +`+version1+`.*previous +none`)
		c.ctl(t, "render", first).want(t, true, `penstock/version: "?`+version1+`.*`+artifact)
		c.ctl(t, "rollback", first).want(t, false, "no version before")
	})
	step("a second run changes nothing", func(t *testing.T) {
		before := c.settle(t)
		c.ctl(t, "ship", first).want(t, true, `already at.*version +`+version1+`.*previous +none`)
		if after := c.settle(t); after != before {
			t.Errorf("before:\n%s\nafter:\n%s", before, after)
		}
	})

	open := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `{"max_model_len": 64}`) }))
	defer open.Close()
	const changed = "image: example.com/penstock:2"
	for _, f := range []struct {
		name, old, new string
		flags          []string
		faulty, fault  string
		signalAt       string
		want           string
	}{
		{name: "prepare", old: "name: keys", new: "name: absent", want: `"prepare".*secrets/absent`},
		{name: "the judge's label", old: "samples: 4", new: judged + "0, judge_label: kind", want: `"prepare".*no label "kind"`},
		{name: "quantize", old: "./model", new: "org/absent", want: `"quantize generator".*absent`},
		{name: "upload", old: "s3://models", new: "s3://absent", want: `"upload generator".*bucket`},
		{name: "crash", old: "45s", new: "45s, --max-context=4", want: `"start candidate".*CrashLoopBackOff.*context`},
		{name: "timeout", flags: []string{"--timeout=2s"}, faulty: "chat-candidate", fault: noRoom, want: `"start candidate".*gave up.*Insufficient nvidia`},
		{name: "wrong key", flags: []string{"--api-key=wrong"}, want: `"start candidate".*wants an API key`},
		{name: "open", flags: []string{"--candidate-url=" + open.URL}, want: `"check".*200 OK, not 401`},
		{name: "the live URL", flags: []string{"--timeout=4s", "--candidate-url=" + strings.Split(predictURL, "/v1")[0]}, want: `"start candidate".*404.*--candidate-url`},
		{name: "check", old: "name: chat", new: fmt.Sprintf("name: chat\nreward_url: http://127.0.0.1:%d/v1/models/absent:predict", judgePort), want: `"check".*5 of 5`},
		{name: "latency", old: "1m", new: "1us", want: `"profile".*missed.*no level had a mean latency`},
		{name: "throughput", old: "0.01, latency_target: 1m", new: "1e9, latency_target: 20ms", want: `"profile".*missed gates.min_throughput`},
		{name: "score", old: "samples: 4", new: judged + "1", want: `"score".*missed gates.min_pass_rate.*0.000`},
		{name: "live", faulty: "chat", fault: crashed("out of memory"), want: `"update live".*CrashLoopBackOff.*out of memory`},
		{name: "signal at start", faulty: "chat-candidate", fault: pending, signalAt: "SchedulingGated", want: `"start candidate" was interrupted: terminated`},
		{name: "signal in profile", old: "samples: 4", new: "samples: 1000000", signalAt: `check +[\d.]+ s`, want: `"profile" was interrupted`},
		{name: "signal in update", faulty: "chat", fault: pending, signalAt: "SchedulingGated", want: `"update live" was interrupted`},
	} {
		step("failure: "+f.name, func(t *testing.T) {
			before, edits := c.settle(t), []string{"image: example.com/penstock:1", changed}
			if f.old != "" {
				edits = append(edits, f.old, f.new)
			}
			c.inject(t, f.faulty, f.fault, always)
			act := terminate
			if f.signalAt == "" {
				act = nil
			}
			c.watch(t, f.signalAt, act, append([]string{"ship", edited(t, edits...)}, f.flags...)...).want(t, false, f.want+".*is as it was")
			if after := c.settle(t); after != before {
				t.Errorf("before:\n%s\nafter:\n%s", before, after)
			}
			predict(t)
		})
	}

	step("a killed run's candidate is replaced", func(t *testing.T) {
		c.inject(t, "chat-candidate", pending, always)
		c.watch(t, "SchedulingGated", func(p *os.Process) { testutil.NoError(t, p.Kill()) }, "ship", first).want(t, false, "")
		c.ctl(t, "status", first).want(t, true, "candidate +chat-candidate.*SchedulingGated")
	})
	step("new weights, a reward model and a judge, with no room beside the candidate", func(t *testing.T) {
		c.inject(t, "chat", noRoom, func() bool {
			_, err := c.client.Resource(services).Namespace(namespace).Get(t.Context(), "chat-candidate", metav1.GetOptions{})
			return err == nil
		})
		testutil.NoError(t, os.RemoveAll(dir+"/model"), os.CopyFS(dir+"/model", os.DirFS(fixture.Tiny(t, "llama"))))
		second := edited(t, "quantize: int8", "quantize: int8\nreward_model: ./reward", "samples: 4", judged+"0",
			"max_replicas: 3", "max_replicas: 3\n  prometheus_url: http://127.0.0.1:9090\n  node_selector: {gpu: true}\n  service_account: models\n"+
				"  tolerations: [{key: gpu, operator: Exists}]\n  resources: {requests: {cpu: 0.5}}\n  gpus: 2", "45s", "45s, --device=cpu")
		shipped := c.ctl(t, "ship", second)
		found := shipped.want(t, true, `upload generator +[\d.]+ s  s3://models/(\S+).*upload reward +[\d.]+ s  s3://models/chat/none-.*`+
			`score +[\d.]+ s  1.000.*Unschedulable.*version (\w+).*previous +`+version1)
		if version2 = found[1]; found[0] == artifact || !strings.Contains(predict(t), `"reward"`) {
			t.Errorf("the old weights are served, or no reward model")
		}
		if strings.Contains(shipped.output+c.settle(t), "hunter2") {
			t.Error("the judge's password is shown or stored")
		}
	})
	step("a rollback that fails changes nothing", func(t *testing.T) {
		before := c.settle(t)
		c.inject(t, "chat", noImage, always)
		c.ctl(t, "rollback", first).want(t, false, `"rollback".*ImagePullBackOff`)
		if after := c.settle(t); after != before {
			t.Errorf("before:\n%s\nafter:\n%s", before, after)
		}
	})
	step("rollback", func(t *testing.T) {
		c.ctl(t, "rollback", first).want(t, true, version2+" back to "+version1)
		c.ctl(t, "status", first).want(t, true, `version +`+version1+`.*previous +none.*`+artifact)
		if text := c.settle(t); strings.Contains(predict(t), `"reward"`) || strings.Contains(text, version2) || strings.Contains(text, "keda") {
			t.Errorf("something of the second version remains:\n%s", text)
		}
	})
	step("teardown", func(t *testing.T) {
		c.add(t, configMaps, `{apiVersion: v1, kind: ConfigMap, metadata: {name: chat-notes, labels: {penstock/service: chat}}}`)
		c.ctl(t, "teardown", first).want(t, true, "^deleted InferenceService chat\ndeleted ConfigMap chat-"+version1+"\n$")
		testutil.Eventually(t, func() error {
			if text := c.contents(t); strings.Count(text, "\n") != 1 || !strings.Contains(text, "chat-notes") {
				return fmt.Errorf("want only the notes:\n%s", text)
			}
			return nil
		})
		c.ctl(t, "teardown", first).want(t, true, "nothing")
		_, err := c.s3.HeadObject(t.Context(), &s3.HeadObjectInput{Bucket: new(bucket), Key: new(artifact + "/model.safetensors")})
		testutil.NoError(t, err)
	})
	step("the manual", func(t *testing.T) { shipAsInTheManual(t, c, dir) })
	step("keys", func(t *testing.T) { shipWithEachKey(t, c, dir) })
	step("volumes and metadata", func(t *testing.T) { shipFromAVolume(t, c, dir) })
	step("a canary", func(t *testing.T) { shipACanary(t, c, dir) })
	step("a blend with a veto", func(t *testing.T) { shipABlend(t, c, dir) })
	step("retire", func(t *testing.T) { retireTheLosers(t, c, dir) })
	step("the first release's history", func(t *testing.T) { rollBackToTheFirstRelease(t, c, artifact) })
	step("someone else's service is left alone", func(t *testing.T) {
		c.add(t, services, `{apiVersion: serving.kserve.io/v1beta1, kind: InferenceService, metadata: {name: chat}, spec: {predictor: {}}}`)
		before := c.contents(t)
		c.ctl(t, "ship", first).want(t, false, "not made by penstockctl")
		c.ctl(t, "teardown", first).want(t, true, "nothing")
		if after := c.contents(t); after != before {
			t.Errorf("before:\n%s\nafter:\n%s", before, after)
		}
	})
}
