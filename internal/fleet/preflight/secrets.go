package preflight

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/penstock-llm/penstock/internal/submission"
)

// KeyVariable gives a pod its API key.
const KeyVariable = "PENSTOCK_API_KEY"

var (
	secretInURL = regexp.MustCompile(`(?i)://[^/\s]*@|://\S*[?&][\w-]*(key|token|secret|password|sig|signature)=`)
	// secretName matches the variables and flags that hold secrets. --tls-key is not one: it names a file.
	// So does --api-keys, which [checkKeyFiles] checks.
	secretName = regexp.MustCompile(`(?i)(^|[_-])((api|access|secret|private)[_-]?keys?|token|secret|password|passwd)$`)
	// secretHeader matches a list of headers for an OpenTelemetry collector, as NAME=VALUE, that has a credential.
	secretHeader = regexp.MustCompile(`(?i)^OTEL_\w+_HEADERS=(.*,)?[^=]*(authorization|key|token|secret|password|honeycomb-team)\s*=`)
)

// checkSecrets refuses a secret that would be stored in a ConfigMap or a pod's spec, where anyone who may read those
// would see it. Its errors quote no value.
func checkSecrets(s *submission.Submission) error {
	d := s.Deploy
	others := map[string]string{"model": s.Model, "deploy.image": d.Image, "deploy.storage": d.Storage, "deploy.prometheus_url": d.PrometheusURL}
	for _, r := range s.Scorers() {
		switch others[r.Key("model")] = r.Model; {
		case secretInURL.MatchString(r.URL) && r.Listed():
			return exposedSecret(r.Key("url"), r.KeyVariable())
		case secretInURL.MatchString(r.URL):
			return exposedSecret(r.Key("url"), "PENSTOCK_REWARD_URL")
		}
	}
	for i, arg := range d.ServeArgs {
		flag, _, _ := strings.Cut(strings.ReplaceAll(string(arg), " ", "="), "=")
		switch key := fmt.Sprintf("deploy.serve_args[%d]", i); {
		case strings.HasPrefix(flag, "-") && secretName.MatchString(flag) && flag != "--api-keys":
			return exposedSecret(key, variableOf(flag))
		case secretInURL.MatchString(string(arg)):
			return exposedSecret(key, "PENSTOCK_REWARD_URL")
		}
	}
	for i, v := range d.Env {
		inValue := secretInURL.MatchString(string(v.Value)) || isPlain(v) && secretHeader.MatchString(v.Name+"="+string(v.Value))
		if v.Value != "" && v.Name != KeyFileVariable && (secretName.MatchString(v.Name) || inValue) {
			return exposedSecret(fmt.Sprintf("deploy.env[%d]", i), v.Name)
		}
	}
	for name, value := range d.Annotations {
		others["deploy.annotations."+name] = string(value)
	}
	for _, key := range slices.Sorted(maps.Keys(others)) {
		if secretInURL.MatchString(others[key]) {
			section, _, _ := strings.Cut(strings.TrimPrefix(key, "deploy."), ".")
			return fmt.Errorf("%s has a password or token in its URL, which the cluster would store in the open: remove it, and put it in a Secret %s",
				key, cmp.Or(secretUsers[section], "of deploy.service_account for the pods, and in HF_TOKEN or AWS_* for penstockctl"))
		}
	}
	return nil
}

var secretUsers = map[string]string{
	"image":          "that deploy.image_pull_secrets names",
	"prometheus_url": "of a proxy in front of Prometheus",
	"annotations":    "that the annotation's reader is given",
}

func exposedSecret(key, variable string) error {
	return fmt.Errorf("%s has a secret, which the cluster would store in the open: remove it, run "+
		"`kubectl create secret generic NAME --from-literal=%s=...` in the service's namespace, and add `env_from: [{secretRef: {name: NAME}}]` to deploy", key, variable)
}

func variableOf(flag string) string {
	return "PENSTOCK_" + strings.ToUpper(strings.ReplaceAll(strings.TrimLeft(flag, "-"), "-", "_"))
}
