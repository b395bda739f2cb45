package preflight

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/penstock-llm/penstock/internal/base/spelling"
	"github.com/penstock-llm/penstock/internal/submission"
)

const gpuResource = "nvidia.com/gpu"

// The label and the annotation that penstockctl sets, beside those under penstock/.
const (
	ManagerLabel   = "app.kubernetes.io/managed-by"
	ModeAnnotation = "serving.kserve.io/deploymentMode"
)

// checkPod covers the keys that are passed on as they are.
func checkPod(d submission.Deploy) error {
	isName := func(name string) bool { return len(validation.IsDNS1123Subdomain(name)) == 0 }
	if d.ServiceAccount != "" && !isName(d.ServiceAccount) {
		return fmt.Errorf("deploy.service_account is %q: give a name in lower-case letters, digits and inner hyphens", d.ServiceAccount)
	}
	for i, t := range d.Tolerations {
		if t.Key != "" && len(validation.IsQualifiedName(t.Key)) > 0 {
			return fmt.Errorf("deploy.tolerations[%d].key is %q: give a taint's key, such as nvidia.com/gpu", i, t.Key)
		}
	}
	for i, source := range d.EnvFrom {
		if named := cmp.Or(source.SecretRef, source.ConfigMapRef); named == nil || !isName(named.Name) || source.SecretRef != nil && source.ConfigMapRef != nil {
			return fmt.Errorf("deploy.env_from[%d] must have either `secretRef: {name: NAME}` or `configMapRef: {name: NAME}`, with a name in lower case", i)
		}
	}
	if i := slices.IndexFunc(d.ImagePullSecrets, func(s submission.PullSecret) bool { return !isName(s.Name) }); i >= 0 {
		return fmt.Errorf("deploy.image_pull_secrets[%d] must name a Secret, in lower case", i)
	}
	_, _, err := Resources(d)
	return cmp.Or(err, checkEnv(d), checkRecord(d), checkCollector(d),
		checkMetadata("labels", d.Labels), checkMetadata("annotations", d.Annotations), checkMetadata("node_selector", d.NodeSelector))
}

func checkEnv(d submission.Deploy) error {
	for i, v := range d.Env {
		from := cmp.Or(v.ValueFrom, &submission.EnvVarSource{})
		entry := cmp.Or(from.SecretKeyRef, from.ConfigMapKeyRef)
		switch key := fmt.Sprintf("deploy.env[%d]", i); {
		case v.Name == "" || strings.ContainsAny(v.Name, "= "):
			return fmt.Errorf("%s must have a name with no = or space, as in `{name: NAME, value: VALUE}`", key)
		case slices.ContainsFunc(d.Env[:i], func(earlier submission.EnvVar) bool { return earlier.Name == v.Name }):
			return fmt.Errorf("%s sets %s again: remove one", key, v.Name)
		case v.ValueFrom != nil && v.Value != "":
			return fmt.Errorf("%s has both value and valueFrom: keep one", key)
		case entry != nil && (entry.Name == "" || entry.Key == ""), v.Name == KeyVariable && entry == nil:
			return fmt.Errorf("%s must name where its value is, as in `valueFrom: {secretKeyRef: {name: NAME, key: KEY}}`", key)
		case v.Name == KeyVariable && d.NoAuth:
			return fmt.Errorf("%s gives the service a key, but deploy.no_auth says that it has none: remove one", key)
		case IsMisspeltKey(v.Name):
			return fmt.Errorf("%s sets %s, which penstock doesn't read: did you mean %s?", key, v.Name, KeyVariable)
		}
		if err := checkVariable(v.Name); err != nil {
			return err
		}
	}
	return nil
}

// IsMisspeltKey is true of a variable that was surely meant to hold the API key.
func IsMisspeltKey(name string) bool {
	bare := strings.NewReplacer("_", "", "-", "", ".", "").Replace(strings.ToUpper(name))
	return name != KeyVariable && name != KeyFileVariable && name != "PENSTOCK_TLS_KEY" &&
		(spelling.Nearest(name, []string{KeyVariable}) != "" || slices.Contains([]string{"APIKEY", "PENSTOCKKEY", "PENSTOCKTOKEN", "VLLMAPIKEY"}, bare))
}

func checkMetadata(section string, entries map[string]submission.Literal) error {
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		problems := validation.IsQualifiedName(name)
		if section == "annotations" {
			problems = validation.IsQualifiedName(strings.ToLower(name))
		} else {
			problems = append(problems, validation.IsValidLabelValue(string(entries[name]))...)
		}
		if section != "node_selector" && (strings.HasPrefix(name, "penstock/") || name == ManagerLabel || name == ModeAnnotation) {
			problems = []string{"penstockctl sets it, so remove it"}
		}
		if len(problems) > 0 {
			return fmt.Errorf("deploy.%s has %q: %s", section, name, problems[0])
		}
	}
	return nil
}

// countGPUs reads deploy.gpus and deploy.resources, which must agree.
func countGPUs(d submission.Deploy) (int, error) {
	gpus := d.GPUs
	for _, amounts := range []map[string]submission.Literal{d.Resources.Limits, d.Resources.Requests} {
		if amount, given := amounts[gpuResource]; given {
			n, err := strconv.Atoi(string(amount))
			if err != nil || n < 0 || gpus != nil && *gpus != n {
				return 0, errors.New("deploy.resources and deploy.gpus must agree on a whole number of " + gpuResource + ": keep only deploy.gpus")
			}
			gpus = &n
		}
	}
	return *cmp.Or(gpus, new(0)), nil
}

// Resources gives a request and a limit for every resource, and the number of GPUs. KServe would set a missing one to 1
// CPU or 2 GiB, whatever its counterpart is.
func Resources(d submission.Deploy) (_ submission.Resources, gpus int, err error) {
	r := d.Resources
	if gpus, err = countGPUs(d); err != nil {
		return r, 0, err
	}
	requests := map[string]submission.Literal{"cpu": "2", "memory": "4Gi"}
	if gpus > 0 {
		literal := func(n int, unit string) submission.Literal { return submission.Literal(strconv.Itoa(n) + unit) }
		requests = map[string]submission.Literal{"cpu": literal(4*gpus, ""), "memory": literal(16*gpus, "Gi"), gpuResource: literal(gpus, "")}
	}
	maps.Copy(requests, r.Limits)
	maps.Copy(requests, r.Requests)
	limits := maps.Clone(requests)
	maps.Copy(limits, r.Limits)
	for _, name := range slices.Sorted(maps.Keys(requests)) {
		request, requestErr := resource.ParseQuantity(string(requests[name]))
		limit, limitErr := resource.ParseQuantity(string(limits[name]))
		if requestErr != nil || limitErr != nil || request.Sign() < 0 || request.Cmp(limit) > 0 {
			return r, 0, fmt.Errorf("deploy.resources has a request of %q and a limit of %q for %s: "+
				"give quantities such as 4 or 16Gi, the request no more than the limit", requests[name], limits[name], name)
		}
	}
	return submission.Resources{Requests: requests, Limits: limits}, gpus, nil
}
