package deploy

import (
	"fmt"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

func TestRenderPassesOn(t *testing.T) {
	const named, image = "name: chat\n" + shippable + "  ", "deploy: {image: i"
	for text, wants := range map[string][]string{
		named:                   {"envFrom:[map[secretRef:map[name:chat-api-key]]]", "!--no-auth"},
		named + "no_auth: true": {" --no-auth ", "!api-key"},
		named + "env_from: [{secretRef: {name: keys}}]":                                 {"envFrom:[map[secretRef:map[name:keys]]]"},
		named + "labels: {team: 7}\n  annotations: {prometheus.io/scrape: false, a: b}": {"team:7]", "prometheus.io/scrape:false", "annotations:map[a:b "},
		named + "env: [{name: A, value: 1}, {name: HF_TOKEN, valueFrom: {secretKeyRef: {name: s, key: k}}}]": {
			"map[name:A value:1] map[name:HF_TOKEN valueFrom:map[secretKeyRef:map[key:k name:s]]]]", "STORAGE_URI", "chat-api-key"},
		named + "image_pull_secrets: [a, {name: b}]":           {"imagePullSecrets:[map[name:a] map[name:b]]"},
		named + "affinity: {nodeAffinity: {a: [{weight: 1}]}}": {"affinity:map[nodeAffinity:map[a:[map[weight:1]]]]"},
		named + "serve_args: [--api-keys=/keys.yaml]":          {"--api-keys=/keys.yaml", "!chat-api-key", "!--no-auth"},
		named + "serve_args: [--pprof-port, 6060]":             {"--pprof-port 6060"},

		"model: org/name\nquantize: int8\n" + image + ", storage: pvc://models/chat}": {"STORAGE_URI value:pvc://models/chat]", `"quantize": "int8"`, "!UNRESOLVED"},
		image + ", storage: gs://b/chat/}":                                            {"STORAGE_URI value:gs://b/chat]", `"name": "chat"`},
		"model: pvc://m/c\n" + image + ", storage: s3://b/p}":                         {"STORAGE_URI value:pvc://m/c]", `"name": "c"`, "!UNRESOLVED"},
		"model: gs://b/c\nreward_model: pvc://m/a/r\n" + image + "}": {
			"storageUris:[map[mountPath:/mnt/models/generator uri:gs://b/c]]", "claimName:m ", "subPath:a/r]", `"reward_model": "/mnt/volumes/reward"`},
	} {
		settings, service, err := render(t, text)
		testutil.NoError(t, err)
		got := fmt.Sprint(settings.Object["data"].(fields)[settingsKey], service.Object)
		for _, want := range wants {
			if want, absent := strings.CutPrefix(want, "!"); strings.Contains(got, want) == absent {
				t.Errorf("%s\nwant %q to be absent: %v, in %s", text, want, absent, got)
			}
		}
	}
}

func TestLabelsAndAnnotationsArePartOfTheVersion(t *testing.T) {
	seen := map[string]bool{}
	for _, keys := range []string{"", "labels: {a: b}", "labels: {a: c}", "annotations: {a: b}", "no_auth: true"} {
		_, service, err := render(t, shippable+"  "+keys)
		testutil.NoError(t, err)
		if seen[versionOf(&service)] {
			t.Errorf("%q keeps an earlier version", keys)
		}
		seen[versionOf(&service)] = true
	}
}

func TestRenderRefusesWhatServeWould(t *testing.T) {
	int8Folder, llama := fixture.Testdata(t, "quantized", "penstock-int8"), fixture.Tiny(t, "llama")
	classifier := fixture.Classifier(t, "llama2-2").Dir
	model := func(name string) string { return strings.Replace(shippable, "org/name", name, 1) }
	for text, want := range map[string]string{
		shippable + "generation_params: {top_p: 5}":                              "top_p must be from 0 to 1",
		shippable + "  serve_args: [--kv-dtyp, fp8]":                             "--kv-dtype",
		shippable + "  serve_args: [--kv-dtype, fp9]":                            "deploy.serve_args: --kv-dtype",
		model(int8Folder) + "quantize: int4":                                     "quantize is int4, but",
		model(int8Folder) + "  serve_args: [--quantize, int4]":                   "deploy.serve_args ask for int4",
		shippable + "  serve_args: [--quantize=fp8]\nquantize: int8":             "deploy.serve_args ask for fp8",
		shippable + "reward_model: " + llama:                                     "which generates text",
		model("https://example.com/a"):                                           "model: ",
		shippable + "reward_label: safe\nreward_model: " + classifier:            "reward_label ",
		model(llama) + "generation_params: {max_output_tokens: 65}":              "max_output_tokens is 65, but the context",
		model(llama) + "  serve_args: [--max-context, 65]":                       "--max-context in deploy.serve_args is 65",
		shippable + "reward_max_input_tokens: 9999\nreward_model: " + classifier: "reward_max_input_tokens is 9999",
		model(classifier) + "reward_url: http://scorer":                          "no replies to rank",
		model("./absent"):                     "model: ",
		model("not a name"):                   "model: ",
		model(llama + "/config.json"):         "model: ",
		model(t.TempDir()):                    "config.json",
		model("pvc://Bad/../x"):               `model is "pvc://Bad/../x"`,
		"model: org/name\ndeploy: {image: i}": "deploy.storage must be s3://",
		"reward_model: org/r\ndeploy: {image: i, storage: pvc://a}": "can upload reward_model",
		"model: gs://a/b\ndeploy: {image: i, storage: pvc://a/b}":   "two places",
	} {
		if _, _, err := render(t, text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v, want %q", text, err, want)
		}
	}
}

// A new penstockctl must roll no pods for a submission that the first release shipped with a key.
func TestTheFirstReleasesVersionIsKept(t *testing.T) {
	_, service, err := render(t, `
name: chat
model: org/name
reward_model: org/reward
quantize: int8
generation_params: {best_of: 7, stopping_words: ["\n"]}
deploy: {namespace: models, image: i, storage: s3://b/p, gpus: 1, serve_args: [--kv-dtype, fp8], env_from: [{secretRef: {name: keys}}], node_selector: {a: b}}`)
	if want := "f973a699ce"; err != nil || versionOf(&service) != want {
		t.Errorf("got the version %s and %v, want %s", versionOf(&service), err, want)
	}
}
