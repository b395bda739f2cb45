package engine

import (
	"context"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

// A prompt that fills no page leaves the first to be published by a branch, here after preemption too.
func TestAReplysPagesHaveItsSalt(t *testing.T) {
	e := openTiny(t, Options{KVPages: 8, ReserveTokens: 1})
	first := sampled(ids(1, 3), 1, 40)
	first.CacheSalt = new("a")
	older := first
	older.Prompt = ids(2, 3)
	prompt := append(first.Prompt, tokenIDs(generate(t, e, older, first)[1].choices[0].Tokens)[:6]...)
	if e.Stats().Preemptions == 0 {
		t.Error("nothing was preempted")
	}
	for salt, want := range map[string]int{"a": 8, "b": 0, "": 0} {
		next := sampled(prompt, 1, 1)
		next.CacheSalt = &salt
		if got := generate(t, e, next)[0].CachedTokens; got != want {
			t.Errorf("the salt %q found %d tokens, want %d", salt, got, want)
		}
	}
}

func TestAReplicaAttractsOnlyItsOwnSalt(t *testing.T) {
	r, devices := heldReplicas(t, Options{}, Options{}), ""
	for _, salt := range []string{"x", "y", "y", "x"} {
		replies, err := r.Enqueue(context.Background(), testutil.Must(r.All[0].Validate(Request{Prompt: ids(1, 20), MaxOutputTokens: new(int64(1)), CacheSalt: &salt})))
		if err != nil {
			t.Fatal(err)
		}
		devices += replies[0].Device
	}
	if devices != "abba" {
		t.Errorf("got the devices %s", devices)
	}
}
