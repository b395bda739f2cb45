package deploy

import (
	"cmp"
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/penstock-llm/penstock/internal/feedback/votes"
	"github.com/penstock-llm/penstock/internal/fleet/client"
	"github.com/penstock-llm/penstock/internal/fleet/preflight"
)

const maxCardBytes = 1 << 20

// shipped is a service's InferenceServices, by role. Those that are being deleted are left out.
type shipped map[string]*object

// named is another service in the same namespace, of which there is no submission.
func (c *Cluster) named(name string) *Cluster {
	return &Cluster{Service{Name: name, Namespace: c.Namespace}, c.client}
}

// listShipped finds all that penstockctl has shipped to the namespace, by name.
func (c *Cluster) listShipped(ctx context.Context) (map[string]shipped, error) {
	list, err := c.api(services).List(ctx, metav1.ListOptions{LabelSelector: labels.Set{managerLabel: manager}.String()})
	if err != nil {
		return nil, fmt.Errorf("cannot list the InferenceServices in %s: %w", c.Namespace, explain(err))
	}
	all := map[string]shipped{}
	for _, o := range list.Items {
		name, role := o.GetLabels()[serviceLabel], o.GetLabels()[roleLabel]
		// A copy of a service keeps its labels, but has another name.
		if !c.named(name).owns(&o) || o.GetDeletionTimestamp() != nil || (role == live) != (o.GetName() == name) {
			continue
		}
		if all[name] == nil {
			all[name] = shipped{}
		}
		all[name][role] = &o
	}
	return all, nil
}

// survey asks a live service, and its canary, what they run. Only the pods know: a version also covers what no record
// of ours does, such as the weights on a volume.
func (r *retirement) survey(ctx context.Context, s shipped) contender {
	ask := func(service *object) *contender {
		c := &contender{name: service.GetName(), stamp: fmt.Sprint(service.GetUID(), service.GetGeneration(), versionOf(service))}
		if s[candidate] != nil {
			c.doubt = "it has a candidate, so a ship is under way, or was killed and should be run again"
		} else if arms, err := r.armsOf(ctx, service); err != nil {
			c.doubt = err.Error()
		} else {
			c.arms = arms
		}
		return c
	}
	c := ask(s[live])
	if s[canary] != nil {
		c.canary = ask(s[canary])
	}
	return *c
}

// armsOf lists the arms that have a share of an InferenceService's users.
func (r *retirement) armsOf(ctx context.Context, service *object) (arms []votes.Arm, _ error) {
	c := r.named(service.GetLabels()[serviceLabel])
	state, err := c.rolloutOf(ctx, service)
	if err != nil {
		return nil, err
	}
	if state.waitingFor != "" { // its pods may differ
		return nil, errors.New("it is not ready: " + state.waitingFor)
	}
	name, nameErr := c.servedName(ctx, service)
	pod, podErr := containerOf(service)
	key, keyErr := c.findKey(ctx, pod)
	if err := cmp.Or(nameErr, podErr, keyErr); err != nil {
		return nil, err
	}
	card, err := r.fetchCard(ctx, cmp.Or(r.URLs[service.GetName()], state.url), name, cmp.Or(key.value, r.APIKey))
	if errors.Is(err, errWrongKey) {
		return nil, err
	} else if err != nil {
		return nil, fmt.Errorf("%w; give --url %s=URL, an address at which this machine reaches the Service %[2]s-predictor", err, service.GetName())
	}
	if len(card.Variants) == 0 {
		return []votes.Arm{{Service: name, Variant: votes.DefaultVariant, Version: card.Version}}, nil
	}
	for _, v := range card.Variants {
		if v.Share > 0 {
			arms = append(arms, votes.Arm{Service: name, Variant: v.Name, Version: v.Version})
		}
	}
	return arms, nil
}

// servedName is the name that votes know a service by. It reads no other setting, since today's penstock may refuse an
// earlier release's.
func (c *Cluster) servedName(ctx context.Context, service *object) (string, error) {
	name := settingsName(c.Name, versionOf(service))
	configMap, err := c.getOwned(ctx, configMaps, name)
	if configMap == nil {
		return "", cmp.Or(err, fmt.Errorf("its ConfigMap %s is gone; ship it again", name))
	}
	var settings struct {
		Name string `json:"name"`
	}
	text, _, _ := unstructured.NestedString(configMap.Object, "data", settingsKey)
	if json.Unmarshal([]byte(text), &settings) != nil || settings.Name == "" {
		return "", fmt.Errorf("its ConfigMap %s is damaged; delete it, and ship again", name)
	}
	return settings.Name, nil
}

var errWrongKey = errors.New("it wants an API key, or another one; give it in " + preflight.KeyVariable + " or --api-key")

func (r *retirement) fetchCard(ctx context.Context, base, name, key string) (c client.Card, _ error) {
	address := strings.TrimRight(base, "/") + (&url.URL{Path: "/v1/models/" + name}).EscapedPath()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil || request.URL.Host == "" {
		return c, errors.New("it has no URL")
	}
	if key != "" {
		request.Header.Set("Authorization", "Bearer "+key)
	}
	response, err := r.http.Do(request)
	if err != nil {
		return c, err
	}
	defer response.Body.Close()
	switch {
	case response.StatusCode == http.StatusUnauthorized:
		return c, errWrongKey
	case response.StatusCode != http.StatusOK || json.UnmarshalRead(io.LimitReader(response.Body, maxCardBytes), &c) != nil || c.Version == "":
		return c, fmt.Errorf("%s answered %s, without the model's version", client.Public(address), response.Status)
	}
	return c, nil
}
