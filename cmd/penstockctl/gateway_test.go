package main

import (
	"cmp"
	"context"
	"encoding/json/v2"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

var (
	routes   = schema.GroupVersionResource{Group: "gateway.networking.k8s.io", Version: "v1", Resource: "httproutes"}
	gateways = routes.GroupVersion().WithResource("gateways")
)

// silent is the fault of a gateway whose controller doesn't answer. The others name the condition that it makes false.
const silent = "silent"

// standInGateway plays the controller and the proxy of the Gateway models/public. It fails the test if a route that
// it has accepted ever names a service that has no ready pod.
type standInGateway struct {
	client dynamic.ResourceInterface
	url    string

	mu        sync.Mutex
	fault     string // of any change to a route
	accepted  map[string]routeSpec
	answered  map[types.UID]int64 // generations
	endpoints map[string]*url.URL
	requests  int
}

type routeSpec struct {
	ParentRefs []struct{ Name, Namespace string }
	Hostnames  []string
	Rules      []struct {
		Matches []struct{ Path struct{ Value string } }
		Filters []struct {
			URLRewrite struct {
				Path struct{ ReplacePrefixMatch string }
			}
		}
		BackendRefs []struct {
			Name   string
			Weight int
		}
	}
}

// installGateway installs the Gateway API's own definitions and the Gateway, unless that has been done.
func (c *cluster) installGateway(t *testing.T) {
	if c.gateway.Load() != nil {
		return
	}
	for _, resource := range []schema.GroupVersionResource{gateways, routes} {
		file, err := os.Open(filepath.Join(os.Getenv("PENSTOCK_TEST_GATEWAY_CRDS"), resource.Group+"_"+resource.Resource+".yaml"))
		if err != nil {
			t.Fatalf("%v; make integration-ship fetches the Gateway API's CRDs", err)
		}
		installDefinition(t, c.client, resource, file)
		testutil.NoError(t, file.Close())
	}
	c.add(t, gateways, `{apiVersion: gateway.networking.k8s.io/v1, kind: Gateway, metadata: {name: public},
  spec: {gatewayClassName: test, listeners: [{name: web, port: 80, protocol: HTTP}]}}`)
	g := &standInGateway{client: c.client.Resource(routes).Namespace(namespace), answered: map[types.UID]int64{}}
	proxy := httptest.NewServer(&httputil.ReverseProxy{Rewrite: g.forward})
	c.t.Cleanup(proxy.Close)
	g.url = proxy.URL
	c.gateway.Store(g)
}

// endpoints gives the addresses of the Services that have a ready pod.
func (s *standIn) endpoints(services []object) map[string]*url.URL {
	ready := map[string]*url.URL{}
	for _, o := range services {
		if service := s.running[o.GetUID()]; service.serving != nil {
			ready[o.GetName()+"-predictor"] = service.backend.Load()
		}
	}
	return ready
}

func specOf(route *object) (spec routeSpec, err error) {
	data, err := json.Marshal(route.Object["spec"])
	if err == nil {
		err = json.Unmarshal(data, &spec, json.MatchCaseInsensitiveNames(true))
	}
	return spec, err
}

func (g *standInGateway) reconcile(ctx context.Context, endpoints map[string]*url.URL) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	list, err := g.client.List(ctx, metav1.ListOptions{LabelSelector: "penstock/service"})
	if err != nil {
		return err
	}
	accepted := map[string]routeSpec{}
	for _, route := range list.Items {
		spec, err := specOf(&route)
		if err != nil {
			return err
		}
		fault, old := g.fault, g.accepted[route.GetName()]
		if reflect.DeepEqual(spec, old) {
			fault = ""
		} else if spec.ParentRefs[0].Namespace != namespace {
			fault = silent
		}
		if accepted[route.GetName()] = spec; fault != "" {
			accepted[route.GetName()] = old
		}
		if err := g.answer(ctx, &route, fault); err != nil {
			return err
		}
	}
	g.accepted, g.endpoints = accepted, endpoints
	return g.checkBackends()
}

func (g *standInGateway) checkBackends() error {
	for name, spec := range g.accepted {
		for _, rule := range spec.Rules {
			for _, backend := range rule.BackendRefs {
				if g.endpoints[backend.Name] == nil {
					return fmt.Errorf("the route %s names %s, which has no ready pod", name, backend.Name)
				}
			}
		}
	}
	return nil
}

func (g *standInGateway) answer(ctx context.Context, route *object, fault string) error {
	if fault == silent || g.answered[route.GetUID()] == route.GetGeneration() {
		return nil
	}
	g.answered[route.GetUID()] = route.GetGeneration()
	var conditions []fields
	for kind, refusal := range map[string]string{"Accepted": "NotAllowedByListeners", "ResolvedRefs": "BackendNotFound"} {
		condition := fields{"type": kind, "status": "True", "reason": kind, "message": "", "observedGeneration": route.GetGeneration(), "lastTransitionTime": "2026-01-01T00:00:00Z"}
		if kind == fault {
			condition["status"], condition["reason"] = "False", refusal
		}
		conditions = append(conditions, condition)
	}
	patch, err := json.Marshal(fields{"status": fields{"parents": []fields{{"parentRef": fields{"name": "public"}, "controllerName": "example.com/test", "conditions": conditions}}}})
	if err == nil {
		_, err = g.client.Patch(ctx, route.GetName(), types.MergePatchType, patch, metav1.PatchOptions{FieldValidation: metav1.FieldValidationStrict}, "status")
	}
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// forward divides each ten requests exactly by the weights. One that no route takes gets 502.
func (g *standInGateway) forward(r *httputil.ProxyRequest) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.requests++
	for _, spec := range g.accepted {
		for _, rule := range spec.Rules {
			rest, matches := strings.CutPrefix(r.In.URL.Path, strings.TrimSuffix(rule.Matches[0].Path.Value, "/")+"/")
			if !matches || len(spec.Hostnames) > 0 && !slices.Contains(spec.Hostnames, r.In.Host) {
				continue
			}
			for _, filter := range rule.Filters {
				r.Out.URL.Path = filter.URLRewrite.Path.ReplacePrefixMatch + rest
			}
			slot := g.requests % 10 * 10
			for _, backend := range rule.BackendRefs {
				if slot -= backend.Weight; slot < 0 {
					r.SetURL(cmp.Or(g.endpoints[backend.Name], &url.URL{}))
					return
				}
			}
		}
	}
}

// fail gives the gateway a fault until the test ends.
func (g *standInGateway) fail(t *testing.T, fault string) {
	set := func(fault string) {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.fault = fault
	}
	set(fault)
	t.Cleanup(func() { set("") })
}

// split gives the weights in the story's route, such as "bird=80 bird-canary=20", or "" if it has none.
func (s *canaryStory) split(t *testing.T) string {
	t.Helper()
	route, err := s.client.Resource(routes).Namespace(namespace).Get(t.Context(), "bird-route", metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return ""
	}
	testutil.NoError(t, err)
	spec, err := specOf(route)
	testutil.NoError(t, err)
	var weights []string
	for _, backend := range spec.Rules[0].BackendRefs {
		weights = append(weights, fmt.Sprint(strings.TrimSuffix(backend.Name, "-predictor"), "=", backend.Weight))
	}
	return strings.Join(weights, " ")
}

// post sends a request to the gateway under a host name.
func (g *standInGateway) post(t *testing.T, host, path, body string) (int, string) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, g.url+path, strings.NewReader(body))
	testutil.NoError(t, err)
	request.Host = host
	return send(t, request, apiKey)
}
