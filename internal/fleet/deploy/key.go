package deploy

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/penstock-llm/penstock/internal/cli"
	"github.com/penstock-llm/penstock/internal/fleet/preflight"
	"github.com/penstock-llm/penstock/internal/submission"
)

// keyName names the Secret that ship creates. All versions share it, so callers keep their key.
func (s Service) keyName() string { return s.Name + "-api-key" }

func (s Service) howToMakeKey() string {
	return fmt.Sprintf(`kubectl -n %s create secret generic %s --from-literal=%s="$(openssl rand -hex 16)"`, s.Namespace, s.keyName(), preflight.KeyVariable)
}

// mayGiveKey reports whether serve_args, env or env_from could give the pods a key. Only the cluster can say whether they do.
func mayGiveKey(d submission.Deploy) bool {
	return preflight.HasKeyFile(d) ||
		slices.ContainsFunc(d.Env, func(v submission.EnvVar) bool { return v.Name == preflight.KeyVariable }) ||
		slices.ContainsFunc(d.EnvFrom, func(source submission.EnvSource) bool { return source.SecretRef != nil })
}

// container holds the fields of a pod's container that decide its API key.
type container struct {
	Image   string
	Args    []string
	Env     []submission.EnvVar
	EnvFrom []submission.EnvSource
}

func containerOf(service *object) (container, error) {
	type predictor struct{ Containers []container }
	spec, err := decodeField[struct{ Predictor predictor }](service, "spec")
	return append(spec.Predictor.Containers, container{})[0], err
}

func (c container) hasFlag(flag string) bool {
	return slices.ContainsFunc(c.Args, func(arg string) bool { return arg == flag || strings.HasPrefix(arg, flag+"=") })
}

func (c container) namesKeyFile() bool {
	return c.hasFlag("--api-keys") || slices.ContainsFunc(c.Env, func(v submission.EnvVar) bool { return v.Name == preflight.KeyFileVariable })
}

func (c container) readsSecret(name string) bool {
	return slices.ContainsFunc(c.EnvFrom, func(s submission.EnvSource) bool { return s.SecretRef != nil && s.SecretRef.Name == name }) ||
		slices.ContainsFunc(c.Env, func(v submission.EnvVar) bool {
			return v.ValueFrom != nil && v.ValueFrom.SecretKeyRef != nil && v.ValueFrom.SecretKeyRef.Name == name
		})
}

// apiKey is where a pod gets its key. Its zero value is nowhere.
type apiKey struct {
	source, entry string // such as secrets/keys, and the name in its data
	value         string
	unreadable    bool // the user may not see whether the source has it
	// inFile is true if the pod reads a file of keys, which can't be seen from here. It is not set beside a value.
	inFile bool
	// misspelt tells of an entry that looks meant for the key, if there is none of the right name.
	misspelt error
}

// keyError means that the pods were meant to have a key, but would not get it.
type keyError struct{ error }

// findKey finds the pod's key in the kubelet's order of precedence: env, and then env_from from its last source to its
// first.
func (c *Cluster) findKey(ctx context.Context, pod container) (found apiKey, _ error) {
	type lookup struct {
		submission.EnvSource
		entry string
	}
	var lookups []lookup
	for _, source := range pod.EnvFrom {
		lookups = append(lookups, lookup{EnvSource: source})
	}
	for _, v := range pod.Env {
		if from := v.ValueFrom; v.Name == preflight.KeyVariable && from != nil {
			if ref := from.SecretKeyRef; ref != nil {
				lookups = append(lookups, lookup{submission.EnvSource{SecretRef: &submission.Reference{Name: ref.Name}}, ref.Key})
			} else if ref := from.ConfigMapKeyRef; ref != nil {
				lookups = append(lookups, lookup{submission.EnvSource{ConfigMapRef: &submission.Reference{Name: ref.Name}}, ref.Key})
			}
		}
	}
	var misspelt error
	inFile := pod.namesKeyFile()
	for _, l := range slices.Backward(lookups) {
		resource, named := resourceOf(l.EnvSource), cmp.Or(l.SecretRef, l.ConfigMapRef)
		key := apiKey{source: resource.Resource + "/" + named.Name, entry: cmp.Or(l.entry, strings.TrimPrefix(preflight.KeyVariable, l.Prefix))}
		o, err := c.get(ctx, resource, named.Name)
		switch {
		case apierrors.IsForbidden(err):
			if key.unreadable = true; found.source == "" {
				found = key
			}
			continue
		case err != nil:
			return apiKey{}, err
		case o == nil && (named.Optional == nil || !*named.Optional):
			return apiKey{}, keyError{fmt.Errorf("the pods need %s, which the namespace %s lacks; create it", key.source, c.Namespace)}
		case o == nil:
			continue
		}
		data := dataOf(o)
		value, has := data[key.entry]
		if has && strings.HasPrefix(preflight.KeyVariable, l.Prefix) {
			if err := (*cli.APIKey)(&key.value).UnmarshalText([]byte(value)); err != nil {
				return apiKey{}, keyError{fmt.Errorf("%s in %s %w", key.entry, key.source, err)}
			}
			return key, nil
		}
		if l.entry != "" {
			return apiKey{}, keyError{fmt.Errorf("deploy.env takes the API key from %s in %s, which has only %q", key.entry, key.source, slices.Sorted(maps.Keys(data)))}
		}
		for name, value := range data {
			if l.Prefix+name == preflight.KeyFileVariable {
				if err := preflight.CheckKeyFile(value); err != nil {
					return apiKey{}, keyError{fmt.Errorf("%s in %s %w", name, key.source, err)}
				}
				inFile = true
			} else if preflight.IsMisspeltKey(l.Prefix + name) {
				misspelt = fmt.Errorf("%s gives the pods %s, which penstock doesn't read; the API key must be named %s", key.source, l.Prefix+name, preflight.KeyVariable)
			}
		}
	}
	found.misspelt, found.inFile = misspelt, inFile
	return found, nil
}

