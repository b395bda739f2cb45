package deploy

import (
	"cmp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

var (
	routes   = schema.GroupVersionResource{Group: "gateway.networking.k8s.io", Version: "v1", Resource: "httproutes"}
	gateways = routes.GroupVersion().WithResource("gateways")
)

// KServe gives each InferenceService a Service of its name and this suffix, which has HTTP on this port.
const predictorSuffix, servicePort = "-predictor", 80

// routeName differs from the service's, which KServe takes for a route of its own.
func (s Service) routeName() string { return s.Name + "-route" }

// pathPrefix tells a service that has no host name from the others on its gateway.
func (s Service) pathPrefix() string { return "/" + s.Namespace + "/" + s.Name }

func (s Service) parent() parent {
	return parent{s.gateway.Name, cmp.Or(s.gateway.Namespace, s.Namespace)}
}

// route makes the HTTPRoute that sends a percentage to the canary, or gives nil if the submission has no gateway.
func (s Service) route(percent int) *object {
	g := s.gateway
	if g == nil {
		return nil
	}
	gateway := fields{"name": g.Name, "namespace": s.parent().Namespace}
	if g.Listener != "" {
		gateway["sectionName"] = g.Listener
	}
	// No limit: a gateway's own, such as Envoy's 15 seconds, would cut off a stream or a call in the queue.
	rule := fields{"backendRefs": s.backends(percent), "timeouts": fields{"request": "0s"}}
	spec, prefix := fields{"parentRefs": []any{gateway}, "rules": []any{rule}}, "/"
	if len(g.Hostnames) > 0 {
		spec["hostnames"] = g.Hostnames
	} else {
		prefix = s.pathPrefix()
		rule["filters"] = []fields{{"type": "URLRewrite", "urlRewrite": fields{"path": fields{"type": "ReplacePrefixMatch", "replacePrefixMatch": "/"}}}}
	}
	rule["matches"] = []fields{{"path": fields{"type": "PathPrefix", "value": prefix}}}
	o := s.newObject(routes.GroupVersion().String(), "HTTPRoute", s.routeName(), "", "")
	o.SetLabels(s.ourLabels())
	o.Object["spec"] = spec
	return o
}

func (s Service) backends(percent int) []any {
	backend := func(service string, weight int) fields {
		return fields{"name": service + predictorSuffix, "port": int64(servicePort), "weight": int64(weight)}
	}
	if percent == 0 {
		return []any{backend(s.Name, 100)}
	}
	return []any{backend(s.Name, 100-percent), backend(s.canaryName(), percent)}
}

// withoutCanary copies a route from the cluster, and has it send everything to the live service. Nil stays nil.
func (s Service) withoutCanary(route *object) *object {
	if route == nil {
		return nil
	}
	route = route.DeepCopy()
	for _, rule := range route.Object["spec"].(fields)["rules"].([]any) { // the API server defaults rules, and checks their types
		rule.(fields)["backendRefs"] = s.backends(0)
	}
	return route
}

// parent names a Gateway.
type parent struct{ Name, Namespace string }

func (p parent) String() string { return p.Namespace + "/" + p.Name }

// seenFrom fills in the namespace, which a route may leave out if it is its own.
func (p parent) seenFrom(route *object) parent {
	return parent{p.Name, cmp.Or(p.Namespace, route.GetNamespace())}
}

// routeSpec holds what is read of an HTTPRoute's spec.
type routeSpec struct {
	ParentRefs []parent
	Hostnames  []string
	Rules      []struct {
		Matches []struct {
			Path                 struct{ Type, Value string }
			Method               string
			Headers, QueryParams []any
		}
		BackendRefs []struct {
			Name   string
			Weight int
		}
	}
}

func specOf(route *object) routeSpec {
	spec, _ := decodeField[routeSpec](route, "spec") // the API server has checked it
	for i, p := range spec.ParentRefs {
		spec.ParentRefs[i] = p.seenFrom(route)
	}
	return spec
}

// percentFor rounds up, so that it is 0 only for a service that gets nothing.
func (r routeSpec) percentFor(service string) int {
	var own, all int
	for _, rule := range r.Rules {
		for _, backend := range rule.BackendRefs {
			if all += backend.Weight; backend.Name == service+predictorSuffix {
				own += backend.Weight
			}
		}
	}
	if own == 0 {
		return 0
	}
	return (100*own + all - 1) / all
}

// takesAllOf reports whether the route matches every request that a gateway gets for a host.
func (r routeSpec) takesAllOf(gateway parent, host string) bool {
	for _, rule := range r.Rules {
		for _, m := range rule.Matches {
			if m.Path.Type == "PathPrefix" && m.Path.Value == "/" && m.Method == "" && len(m.Headers)+len(m.QueryParams) == 0 {
				return slices.Contains(r.ParentRefs, gateway) && slices.Contains(r.Hostnames, host)
			}
		}
	}
	return false
}

// describeRoute says which requests a route takes.
func (s Service) describeRoute(route *object) string {
	spec := specOf(route)
	text := route.GetName() + " takes " + cmp.Or(strings.Join(spec.Hostnames, ", "), "paths under "+s.pathPrefix())
	for _, gateway := range spec.ParentRefs {
		text += " from the Gateway " + gateway.String()
	}
	return text
}
