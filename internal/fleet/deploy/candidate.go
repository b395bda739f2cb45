package deploy

import (
	"cmp"
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/penstock-llm/penstock/internal/fleet/client"
	"github.com/penstock-llm/penstock/internal/fleet/preflight"
	"github.com/penstock-llm/penstock/internal/model"
)

// routeTimeout is how long a gateway or a port-forward may take to route to a pod that is ready.
const routeTimeout = 2 * time.Minute

// target is a candidate that answers.
type target struct {
	url     string   // of its predict route
	shown   string   // without any password
	Context int      `json:"max_model_len"`
	Labels  []string `json:"labels"` // of a classifier
}

// awaitRoute waits until the server at a URL answers to the candidate's name, which the live service doesn't.
func (r *run) awaitRoute(ctx context.Context, base string) (t target, err error) {
	const remedy = "give --candidate-url, an address at which this machine reaches the Service "
	address := strings.TrimRight(base, "/") + "/v1/models/" + r.candidateName()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil || request.URL.Host == "" {
		return t, fmt.Errorf("the candidate's URL is %q; %s%s-predictor", base, remedy, r.candidateName())
	}
	if r.APIKey != "" {
		request.Header.Set("Authorization", "Bearer "+r.APIKey)
	}
	t.url, t.shown = address+":predict", request.URL.Redacted()+":predict"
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

// checkKeyRequired makes sure that the candidate turns away a caller who has no key.
func (r *run) checkKeyRequired(ctx context.Context, t target) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, t.url, strings.NewReader(`{"instances": []}`))
	if err != nil {
		return err
	}
	response, err := r.http.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusUnauthorized {
		return fmt.Errorf("the candidate answered %s, not 401, to a call without the API key; check that its pod gets %s, "+
			"or set deploy.no_auth to serve without one", response.Status, preflight.KeyVariable)
	}
	return nil
}

func (r *run) tryCandidate(ctx context.Context) error {
	r.begin("start candidate")
	trial, err := r.release(candidate, r.models)
	if err != nil {
		return err
	}
	if err := r.removeAnyCandidate(ctx); err != nil {
		return err
	}
	if err := r.awaitRemoval(ctx, r.candidateName(), r.Timeout); err != nil {
		return err
	}
	if r.newKey != nil {
		if err := r.create(ctx, secrets, r.newKey); apierrors.IsAlreadyExists(err) {
			return errConcurrentChange
		} else if err != nil {
			return err
		}
	}
	annotate(trial.settings, runAnnotation, r.id)
	annotate(trial.service, runAnnotation, r.id)
	if err := r.create(ctx, configMaps, trial.settings); err != nil {
		return err
	}
	if err := r.create(ctx, services, trial.service); err != nil {
		return err
	}
	state, err := r.await(ctx, trial.service, r.Timeout, r.printWait)
	if err != nil {
		return err
	}
	target, err := r.awaitRoute(ctx, cmp.Or(r.CandidateURL, state.url))
	if err != nil {
		return err
	}
	r.end(target.shown)
	classifier := len(target.Labels) > 0 || r.models[0].config != nil && r.models[0].config.Task == model.Classify
	return r.confirmCandidate(ctx, r.passGates(ctx, target, classifier))
}

// confirmCandidate checks that no other run has replaced the candidate during the gates. If they failed, it adds the
// pod's state to their error.
func (r *run) confirmCandidate(ctx context.Context, gateErr error) error {
	service, err := r.get(ctx, services, r.candidateName())
	switch {
	case err != nil:
		return cmp.Or(gateErr, err)
	case service == nil || !r.createdHere(service):
		return errConcurrentChange
	case gateErr == nil:
		return nil
	}
	if state, err := r.rolloutOf(ctx, service); err == nil && state.waitingFor != "" {
		return fmt.Errorf("%w; %s", gateErr, state.waitingFor)
	}
	return gateErr
}

func (r *run) createdHere(o *object) bool { return o.GetAnnotations()[runAnnotation] == r.id }

// removeAnyCandidate removes one that a killed run left, or that belongs to a concurrent run, which will notice and stop.
func (r *run) removeAnyCandidate(ctx context.Context) error {
	_, err := r.remove(ctx, func(o *object) bool { return o.GetLabels()[roleLabel] == candidate })
	return err
}

func (r *run) removeCandidate(ctx context.Context) error {
	_, err := r.remove(ctx, r.createdHere)
	return err
}
