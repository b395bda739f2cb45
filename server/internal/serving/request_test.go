package serving

import (
	"testing"

	"github.com/penstock-llm/penstock/internal/params"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

func TestAPriorityOfZeroOverridesTheSubmissions(t *testing.T) {
	unset, zero, defaults := &Request{}, &Request{Priority: new(int64(0))}, params.Generation{Priority: new(int64(5))}
	testutil.Equal(t, []int64{unset.priority(params.Generation{}), unset.priority(defaults), zero.priority(defaults)}, []int64{0, 5, 0})
}
