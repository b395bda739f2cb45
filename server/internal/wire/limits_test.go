package wire

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
	penstockv1 "github.com/penstock-llm/penstock/proto/penstock/v1"
)

func TestAShapePastALimitIsRefusedUndecoded(t *testing.T) {
	list := func(item string, count int) string { return "[" + strings.Repeat(item+",", count) + item + "]" }
	var members strings.Builder
	for i := range maxMembers + 1 {
		fmt.Fprintf(&members, `"%d":1,`, i)
	}
	for value, want := range map[string]string{
		strings.Repeat("[", maxDepth):    "64 levels",
		"{" + members.String() + `"":1}`: "65536 members",
		list("{}", maxEntries):           "524288 strings",
		list(`"\\"`, maxEntries):         "524288 strings",
		list("1", maxValues+1):           "2097152 values",
	} {
		body := []byte(`{"tools":` + value + "}")
		var err error
		spent := testutil.AllocatedBy(func() { err = DecodeJSON(t.Context(), body, new(any)) })
		if err == nil || !strings.Contains(err.Error(), want) || spent > 1<<20 {
			t.Errorf("%.20s gave %v, and allocated %d bytes", value, err, spent)
		}
	}
}

func TestTextIsNotShape(t *testing.T) {
	deepest := strings.Repeat("[", maxDepth-1) + `"\\\"` + strings.Repeat("[", 100) + `\\"` + strings.Repeat("]", maxDepth-1)
	testutil.NoError(t, DecodeJSON(t.Context(), []byte(`{"x":`+deepest+"}"), new(any)))
}

func TestPackedNumbersAreCounted(t *testing.T) {
	encode := func(id int64, count int) []byte {
		return testutil.Must(proto.Marshal(&penstockv1.PredictRequest{Instances: []*penstockv1.Instance{{InputIds: slices.Repeat([]int64{id}, count)}}}))
	}
	var request penstockv1.PredictRequest
	var err error
	body := encode(1, maxValues)
	if spent := testutil.AllocatedBy(func() { err = DecodeProto(body, &request) }); err == nil || !strings.Contains(err.Error(), "2097152 values") || spent > 1<<20 {
		t.Errorf("got %v, and allocated %d bytes", err, spent)
	}
	testutil.NoError(t, DecodeProto(encode(100_000, maxValues/2), &request))
}
