package preflight

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/penstock-llm/penstock/internal/submission"
)

// maxHostnames is the most that an HTTPRoute takes.
const maxHostnames = 16

func checkGateway(g *submission.Gateway) error {
	isName := func(name string) bool { return len(validation.IsDNS1123Subdomain(name)) == 0 }
	switch {
	case g == nil:
		return nil
	case g.Name == "":
		return errors.New("deploy.gateway has no name: name a Gateway, as in `gateway: {name: public, namespace: gateways}`")
	case !isName(g.Name):
		return fmt.Errorf("deploy.gateway.name is %q: give a Gateway's name in lower case, and its namespace in deploy.gateway.namespace", g.Name)
	case g.Listener != "" && !isName(g.Listener):
		return fmt.Errorf("deploy.gateway.listener is %q: give the name of one of the Gateway's listeners, in lower case", g.Listener)
	case len(g.Hostnames) > maxHostnames:
		return fmt.Errorf("deploy.gateway has %d hostnames, and a route takes up to %d", len(g.Hostnames), maxHostnames)
	}
	for i, host := range g.Hostnames {
		if !isName(strings.TrimPrefix(host, "*.")) || net.ParseIP(host) != nil {
			return fmt.Errorf("deploy.gateway.hostnames[%d] is %q: give a name in lower case such as chat.example.com, with no scheme, port or path, and not an IP address", i, host)
		}
	}
	return CheckNamespace("deploy.gateway.namespace", cmp.Or(g.Namespace, "unset"))
}
