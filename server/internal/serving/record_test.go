package serving

import (
	"maps"
	"reflect"
	"slices"
	"testing"

	"github.com/penstock-llm/penstock/internal/params"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

func TestEveryParameterIsRecordedByItsName(t *testing.T) {
	r := &Request{ShowsScores: true, N: new(int64(1)), LogitBias: map[int64]float64{1: 1}, StoppingWords: []string{"a"}}
	want := []string{"n", "logit_bias"}
	for field, value := range reflect.ValueOf(&r.Generation).Elem().Fields() {
		if value.Kind() == reflect.Pointer {
			value.Set(reflect.New(field.Type.Elem()))
			if one, to := reflect.ValueOf(1), value.Elem(); one.CanConvert(to.Type()) {
				to.Set(one.Convert(to.Type()))
			}
		}
		if name, _ := params.Canonical(field.Name); !slices.Contains([]string{"cache_salt", "priority", "seed"}, name) {
			want = append(want, name)
		}
	}
	m := &Model{}
	testutil.Equal(t, slices.Sorted(maps.Keys(m.parametersOf(r))), slices.Sorted(slices.Values(want)))

	m.Defaults = params.Generation{TopK: new(int64(5)), MaxInputTokens: new(int64(9)), Details: new(true), CacheSalt: new("secret")}
	testutil.Equal(t, m.parametersOf(&Request{}), map[string]any{"top_k": new(int64(5))}, "of the defaults")
}
