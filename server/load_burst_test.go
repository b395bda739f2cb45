package server

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

const burstSize = 3600

func TestABurstOfStreamsCompletes(t *testing.T) {
	if refused := burst(t, engine.Options{}); refused > 0 {
		t.Errorf("%d streams were refused", refused)
	}
}

func TestASmallQueueAnswersOrRefuses(t *testing.T) {
	if refused := burst(t, engine.Options{MaxQueue: 64}); refused == 0 || refused > burstSize-64 {
		t.Errorf("%d streams were refused", refused)
	}
}

// burst sends streams all at once, and wants each to get its whole answer or QUEUE_FULL. The device
// waits until all are open or one is refused, so that a fast machine can't serve them as they come.
func burst(t *testing.T, o engine.Options) (refused int64) {
	const kinds = 15 // three of each route
	kind := func(i int) request {
		return request{route: streamingRoutes[i%len(streamingRoutes)], prompt: fmt.Sprint("stream ", i%kinds), n: 1, tokens: 8, seed: int64(i % kinds), temperature: 1}
	}
	s := setup{dir: fixture.Tiny(t, "llama"), engine: o}
	var want [kinds]answer
	solo := dial(t, s.start(t, faulty{}).addresses)
	for i := range want {
		if want[i] = kind(i).send(t.Context(), solo); len(want[i].choices) != 1 || want[i].choices[0].finish != "length" {
			t.Fatalf("alone, a stream gets %+v", want[i])
		}
	}

	open := make(chan struct{})
	release := sync.OnceFunc(func() { close(open) })
	defer release()
	r := s.start(t, faulty{open: open})
	probes := keepProbing(t, dial(t, r.addresses))
	c := dial(t, r.addresses)
	var streams sync.WaitGroup
	var full, wrong atomic.Int64
	for i := range burstSize {
		streams.Go(func() {
			if got := kind(i).send(t.Context(), c); reflect.DeepEqual(got, answer{code: "QUEUE_FULL"}) {
				full.Add(1)
			} else if !reflect.DeepEqual(got, want[i%kinds]) && wrong.Add(1) <= 5 {
				t.Errorf("stream %d got %+v, want %+v", i, got, want[i%kinds])
			}
		})
	}
	testutil.WaitFor(t, "the burst to arrive", func() bool {
		stats := r.engine.Stats()
		return stats.Running+stats.Waiting == burstSize || full.Load()+wrong.Load() > 0
	})

	before := probes.Load()
	testutil.WaitFor(t, "probes to be answered", func() bool { return probes.Load() > before+1 })
	release()
	streams.Wait()
	r.waitIdle(t)
	return full.Load()
}

// keepProbing fails the test if any probe fails before it ends, and counts the rounds.
func keepProbing(t *testing.T, c *apiClient) *atomic.Int64 {
	var rounds atomic.Int64
	var prober sync.WaitGroup
	t.Cleanup(prober.Wait)
	prober.Go(func() {
		for ; t.Context().Err() == nil; time.Sleep(10 * time.Millisecond) {
			if err := probe(c); err != nil {
				t.Errorf("a probe failed: %v", err)
			}
			rounds.Add(1)
		}
	})
	return &rounds
}

func probe(c *apiClient) error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	for _, path := range []string{"/health", "/v2/health/live", "/v2/health/ready"} {
		get := testutil.Must(http.NewRequestWithContext(ctx, http.MethodGet, c.URL+path, nil))
		get.Close = true // as the kubelet does
		reply, err := c.HTTP.Do(get)
		if err != nil {
			return err
		}
		if err := reply.Body.Close(); err != nil || reply.StatusCode != http.StatusOK {
			return fmt.Errorf("%s gave %s", path, reply.Status)
		}
	}
	health, err := grpc_health_v1.NewHealthClient(c.Conn).Check(ctx, &grpc_health_v1.HealthCheckRequest{})
	if err == nil && health.GetStatus() != grpc_health_v1.HealthCheckResponse_SERVING {
		return fmt.Errorf("gRPC's health is %v", health.GetStatus())
	}
	return err
}

func TestAWaitingRequestIsSmall(t *testing.T) { checkWaitingRequests(t, 200) }

// checkWaitingRequests gives each request a chat7 prompt's bytes, and a connection of its own.
func checkWaitingRequests(t *testing.T, waiting int) {
	const limit = 100_000
	prose := string(testutil.Must(os.ReadFile(fixture.Testdata(t, "prose.txt"))))
	prompt := strings.ToValidUTF8(strings.Repeat(prose, 1+6000/len(prose))[:6000], "")
	for name, protocol := range map[string]protocol{"OpenAI": chatStream, "predict": predictRoute, "gRPC": generateRPC} {
		t.Run(name, func(t *testing.T) {
			// The first request takes the one place in a step, for longer than the test.
			p := startProcess(t, processSettings{Dir: tinyWithContext(t, 1<<16), Step: 20 * time.Millisecond, DecodeBatch: 1})
			var senders sync.WaitGroup
			t.Cleanup(senders.Wait)
			sent := 0
			add := func(n int) usage {
				for range n {
					c := dial(t, p.addresses)
					senders.Go(func() {
						if got := (request{route: protocol, prompt: prompt, n: 1, tokens: 30_000}).send(t.Context(), c); t.Context().Err() == nil {
							t.Errorf("a request did not wait: %v", got)
						}
					})
				}
				sent += n
				testutil.WaitFor(t, "the requests to wait", func() bool { return p.usage().Waiting == sent-1 || t.Failed() })
				return p.memory()
			}
			before := add(20)
			after := add(waiting)
			live, held := (after.Live-before.Live)/int64(waiting), (after.Held-before.Held)/int64(waiting)
			t.Logf("a waiting request takes %d bytes, or %d with its share of the heap's gaps", live, held)
			if live > limit || waiting >= burstSize && held > limit { // among few, the gaps are mostly chance
				t.Errorf("that is above %d", limit)
			}
		})
	}
}