func resourceOf(source submission.EnvSource) schema.GroupVersionResource {
	if source.SecretRef != nil {
		return secrets
	}
	return configMaps
}

// dataOf has the entries of a ConfigMap or a Secret.
func dataOf(o *object) map[string]string {
	data, _, _ := unstructured.NestedStringMap(o.Object, "data")
	if o.GetKind() == "Secret" {
		for name, value := range data {
			decoded, _ := base64.StdEncoding.DecodeString(value) // the API server has checked it
			data[name] = string(decoded)
		}
	}
	return data
}

// resolveKey finds the key that the draft's pods will have, or prepares one for a new service.
func (r *run) resolveKey(ctx context.Context, draft *object) error {
	pod, err := containerOf(draft)
	if err != nil {
		return err
	}
	if r.ownKey {
		pod.EnvFrom = pod.EnvFrom[1:] // which may not exist yet
	}
	key, err := r.findKey(ctx, pod)
	switch noAuth := r.submission.Deploy.NoAuth; {
	case err != nil:
		return err
	case noAuth && key.value != "":
		return fmt.Errorf("%s gives the service a key, but deploy.no_auth says that it has none: remove one", key.source)
	case noAuth && key.inFile:
		return fmt.Errorf("deploy.env_from sets %s, but deploy.no_auth says that the service has no keys: remove one", preflight.KeyFileVariable)
	case noAuth:
		return nil
	case key.source != "":
		r.ownKey = false
	case key.inFile && !r.usesOwnKey(ctx):
		if r.ownKey = false; r.APIKey == "" {
			return fmt.Errorf("the pods read their keys from a file, which can't be seen from here; give one of them in %s or --api-key, for the checks", preflight.KeyVariable)
		}
	case key.misspelt != nil:
		return key.misspelt
	default:
		r.ownKey = true
		if key, err = r.findOwnKey(ctx); err != nil {
			return err
		}
	}
	if r.APIKey = cmp.Or(r.APIKey, key.value); r.APIKey == "" {
		return fmt.Errorf("you may not read %s; give the service's key in %s or --api-key, or see the permissions in docs/deployment.md", key.source, preflight.KeyVariable)
	}
	return nil
}

// usesOwnKey is true if the live service's callers may have the key in the Secret that ship creates.
func (r *run) usesOwnKey(ctx context.Context) bool {
	if r.before == nil {
		return false
	}
	pod, _ := containerOf(r.before) // one that can't be read has no key
	key, err := r.findKey(ctx, pod)
	_, gone := errors.AsType[keyError](err)
	return key.source == secrets.Resource+"/"+r.keyName() || err != nil && !gone // in doubt, nobody is locked out
}

