package preflight

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func check(t *testing.T, text string) error {
	t.Helper()
	path := filepath.Join(t.TempDir(), "s.yaml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	_, err := Read(path)
	return err
}

func TestSecretsAreRefusedAndNotShown(t *testing.T) {
	for text, want := range map[string]string{
		"deploy: {serve_args: [--api-key, sesame]}":                      "--from-literal=PENSTOCK_API_KEY=",
		"deploy: {serve_args: [--threads=1, --api_key=sesame]}":          "serve_args[1]",
		"deploy: {serve_args: [--api-key sesame]}":                       "--from-literal=PENSTOCK_API_KEY=",
		"deploy: {serve_args: [--reward-api-key=sesame]}":                "--from-literal=PENSTOCK_REWARD_API_KEY=",
		"deploy: {serve_args: [--hf-token, sesame]}":                     "serve_args[0]",
		"deploy: {serve_args: [--reward-url, 'https://u:sesame@h']}":     "--from-literal=PENSTOCK_REWARD_URL=",
		"deploy: {image: i}\nreward_url: https://u:sesame@h":             "reward_url has a secret",
		"deploy: {image: i}\nreward_url: https://h/p?a=b&api_key=sesame": "reward_url has a secret",
		"deploy: {env: {PENSTOCK_API_KEY: sesame}}":                      "--from-literal=PENSTOCK_API_KEY=",
		"deploy: {serve_args: [--api-keys, sesame]}":                     "absolute path",
		"deploy: {serve_args: ['--api-keys sesame']}":                    "absolute path",
		"deploy: {env: {PENSTOCK_API_KEYS: '- key: sesame'}}":            "absolute path",
		"deploy: {env: {HF_TOKEN: sesame}}":                              "--from-literal=HF_TOKEN=",
		"deploy: {env: [{name: AWS_SECRET_ACCESS_KEY, value: sesame}]}":  "deploy.env[0]",
		"deploy: {env: {HTTPS_PROXY: 'http://u:sesame@h'}}":              "--from-literal=HTTPS_PROXY=",
		"deploy: {prometheus_url: 'http://sesame@h'}":                    "deploy.prometheus_url",
		"deploy: {storage: 's3://id:sesame@b/p'}":                        "deploy.storage",
		"deploy: {annotations: {hook: 'https://h/?token=sesame'}}":       "deploy.annotations.hook",
		"deploy: {image: i}\nmodel: s3://id:sesame@b/p":                  "model has a password",
	} {
		if err := check(t, text); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(strings.ToLower(err.Error()), "secret") || strings.Contains(err.Error(), "sesame") {
			t.Errorf("%q gave %v, want %q", text, err, want)
		}
	}
}

func TestFaultsAreRefusedByKey(t *testing.T) {
	for text, want := range map[string]string{
		"gates: {judge: 'http://j', conversations: c}":                  "needs gates.min_pass_rate",
		"gates: {min_pass_rate: 7}":                                     "from 0 to 1",
		"gates: {judge: j, conversations: c, min_pass_rate: 0}":         "gates.judge is not a URL",
		"deploy: {gpus: 1}\nreward_url: grpc://r:8081":                  "reward_url is not a URL that starts with http://",
		"deploy: {serve_args: [--reward-url, scorer]}":                  "--reward-url in deploy.serve_args is not a URL",
		"gates: {judge: 'ftp://j', conversations: c, min_pass_rate: 0}": "gates.judge is not a URL",
		"deploy: {storage: nonsense}":                                   "deploy.storage",
		"deploy: {service_account: Models}":                             "deploy.service_account",
		"deploy: {tolerations: [{key: ' gpu '}]}":                       "deploy.tolerations[0].key",
		"deploy: {namespace: Models}":                                   "deploy.namespace",
		"deploy: {min_replicas: 3, max_replicas: 2}":                    "max_replicas",
		"deploy: {prometheus_url: 'prometheus:9090'}":                   "deploy.prometheus_url is not a URL",
		"deploy: {serve_args: [--http_port=1]}":                         "may not set --http-port",
		"deploy: {serve_args: [--submission=a]}":                        "may not set --submission",
		"deploy: {serve_args: [--no-auth]}":                             "no_auth: true",
		"deploy: {serve_args: [--pprof-port, 8080]}":                    "--pprof-port 8080",
		"deploy: {serve_args: [--threads]}":                             "deploy.serve_args: --threads",
		"deploy: {serve_args: [--help]}":                                "deploy.serve_args",
		"deploy: {serve_args: [--reward-quantize=int8]}":                "no reward_model",
		"deploy: {env: {PENSTOCK_NO_AUTH: true}}":                       "no_auth: true",
		"deploy: {env: {PENSTOCK_MODEL_DIR: /a}}":                       "may not set PENSTOCK_MODEL_DIR",
		"deploy: {env: {STORAGE_URI: 's3://a'}}":                        "deploy.storage",
		"deploy: {env: {PENSTOCK_API_KEY: ''}}":                         "secretKeyRef",
		"deploy: {env: [{value: a}]}":                                   "deploy.env[0] must have a name",
		"deploy: {env: [{name: A}, {name: A}]}":                         "sets A again",
		"deploy: {labels: {a: b c}}":                                    `deploy.labels has "a"`,
		"deploy: {labels: {penstock/role: live}}":                       "penstockctl sets it",
		"deploy: {annotations: {a b: c}}":                               `deploy.annotations has "a b"`,
		"deploy: {affinity: {nodeAfinity: {}}}":                         `did you mean "nodeAffinity"?`,
		"deploy: {image_pull_secrets: ['']}":                            "image_pull_secrets[0]",

		"deploy: {env: [{name: PENSTOCK_APIKEY, valueFrom: {secretKeyRef: {name: a, key: b}}}]}":                 "did you mean PENSTOCK_API_KEY?",
		"deploy: {no_auth: true, serve_args: [--api-keys=/keys.yaml]}":                                           "no_auth",
		"deploy: {no_auth: true, env: [{name: PENSTOCK_API_KEY, valueFrom: {secretKeyRef: {name: a, key: b}}}]}": "no_auth",
	} {
		if err := check(t, text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v, want %q", text, err, want)
		}
	}
}

func TestWhatIsHarmlessPasses(t *testing.T) {
	for _, text := range []string{
		"reward_url: https://u:pw@h", // which stays on the machine that serves it
		"deploy: {gpus: 1}\ngates: {judge: 'https://u:pw@j', conversations: c, min_pass_rate: 1}", // and this on the one that ships
		"deploy: {gpus: 1}\nmodel: org/name@v1\nreward_url: http://h/v1/models/a@b:predict",
		"deploy: {storage: 's3://b/a@b', image: 'r/p@sha256:00', serve_args: [--max-batch-tokens, 8, --cors-origin, 'https://a.example']}",
		"deploy: {serve_args: [--api-keys, /vault/secrets/keys]}",
		"deploy: {env: {PENSTOCK_API_KEYS: /vault/secrets/keys}}",
		"deploy: {env: {TOKENIZERS_PARALLELISM: no, AWS_ACCESS_KEY_ID: a, PENSTOCK_CPU_ISA: avx2}}",
		"gates: {judge: 'http://j', conversations: c, min_pass_rate: 0, judge_label: safe}",
	} {
		if err := check(t, text); err != nil {
			t.Errorf("%q gave %v", text, err)
		}
	}
}
