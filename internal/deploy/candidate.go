package deploy

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json/v2"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/penstock-llm/penstock/internal/client"
)

// routeTimeout is for a gateway, or a port-forward, to catch up with a pod that is ready.
const routeTimeout = 2 * time.Minute

// target is a candidate that answers.
type target struct {
	url     string // of its predict route
	shown   string // without any password
	Context int    `json:"max_model_len"`
}

// reach waits until the server at a URL knows the candidate's own name.
func (r *run) reach(ctx context.Context, base string) (t target, err error) {
	const remedy = "give --candidate-url, an address at which this machine reaches the Service "
	model := strings.TrimRight(base, "/") + "/v1/models/" + r.candidateName()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, model, nil)
	if err != nil || request.URL.Host == "" {
		return t, fmt.Errorf("the candidate's URL is %q; %s%s-predictor", base, remedy, r.candidateName())
	}
	if r.APIKey != "" {
		request.Header.Set("Authorization", "Bearer "+r.APIKey)
	}
	t.url, t.shown = model+":predict", request.URL.Redacted()+":predict"
	err = poll(ctx, min(cmp.Or(r.Timeout, routeTimeout), routeTimeout), func() (string, error) {
		response, err := r.http.Do(request)
		if err == nil {
			defer response.Body.Close()
			switch {
			case response.StatusCode == http.StatusUnauthorized:
				return "", errors.New("the candidate wants an API key, or another one; give it in PENSTOCK_API_KEY or --api-key")
			case response.StatusCode == http.StatusOK && json.UnmarshalRead(response.Body, &t) == nil && t.Context > 0:
				return "", nil
			}
			err = fmt.Errorf("%s answered %s", request.URL.Redacted(), response.Status)
		}
		return fmt.Sprintf("the candidate is ready, but %v; %s%s-predictor", err, remedy, r.candidateName()), nil
	})
	return t, err
}

func newHTTPClient(caFile string) (*http.Client, error) {
	security, err := client.TLSConfig(caFile)
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: security, DisableKeepAlives: true}
	return &http.Client{Transport: transport, Timeout: 10 * time.Second}, err
}

// findAPIKey gives the key that the pods will have, if there is one and the user may read it.
func (r *run) findAPIKey(ctx context.Context) (string, error) {
	if key, given := flagValue(r.submission.Deploy.ServeArgs, "--api-key"); given {
		return strings.TrimSpace(key), nil
	}
	for _, source := range slices.Backward(r.submission.Deploy.EnvFrom) { // the last one wins
		key, applies := strings.CutPrefix("PENSTOCK_API_KEY", source.Prefix)
		if !applies {
			continue
		}
		resource, named := configMaps, cmp.Or(source.SecretRef, source.ConfigMapRef)
		if source.SecretRef != nil {
			resource = secrets
		}
		o, err := r.get(ctx, resource, named.Name)
		switch {
		case apierrors.IsForbidden(err):
			fmt.Fprintf(r.Progress, "You may not read %s/%s. If it holds an API key, give that in PENSTOCK_API_KEY.\n", resource.Resource, named.Name)
			continue
		case err != nil:
			return "", err
		case o == nil && (named.Optional == nil || !*named.Optional):
			return "", fmt.Errorf("deploy.env_from names %s/%s, which the namespace %s lacks; create it", resource.Resource, named.Name, r.Namespace)
		case o == nil:
			continue
		}
		if value, found, _ := unstructured.NestedString(o.Object, "data", key); found {
			if resource != secrets {
				return strings.TrimSpace(value), nil
			}
			decoded, err := base64.StdEncoding.DecodeString(value)
			return strings.TrimSpace(string(decoded)), err
		}
	}
	return "", nil
}