// findOwnKey reads the key in the Secret that ship creates, or prepares that Secret. It never makes a key for a live
// service, whose callers would be locked out.
func (r *run) findOwnKey(ctx context.Context) (apiKey, error) {
	secret, err := r.get(ctx, secrets, r.keyName())
	switch {
	case err != nil && !apierrors.IsForbidden(err):
		return apiKey{}, err
	case secret != nil || err != nil:
		key, err := r.findKey(ctx, container{EnvFrom: []submission.EnvSource{{SecretRef: &submission.Reference{Name: r.keyName()}}}})
		if err == nil && key.source == "" {
			err = fmt.Errorf("secrets/%s has no %s: add the service's API key to it under that name", r.keyName(), preflight.KeyVariable)
		}
		return key, err
	case r.before != nil:
		return apiKey{}, fmt.Errorf("%s is live, and the submission gives it no API key. Give its callers one, and store it with `%s`; "+
			"or add `no_auth: true` under deploy, to let in anyone who can reach it", r.Name, r.howToMakeKey())
	}
	key := apiKey{value: cmp.Or(r.APIKey, rand.Text())}
	r.newKey = r.newObject("v1", "Secret", r.keyName(), "", "")
	r.newKey.SetLabels(r.ourLabels())
	annotate(r.newKey, runAnnotation, r.id)
	r.newKey.Object["stringData"] = fields{preflight.KeyVariable: key.value}
	return key, r.create(ctx, secrets, r.newKey, metav1.DryRunAll)
}

// removeUnusedKey deletes the Secret that a failed run created, unless another run's service uses it.
func (r *run) removeUnusedKey(ctx context.Context) error {
	if r.newKey == nil {
		return nil
	}
	ctx = context.WithoutCancel(ctx)
	for _, name := range []string{r.Name, r.candidateName()} {
		if service, err := r.get(ctx, services, name); err != nil || service != nil && service.GetDeletionTimestamp() == nil {
			return err
		}
	}
	_, err := r.removeKey(ctx, r.createdHere)
	return err
}

// tearDownKey deletes the Secret that ship made, unless another service's pods could not start without it.
func (c *Cluster) tearDownKey(ctx context.Context, w io.Writer) (found bool, _ error) {
	users, err := c.othersUsingKey(context.WithoutCancel(ctx))
	if err != nil {
		return false, err
	}
	removed, err := c.removeKey(ctx, func(*object) bool { found = true; return len(users) == 0 })
	if removed {
		fmt.Fprintln(w, "deleted Secret", c.keyName())
	} else if found && len(users) > 0 {
		fmt.Fprintf(w, "kept Secret %s, which %s uses\n", c.keyName(), users[0])
	}
	return found, err
}

func (c *Cluster) othersUsingKey(ctx context.Context) (names []string, _ error) {
	list, err := c.api(services).List(ctx, metav1.ListOptions{})
	if apierrors.IsNotFound(err) { // KServe is not installed
		return nil, nil
	} else if err != nil {
		return nil, explain(err)
	}
	for _, o := range list.Items {
		pod, _ := containerOf(&o) // one that can't be read names no Secret
		if !c.owns(&o) && o.GetDeletionTimestamp() == nil && pod.readsSecret(c.keyName()) {
			names = append(names, o.GetName())
		}
	}
	return names, nil
}

// removeKey asks for the Secret by name, so that the user needs no right to list all of them.
func (c *Cluster) removeKey(ctx context.Context, chosen func(*object) bool) (removed bool, err error) {
	ctx = context.WithoutCancel(ctx)
	secret, err := c.get(ctx, secrets, c.keyName())
	if apierrors.IsForbidden(err) { // such a user can't have made one
		return false, nil
	}
	if secret == nil || !c.owns(secret) || !chosen(secret) {
		return false, err
	}
	err = c.api(secrets).Delete(ctx, secret.GetName(), *metav1.NewPreconditionDeleteOptions(string(secret.GetUID())))
	return err == nil, explain(err)
}

// describeKey says how to read a service's key, and never what it is.
func (c *Cluster) describeKey(ctx context.Context, service *object) string {
	pod, podErr := containerOf(service)
	key, err := c.findKey(ctx, pod)
	switch err := cmp.Or(podErr, err); {
	case pod.hasFlag("--api-key"):
		return "in the pods' arguments, in the open: move it to a Secret"
	case err != nil:
		return "unknown: " + err.Error()
	case key.source == "" && key.inFile:
		return "one of those in the pods' --api-keys file"
	case key.source == "" || key.unreadable && pod.hasFlag("--no-auth"):
		return "none: anyone who can reach the service may use it"
	}
	read := fmt.Sprintf("kubectl -n %s get %s -o jsonpath='{.data.%s}'", c.Namespace, key.source, strings.ReplaceAll(key.entry, ".", `\.`))
	if strings.HasPrefix(key.source, secrets.Resource) {
		read += " | base64 -d"
	}
	return read
}
