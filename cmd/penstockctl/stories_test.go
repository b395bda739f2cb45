package main

import (
	"encoding/json/v2"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

// These are steps of TestCluster. Each starts and ends with no service.

const small = `
model: ./model
quantize: int8
generation_params: {max_output_tokens: 4, max_input_tokens: 48}
gates: {samples: 1}
deploy:
  image: example.com/penstock:1
  storage: s3://models/chat
`

func wantStatus(t *testing.T, url, key string, want int) {
	t.Helper()
	if got, body := call(t, http.MethodPost, url, key, `{"instances": ["Hi"]}`); got != want {
		t.Fatalf("with the key %q, got %d, want %d: %s", key, got, want, body)
	}
}

// keyIn is empty if there is no such Secret.
func (c *cluster) keyIn(t *testing.T, secret string) string {
	t.Helper()
	data, err := c.secret(t.Context(), secret)
	if !apierrors.IsNotFound(err) {
		testutil.NoError(t, err)
	}
	return data["PENSTOCK_API_KEY"]
}

func (c *cluster) service(t *testing.T, name string) *object {
	t.Helper()
	o, err := c.client.Resource(services).Namespace(namespace).Get(t.Context(), name, metav1.GetOptions{})
	testutil.NoError(t, err)
	return o
}

func (c *cluster) tearDown(t *testing.T, file string) result {
	t.Helper()
	r := c.ctl(t, "teardown", file)
	r.want(t, true, "deleted InferenceService")
	testutil.Eventually(t, func() error {
		if text := c.contents(t); strings.Contains(text, "InferenceService") {
			return fmt.Errorf("a service remains:\n%s", text)
		}
		return nil
	})
	return r
}

func shipAsInTheManual(t *testing.T, c *cluster, dir string) {
	manual, err := os.ReadFile("../../docs/deployment.md")
	testutil.NoError(t, err)
	quoted := func(pattern string) string { return string(regexp.MustCompile(pattern).FindSubmatch(manual)[1]) }
	// Only what a tiny model on the CPU needs is changed.
	file := testutil.WriteFile(t, filepath.Join(dir, "chat.yaml"), strings.NewReplacer(
		"HuggingFaceTB/SmolLM2-135M-Instruct", "./model", "1400", "48", "tokens: 70", "tokens: 4", "my-bucket", bucket,
		"gpus: 1", "gpus: 1\n  serve_args: [--device, cpu]", "2.6, latency_target: 3.7s", "0.01, latency_target: 1m, samples: 2",
	).Replace(quoted("(?s)```yaml\n(name: chat.*?)```")))

	howToRead := regexp.QuoteMeta(quoted(`KEY=\$\((kubectl.*)\)`))

	c.inject(t, "chat", noImage, always)
	c.ctl(t, "ship", file).want(t, false, "ImagePullBackOff")
	if c.fault.Store(nil); c.keyIn(t, "chat-api-key") != "" {
		t.Error("a first ship that failed left its key")
	}

	shipped := c.ctl(t, "ship", file)
	found := shipped.want(t, true, `without the key got 401.*version +(\w+).*key +`+howToRead+`\npredict +(\S+)`)
	key, url := c.keyIn(t, "chat-api-key"), found[1]
	if status, body := call(t, http.MethodPost, url, key, quoted(`-d '(\{"instances": \[\{.*)'`)); status != http.StatusOK || len(key) < 26 {
		t.Errorf("the manual's request, with the key %q, got %d: %s", key, status, body)
	}
	wantStatus(t, url, "", http.StatusUnauthorized)
	status, rendered, again := c.ctl(t, "status", file), c.ctl(t, "render", file), c.ctl(t, "ship", file)
	status.want(t, true, howToRead)
	rendered.want(t, true, `penstock/version: "?`+found[0]+`.*secretRef:\s+name: chat-api-key`)
	again.want(t, true, "previous +none")
	wantStatus(t, url, key, http.StatusOK)
	if strings.Contains(shipped.output+status.output+rendered.output+again.output+c.contents(t), key) {
		t.Error("the key is shown, or stored outside its Secret")
	}
	c.tearDown(t, file).want(t, true, "deleted Secret chat-api-key")
	if c.keyIn(t, "chat-api-key") != "" || c.keyIn(t, "keys") == "" {
		t.Error("teardown left ship's Secret, or deleted another")
	}
}

func shipWithEachKey(t *testing.T, c *cluster, dir string) {
	with := func(keys string) string {
		return testutil.WriteFile(t, filepath.Join(dir, "keys.yaml"), "name: door"+small+"  "+keys)
	}
	for name, data := range map[string]string{"misspelt": "PENSTOK_API_KEY: sesame", "short": "api-key: sesame", "empty": "PENSTOCK_API_KEY: ''", "hub": "HF_TOKEN: sesame",
		"plural": "PENSTOCK_API_KEYS: sesame", "file": "PENSTOCK_API_KEYS: /keys.yaml"} {
		c.add(t, secrets, fmt.Sprintf(`{apiVersion: v1, kind: Secret, metadata: {name: %s}, stringData: {%s}}`, name, data))
	}
	const fromShort = "env: [{name: PENSTOCK_API_KEY, valueFrom: {secretKeyRef: {name: short, key: %s}}}]"
	for keys, want := range map[string]string{
		"env_from: [{secretRef: {name: misspelt}}]":              "PENSTOK_API_KEY.*must be named PENSTOCK_API_KEY",
		"env_from: [{secretRef: {name: short}}]":                 "api-key.*must be named PENSTOCK_API_KEY",
		"env_from: [{secretRef: {name: empty}}]":                 "secrets/empty.*not empty",
		"env_from: [{secretRef: {name: plural}}]":                "secrets/plural.*absolute path",
		"env_from: [{secretRef: {name: file}}]":                  "keys from a file.*--api-key",
		"env_from: [{secretRef: {name: file}}]\n  no_auth: true": "no_auth.*remove one",
		fmt.Sprintf(fromShort, "apikey"):                         `has only \["api-key"\]`,
		"env_from: [{secretRef: {name: keys}}]\n  no_auth: true": "no_auth.*remove one",
	} {
		c.ctl(t, "ship", with(keys)).want(t, false, `"prepare".*`+want)
	}

	// A Secret for something else leaves a new service in need of a key.
	url := c.ctl(t, "ship", with("env_from: [{secretRef: {name: hub}}]"), "--api-key=chosen").want(t, true, `secrets/door-api-key.*predict +(\S+)`)[0]
	wantStatus(t, url, "chosen", http.StatusOK)
	// A file of keys adds to the one that callers have, and can then stand alone.
	fromFile := "serve_args: [--api-keys, " + testutil.TempFile(t, "keys.yaml", "- {name: a, key: listed}") + "]"
	c.ctl(t, "ship", with(fromFile)).want(t, true, `secrets/door-api-key`)
	wantStatus(t, url, "chosen", http.StatusOK)
	wantStatus(t, url, "listed", http.StatusOK)
	c.ctl(t, "ship", with(fmt.Sprintf(fromShort, "api-key"))).want(t, true, `secrets/short -o jsonpath='\{.data.api-key\}'`)
	wantStatus(t, url, "sesame", http.StatusOK)
	c.ctl(t, "ship", with(fromFile), "--api-key=listed").want(t, true, "key +one of those in")
	wantStatus(t, url, "listed", http.StatusOK)
	wantStatus(t, url, "chosen", http.StatusUnauthorized)
	c.ctl(t, "ship", with("no_auth: true")).want(t, true, "key +none")
	wantStatus(t, url, "", http.StatusOK)
	c.ctl(t, "rollback", with("")).want(t, true, `back to \w+\n`)
	wantStatus(t, url, "", http.StatusUnauthorized)
	c.tearDown(t, with(""))
}

func shipFromAVolume(t *testing.T, c *cluster, dir string) {
	testutil.NoError(t, os.CopyFS(c.dir+"/claims/weights/v1", os.DirFS(dir+"/model")), os.CopyFS(c.dir+"/claims/weights/reward", os.DirFS(dir+"/reward")))
	alone := testutil.WriteFile(t, filepath.Join(dir, "alone.yaml"), "name: disk"+strings.NewReplacer("model: ./model\n", "", "s3://models/chat", "pvc://weights/v1").Replace(small))
	url := c.ctl(t, "ship", alone).want(t, true, `skipped: the pods read what is at pvc://weights/v1.*predict +(\S+)`)[0]
	key := c.keyIn(t, "disk-api-key")
	if _, body := call(t, http.MethodGet, strings.TrimSuffix(url, ":predict"), key, ""); !strings.Contains(body, `"int8"`) {
		t.Errorf("it is not served in int8: %s", body)
	}
	_, err := c.client.Resource(services).Namespace(namespace).Patch(t.Context(), "disk", types.MergePatchType,
		[]byte(`{"metadata": {"labels": {"theirs": "1"}, "annotations": {"theirs": "2"}}}`), metav1.PatchOptions{})
	testutil.NoError(t, err)
	metadata := func() string { o := c.service(t, "disk"); return fmt.Sprint(o.GetLabels(), o.GetAnnotations()) }
	before := metadata()

	both := testutil.WriteFile(t, filepath.Join(dir, "both.yaml"), "name: disk\nreward_model: pvc://weights/reward"+strings.Replace(small, "48}", "48, best_of: 2}", 1)+`
  labels: {team: chat}
  annotations: {example.com/owner: "Ada, Bob"}
  env: {PENSTOCK_LOG_FORMAT: json}
  image_pull_secrets: [registry]
  affinity: {podAntiAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [{weight: 1, podAffinityTerm: {topologyKey: zone, labelSelector: {}}}]}}`)

	c.ctl(t, "ship", both).want(t, true, "reward +pvc://weights/reward")
	if _, body := call(t, http.MethodPost, url, key, `{"instances": [{"text": "Hi"}], "parameters": {"details": true}}`); !strings.Contains(body, `"reward"`) {
		t.Errorf("the reward model is not served: %s", body)
	}
	result{output: metadata()}.want(t, true, "team:chat theirs:1.*example.com/owner:Ada, Bob.*theirs:2")
	result{output: c.settle(t)}.want(t, true, "\nPod .*topologyKey:zone.*PENSTOCK_LOG_FORMAT.*imagePullSecrets")
	c.ctl(t, "rollback", both).want(t, true, "back to")
	if after := metadata(); after != before {
		t.Errorf("before:\n%s\nafter:\n%s", before, after)
	}
	c.tearDown(t, both)
}

func shipABlend(t *testing.T, c *cluster, dir string) {
	testutil.NoError(t, os.CopyFS(dir+"/encoder", os.DirFS(fixture.Classifier(t, "bert-3").Dir)))
	with := func(rewards string) string {
		return testutil.WriteFile(t, filepath.Join(dir, "blend.yaml"), "name: blend"+strings.Replace(small, "48}", "48, best_of: 2}", 1)+rewards)
	}
	const blend = `rewards:
- {model: ./encoder, quantize: int8, label: 0, input: pair}
- {model: ./reward, weight: 0.5}
- {name: safety, model: ./encoder, quantize: int8, label: 1, input: reply, weight: 0, max: %v}
fallback_reply: Something else.`
	url := c.ctl(t, "ship", with("reward_model: ./reward")).want(t, true, `predict +(\S+)`)[0]
	wantReply := func(pattern string) {
		t.Helper()
		_, body := call(t, http.MethodPost, url, c.keyIn(t, "blend-api-key"), `{"instances": [{"text": "Hi"}], "parameters": {"details": true}}`)
		result{output: body}.want(t, true, pattern)
	}
	shipped := c.ctl(t, "ship", with(fmt.Sprintf(blend, 0.999999)))
	shipped.want(t, true, `upload reward-encoder +[\d.]+ s  s3://models/chat/int8-.*upload reward-reward[^\n]*already at.*\nreward-encoder [^\n]*profile int8`)
	testutil.Equal(t, strings.Count(shipped.output, "upload reward"), 2)
	wantReply(`"rewards":\{[^}]*"encoder":`)
	c.ctl(t, "ship", with(fmt.Sprintf(blend, 1e-9))).want(t, false, `"check".*veto.*is as it was`)
	c.ctl(t, "rollback", with("")).want(t, true, "no veto by safety.*back to")
	c.ctl(t, "status", with("")).want(t, true, `\nreward +\S+ at`)
	wantReply(`"reward":`)
	c.tearDown(t, with(""))
}

// The stored files are what the first release's render made of the submissions beside them, which
// are refused today. Its ship stored the same, with the model's address and the history.
func rollBackToTheFirstRelease(t *testing.T, c *cluster, artifact string) {
	stored := func(name string) (file string, service *object) {
		file = filepath.Join("testdata", "first-release", name+".yaml")
		text, err := os.ReadFile(strings.Replace(file, ".yaml", "-stored.yaml", 1))
		testutil.NoError(t, err)
		documents := strings.Split(strings.ReplaceAll(string(text), "chat/none-UNRESOLVED", artifact), "---\n")
		c.add(t, configMaps, documents[1])
		c.ctl(t, "ship", file).want(t, false, filepath.Base(file)+":")
		return file, parse(t, documents[2])
	}
	flagFile, flag := stored("flag")
	keylessFile, keyless := stored("keyless")
	annotations := keyless.GetAnnotations()
	annotations["penstock/history"] = `{"format_version":1,"previous":["` + flag.GetLabels()["penstock/version"] + `"]}`
	keyless.SetAnnotations(annotations)
	_, err := c.client.Resource(services).Namespace(namespace).Create(t.Context(), keyless, strictly)
	testutil.NoError(t, err)
	var status result
	testutil.Eventually(t, func() error { status = c.ctl(t, "status", keylessFile); return status.err })
	url := status.want(t, true, `key +none.*predict +(\S+)`)[0]

	mended := testutil.WriteFile(t, filepath.Join(t.TempDir(), "old.yaml"), "name: old"+strings.NewReplacer("./model", "pvc://weights/v1").Replace(small))
	before := c.settle(t)
	c.ctl(t, "ship", mended).want(t, false, `"prepare".*old is live.*create secret generic old-api-key.*no_auth: true`)
	if c.settle(t) != before || c.keyIn(t, "old-api-key") != "" {
		t.Error("the refusal changed something")
	}
	c.add(t, secrets, `{apiVersion: v1, kind: Secret, metadata: {name: old-api-key}, stringData: {PENSTOCK_API_KEY: ours}}`)
	c.ctl(t, "ship", mended).want(t, true, "got 401")
	wantStatus(t, url, "", http.StatusUnauthorized)

	// An old image dies of a flag that it doesn't know, and a new one needs to be told that it has no key.
	wantPod := func(want *object, moreEnv ...any) {
		t.Helper()
		container := want.Object["spec"].(fields)["predictor"].(fields)["containers"].([]any)[0].(fields)
		container["env"] = append(container["env"].([]any), moreEnv...)
		got, gotErr := json.Marshal(c.service(t, "old").Object["spec"], json.Deterministic(true))
		wanted, wantErr := json.Marshal(want.Object["spec"], json.Deterministic(true))
		if testutil.NoError(t, gotErr, wantErr); !reflect.DeepEqual(got, wanted) {
			t.Errorf("got  %s\nwant %s", got, wanted)
		}
	}
	c.ctl(t, "rollback", keylessFile).want(t, true, "which has no API key")
	wantPod(keyless, fields{"name": "PENSTOCK_NO_AUTH", "value": "true"})
	wantStatus(t, url, "", http.StatusOK)
	c.ctl(t, "rollback", flagFile).want(t, true, `back to \w+\n`)
	wantPod(flag)
	wantStatus(t, url, "", http.StatusUnauthorized)
	wantStatus(t, url, "sesame", http.StatusOK)
	if status := c.ctl(t, "status", flagFile); status.err != nil || strings.Contains(status.output, "sesame") {
		t.Errorf("status failed, or shows the key: %v", status.err)
	}
	if c.tearDown(t, flagFile); c.keyIn(t, "old-api-key") != "ours" {
		t.Error("teardown deleted a Secret that ship did not make")
	}
}
