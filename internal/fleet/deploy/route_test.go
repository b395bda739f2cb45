package deploy

import (
	"fmt"
	"io"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

func serviceOf(t *testing.T, text string) Service {
	t.Helper()
	s, err := NewService(readSubmission(t, text), "models")
	testutil.NoError(t, err)
	return s
}

func TestRenderShowsTheRoute(t *testing.T) {
	const named = "name: chat\n" + shippable
	rendered := func(text string) string {
		var out strings.Builder
		testutil.NoError(t, serviceOf(t, text).Render(t.Context(), &out))
		return out.String()
	}
	const backend = "backendRefs:[map[name:chat-predictor port:80 weight:100]]"
	for gateway, want := range map[string]string{
		"{name: g}": "map[parentRefs:[map[name:g namespace:models]] rules:[map[" + backend +
			" filters:[map[type:URLRewrite urlRewrite:map[path:map[replacePrefixMatch:/ type:ReplacePrefixMatch]]]]" +
			" matches:[map[path:map[type:PathPrefix value:/models/chat]]] timeouts:map[request:0s]]]]",
		"{name: g, namespace: edge, listener: https, hostnames: ['*.example.com']}": "map[hostnames:[*.example.com] " +
			"parentRefs:[map[name:g namespace:edge sectionName:https]] rules:[map[" + backend +
			" matches:[map[path:map[type:PathPrefix value:/]]] timeouts:map[request:0s]]]]",
	} {
		// A gateway changes nothing else, so adding one rolls no pods.
		document, found := strings.CutPrefix(rendered(named+"  gateway: "+gateway), rendered(named)+"---\n")
		var route object
		testutil.NoError(t, yaml.Unmarshal([]byte(document), &route.Object))
		if got := fmt.Sprint(route.Object["spec"]); !found || route.GetKind() != "HTTPRoute" || got != want {
			t.Errorf("%s gave\n%s, want\n%s", gateway, got, want)
		}
	}
}

func TestABadGatewayIsRefusedByName(t *testing.T) {
	for gateway, want := range map[string]string{
		"public":                             "deploy.gateway must be keys and values",
		"{}":                                 "deploy.gateway has no name",
		"{name: edge/public}":                "deploy.gateway.name",
		"{name: g, namespace: Edge}":         "deploy.gateway.namespace",
		"{name: g, listener: HTTPS}":         "deploy.gateway.listener",
		"{name: g, hostname: a}":             `did you mean "hostnames"`,
		"{name: g, hostnames: [a, 'a:80']}":  "hostnames[1]",
		"{name: g, hostnames: ['http://a']}": "no scheme",
		"{name: g, hostnames: [127.0.0.1]}":  "not an IP address",
		"{name: g, hostnames: [" + strings.Repeat("a, ", 17) + "]}": "up to 16",
	} {
		if _, _, err := render(t, shippable+"  gateway: "+gateway); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v, want %q", gateway, err, want)
		}
	}
}

func TestPercent(t *testing.T) {
	for text, want := range map[string]Percent{"1": 1, "99": 99, "10%": 10, "010": 10, "0": 0, "100": 0, "-5": 0, "0.1": 0, "ten": 0, "%": 0} {
		var got Percent
		if err := got.UnmarshalText([]byte(text)); got != want || (err == nil) != (want > 0) {
			t.Errorf("%q gave %d and %v", text, got, err)
		}
	}
}

func TestACanaryWithNoGatewayContactsNothing(t *testing.T) {
	c := Cluster{Service: serviceOf(t, shippable)} // which has no client
	if err := c.Ship(t.Context(), Options{Out: io.Discard, Canary: 10}); err == nil || !strings.Contains(err.Error(), "needs deploy.gateway") {
		t.Errorf("got %v", err)
	}
}

func TestACanaryHasItsShareOfTheLeastPods(t *testing.T) {
	for _, c := range []struct{ least, percent, want int }{{0, 50, 1}, {1, 1, 1}, {8, 25, 2}, {8, 26, 3}, {8, 99, 8}} {
		s := serviceOf(t, fmt.Sprintf("name: %s\n%s  min_replicas: %d", strings.Repeat("a", 70), shippable, c.least))
		models, err := s.artifacts()
		testutil.NoError(t, err)
		r, err := s.canaryRelease(models, Percent(c.percent))
		testutil.NoError(t, err)
		testutil.Equal(t, r.service.Object["spec"].(fields)["predictor"].(fields)["minReplicas"], any(int64(c.want)))
		if faults := validation.IsDNS1035Label(r.service.GetName() + "-predictor-models"); len(faults) > 0 {
			t.Error(faults)
		}
	}
}

func TestOnlyTheGatewaysAnswerToThisRouteCounts(t *testing.T) {
	const resolved = "{type: ResolvedRefs, status: 'True', observedGeneration: 2}"
	for _, c := range []struct {
		parent, conditions, want string
		fatal                    bool
	}{
		{"name: g", "{type: Accepted, status: 'True', observedGeneration: 2}, " + resolved, "", false},
		{"name: g, namespace: edge", "{type: Accepted, status: 'True', observedGeneration: 2}, " + resolved, "has not answered", false},
		{"name: g", "{type: Accepted, status: 'True', observedGeneration: 1}, " + resolved, "has not answered", false},
		{"name: g", "{type: Accepted, status: 'False', observedGeneration: 1}, " + resolved, "has not answered", false},
		{"name: g", "{type: Accepted, status: 'True', observedGeneration: 2}", "has not answered", false},
		{"name: g", "{type: Accepted, status: 'False', reason: Pending, observedGeneration: 2}", "Pending", false},
		{"name: g", "{type: Accepted, status: 'False', reason: NoMatchingParent, message: no listener, observedGeneration: 2}", "NoMatchingParent: no listener", true},
	} {
		var route object
		testutil.NoError(t, yaml.Unmarshal(fmt.Appendf(nil, `{metadata: {namespace: models, generation: 2}, spec: {parentRefs: [{name: g, namespace: models}]},
  status: {parents: [{parentRef: {%s}, conditions: [%s]}]}}`, c.parent, c.conditions), &route.Object))
		if got, fatal := routeProblem(&route); !strings.Contains(got, c.want) || (got == "") != (c.want == "") || fatal != c.fatal {
			t.Errorf("%+v gave %q and %v", c, got, fatal)
		}
	}
}
