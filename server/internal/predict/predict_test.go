package predict

import (
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/server/internal/httpserve"
)

func TestTheRoutesFollowTheProtosHTTPMapping(t *testing.T) {
	mapping := strings.ReplaceAll(testutil.ReadFile(t, "../../../proto/gateway.yaml"), "{name=**}", httpserve.ModelParameter)
	rules := regexp.MustCompile(`post: (\S+)`).FindAllStringSubmatch(mapping, -1)
	testutil.Equal(t, len(rules), 2, "rules")
	for _, rule := range rules {
		if !slices.ContainsFunc(Dialect{}.Routes(), func(r httpserve.Route) bool { return r.Method == http.MethodPost && r.Path == rule[1] }) {
			t.Errorf("there is no route for %s", rule[1])
		}
	}
}
