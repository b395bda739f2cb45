package engine

import (
	"context"
	"errors"
	"slices"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/kernels/ref"
)

type renamed struct {
	kernels.Backend
	name string
}

func (r renamed) Device() kernels.Device {
	device := r.Backend.Device()
	device.Name = r.name
	return device
}

// heldReplicas are on the devices a and b, and finish nothing, so their load only grows.
func heldReplicas(t *testing.T, a, b Options) *Replicas {
	t.Helper()
	hold := func(*kernels.Batch) error {
		<-t.Context().Done()
		return nil
	}
	dir := fixture.Tiny(t, "llama")
	return NewReplicas(open(t, renamed{&rig{Backend: ref.New(), onForward: hold}, "a"}, dir, a), open(t, renamed{&rig{Backend: ref.New(), onForward: hold}, "b"}, dir, b))
}

// place submits prompts together, a page of one token for each of their letters, and names their devices.
func place(t *testing.T, r *Replicas, prompts ...string) (devices string, err error) {
	t.Helper()
	var requests []*Validated
	for _, letters := range prompts {
		request := Request{MaxOutputTokens: new(int64(1))}
		for _, letter := range letters {
			request.Prompt = append(request.Prompt, slices.Repeat([]int32{letter}, r.All[0].info.PageSize)...)
		}
		validated, err := r.All[0].Validate(request)
		if err != nil {
			return "", err
		}
		requests = append(requests, validated)
	}
	replies, err := r.Enqueue(context.Background(), requests...)
	for _, reply := range replies {
		devices += reply.Device
	}
	return devices, err
}

func TestReplicasPlaceRequests(t *testing.T) {
	for name, c := range map[string]struct {
		options Options
		prompts []string
		want    string
	}{
		"new prompts go to the least busy":      {Options{}, []string{"p", "q", "r", "s"}, "abab"},
		"turns follow their prefix":             {Options{}, []string{"p", "q", "qr", "qrs", "pt"}, "abbba"},
		"the longer prefix wins":                {Options{}, []string{"pq", "pq", "pq", "pq", "pq", "pr", "pqs", "prs"}, "aaaaabab"},
		"a small common start is no attraction": {Options{PageSize: 4}, []string{"pqqqqqqqq", "prrrrrrrr"}, "ab"},
		"without a cache, nor is a large one":   {Options{NoPrefixCache: true}, []string{"p", "p", "p"}, "aba"},
	} {
		t.Run(name, func(t *testing.T) {
			if got, err := place(t, heldReplicas(t, c.options, c.options), c.prompts...); got != c.want || err != nil {
				t.Errorf("together: got %q, %v", got, err)
			}
			r, got := heldReplicas(t, c.options, c.options), ""
			for _, prompt := range c.prompts {
				device, _ := place(t, r, prompt)
				got += device
			}
			if got != c.want {
				t.Errorf("one by one: got %q", got)
			}
		})
	}
}

func TestAFullReplicaPassesRequestsOn(t *testing.T) {
	r := heldReplicas(t, Options{MaxQueue: 1}, Options{MaxQueue: 1})
	taken := map[string]int{}
	for {
		device, err := place(t, r, "p")
		if err != nil {
			if e, ok := errors.AsType[*Error](err); !ok || e.Code != CodeQueueFull || taken["a"] == 0 || taken["b"] == 0 {
				t.Errorf("got %v after %v", err, taken)
			}
			return
		}
		taken[device]++
	}
}

func TestTheSmallestPoolSetsTheLimits(t *testing.T) {
	r := heldReplicas(t, Options{}, Options{KVPages: 2})
	_, err := place(t, r, "p", "qrs")
	if e, ok := errors.AsType[*Error](err); !ok || e.Code != CodePagesFull {
		t.Errorf("got %v", err)
	}
	for _, e := range r.All {
		if stats := e.Stats(); stats.Running+stats.Waiting > 0 {
			t.Errorf("%s took part of a call that was refused", e.info.Device)
		}
	}
}

func TestRecentPagesAreBounded(t *testing.T) {
	pages := recentPages{capacity: 4, newer: map[uint64]struct{}{}}
	for hash := range uint64(100) {
		pages.add([]uint64{1000, hash})
	}
	if pages.leading([]uint64{1000, 99, 0}) != 2 || len(pages.newer)+len(pages.older) > 10 {
		t.Errorf("it holds %v and %v", pages.newer, pages.older)
	}
}
