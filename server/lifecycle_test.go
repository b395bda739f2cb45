package server

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/server/internal/call"
	"github.com/penstock-llm/penstock/server/internal/grpcserve"
	"github.com/penstock-llm/penstock/server/internal/httpserve"
	"github.com/penstock-llm/penstock/server/internal/serving"
)

// checkProbes checks every probe's status and body.
func (h *harness) checkProbes(t *testing.T, live, ready bool) {
	t.Helper()
	status := map[bool]int{true: http.StatusOK, false: http.StatusServiceUnavailable}
	for path, want := range map[string][]any{
		"/":                {status[live], map[bool]string{true: `{"status":"alive"}`, false: `{"status":"failed"}`}[live]},
		"/v2/health/live":  {status[live], fmt.Sprintf(`{"live":%t}`, live)},
		"/v2/health/ready": {status[ready], fmt.Sprintf(`{"ready":%t}`, ready)},
		"/health":          {status[ready], fmt.Sprintf(`{"ready":%t}`, ready)},
	} {
		got := h.Get(path)
		testutil.Equal(t, []any{got.Status, string(got.Body)}, want, path)
	}
	for _, service := range []string{"", "penstock.v1.Inference"} {
		got := testutil.Must(grpc_health_v1.NewHealthClient(h.Conn).Check(t.Context(), &grpc_health_v1.HealthCheckRequest{Service: service}))
		testutil.Equal(t, got.GetStatus() == grpc_health_v1.HealthCheckResponse_SERVING, ready, "gRPC health")
	}
}

func (h *harness) checkRefusesWork(t *testing.T, why string) {
	t.Helper()
	for _, p := range allProtocols {
		h.Ask(t, p, "go", nil).NotReady(t, why)
	}
	predictRoute.Read(h.Get("/v1/models")).NotReady(t, why)
	predictRoute.Read(h.Get("/v1/models/alias")).NotReady(t, why)
}

func TestNotReadyWhileLoading(t *testing.T) {
	h := listen(t)
	h.checkProbes(t, true, false)
	h.checkRefusesWork(t, "loading")
	testutil.Equal(t, h.metric(t, `penstock_requests_total{code="NOT_READY"}`), float64(len(allProtocols)), "refusals")
	h.load(t, fixture.Tiny(t, "llama"), engine.Options{})
	h.checkProbes(t, true, true)
	h.checkHealthy(t)
}

func TestDeviceFailure(t *testing.T) {
	for _, p := range allProtocols {
		t.Run(p.Name, func(t *testing.T) {
			h := listen(t).load(t, fixture.Scripted(t, fixture.Script{Pieces: []string{"hi"}}), engine.Options{})
			held := h.gate.hold(reaches(20))
			done := h.Start(t.Context(), p, "doomed", "go", obj{"ignore_eos": true})
			<-held
			h.gate.openWith(errors.New("the fan fell off"))

			status := http.StatusInternalServerError
			if p.Stream { // it has begun, so the error is its last event
				status = http.StatusOK
			}
			r := (<-done).Fails(t, "INTERNAL", status, codes.Internal, "doomed")
			testutil.Equal(t, len(r.Choices) > 0, p.Stream, "text came first")
			if line := h.logLines(t)[0]; line["id"] != "doomed" || line["level"] != "ERROR" || !strings.Contains(fmt.Sprint(line["error"]), "fan") {
				t.Errorf("the log has %v", line)
			}
			h.checkProbes(t, false, false)
			h.checkRefusesWork(t, "failed")
		})
	}
}

func TestAStuckStepFailsLiveness(t *testing.T) {
	const stallTimeout = 20 * stepTime
	onOwnClock(t, func(t *testing.T, h *harness) {
		time.Sleep(2 * stallTimeout)
		h.checkProbes(t, true, true) // idle
		pending := h.holdRequests(t, 8000)
		h.gate.open()
		time.Sleep(2 * stallTimeout)
		h.checkProbes(t, true, true) // busy

		h.gate.hold(anyStep)
		for _, done := range pending {
			testutil.Equal(t, (<-done).Code, "INTERNAL", "code")
		}
		h.checkProbes(t, false, false)
		h.checkRefusesWork(t, "failed")
		testutil.Equal(t, strings.Contains(h.log.String(), "--stall-timeout"), true, "the log has the cause")
	}, func(o *engine.Options) { o.StallTimeout = stallTimeout })
}

// panicking is a dialect with a bug.
type panicking struct{ models *serving.Models }

func (panicking) Services() []grpcserve.Service { return nil }

func (d panicking) Routes() []httpserve.Route {
	return []httpserve.Route{httpserve.Get("/panic", "panic", func(w *httpserve.Exchange, r *http.Request) error {
		m := testutil.Must(d.models.Accept(w.Call, ""))
		in := serving.Input{IDs: ids(4, 0)}
		return m.Run(r.Context(), &serving.Request{Inputs: []serving.Input{in, in}, IgnoreEOS: new(true), Stream: new(true)}, nilSink{})
	})}
}

// nilSink panics at its first event.
type nilSink struct{ serving.Sink }

func (nilSink) Begin([]serving.Prompt) {}

func TestPanicEndsOnlyItsRequest(t *testing.T) {
	h := listenOn(t, Options{}, loopback{}, func(models *serving.Models) dialect { return panicking{models} })
	h.load(t, fixture.Tiny(t, "llama"), engine.Options{})
	predictRoute.Read(h.Get("/panic")).Fails(t, "INTERNAL", http.StatusInternalServerError, codes.Internal)
	if !strings.Contains(h.log.String(), "nil pointer") {
		t.Errorf("the log lacks the panic: %s", h.log.String())
	}
	h.checkHealthy(t)
}

func TestQueueFull(t *testing.T) {
	h := tiny(t, engine.Options{MaxQueue: 1})
	held := h.gate.hold(anyStep)
	running := h.Start(t.Context(), predictRoute, "", "go", nil)
	<-held
	waiting := h.Start(t.Context(), predictRoute, "", "go", nil)
	h.waitQueued(t, 2)
	for _, p := range allProtocols {
		r := h.Ask(t, p, "go", nil).Fails(t, "QUEUE_FULL", http.StatusTooManyRequests, codes.ResourceExhausted)
		testutil.Equal(t, r.Retry, true, "retry")
	}
	h.gate.open()
	(<-running).OK(t)
	(<-waiting).OK(t)
}

func TestQueueTimeouts(t *testing.T) {
	const timeout = 200 * time.Millisecond
	for _, c := range []struct {
		options engine.Options
		code    string
		rpcCode codes.Code
	}{
		{engine.Options{QueueTimeout: timeout, KVPages: 8}, "KVCACHE_PAGES_FULL", codes.ResourceExhausted},
		{engine.Options{QueueTimeout: timeout, DecodeBatch: 1}, "QUEUE_TIMEOUT", codes.Unavailable},
	} {
		t.Run(c.code, func(t *testing.T) {
			h := tiny(t, c.options)
			held := h.gate.hold(anyStep)
			running := h.Start(t.Context(), predictRoute, "", "go", obj{"ignore_eos": true})
			<-held
			var waiting []<-chan result
			for _, p := range allProtocols {
				waiting = append(waiting, h.Start(t.Context(), p, "", "go", nil))
			}
			h.waitQueued(t, 1+len(waiting))
			time.Sleep(timeout) // the passing of time is what is tested
			h.gate.open()
			for _, done := range waiting {
				testutil.Equal(t, (<-done).Fails(t, c.code, http.StatusServiceUnavailable, c.rpcCode).Retry, true, "retry")
			}
			(<-running).OK(t)
		})
	}
}

// drain begins to shut down.
func (h *harness) drain(ctx context.Context) <-chan error {
	done := make(chan error, 1)
	go func() { done <- h.server.Shutdown(ctx) }()
	synctest.Wait()
	return done
}

func TestShutdownFinishesAcceptedWork(t *testing.T) {
	onOwnClock(t, func(t *testing.T, h *harness) {
		pending, shutdown := h.holdRequests(t, 30), h.drain(t.Context())
		h.checkProbes(t, true, false)
		h.checkRefusesWork(t, "shutting down")
		h.gate.open()
		for _, done := range pending {
			testutil.Equal(t, (<-done).OK(t).OutputTokens, 30, "output tokens")
		}
		testutil.NoError(t, <-shutdown)
	})
}

func TestShutdownWaitsForASlowReader(t *testing.T) {
	for _, method := range inferMethods {
		for _, size := range []int{call.ChunkBytes / 2, 8 * call.ChunkBytes} {
			onOwnClock(t, func(t *testing.T, h *harness) {
				reply := h.largeReply(t, method, size)
				defer reply.Body.Close()
				shutdown := h.drain(t.Context())
				if got := readSlowly(reply.Body, call.ChunkBytes/2, defaultClientTimeout/4); got < size || reply.Trailer.Get("Grpc-Status") != "0" {
					t.Errorf("%s gave %d of over %d bytes, and %v", method, got, size, reply.Trailer)
				}
				testutil.NoError(t, <-shutdown)
			})
		}
	}
}

func TestShutdownAtItsDeadlineSaysSo(t *testing.T) {
	onOwnClock(t, func(t *testing.T, h *harness) {
		ctx, expire := context.WithCancel(t.Context())
		pending, shutdown := h.holdRequests(t, 30), h.drain(ctx)
		expire()
		for _, done := range pending { // while the step is still running
			(<-done).NotReady(t, "shut down")
		}
		testutil.Equal(t, <-shutdown, context.Canceled, "error")
		h.gate.open()
		h.waitIdle(t)
	})
}

func TestShutdownOutlastsStalledReaders(t *testing.T) {
	onOwnClock(t, func(t *testing.T, h *harness) {
		h.stall(t)
		defer h.largeReply(t, inferMethods[0], 8*call.ChunkBytes).Body.Close()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		testutil.Equal(t, h.server.Shutdown(ctx), context.DeadlineExceeded, "error")
		if deadline, _ := ctx.Deadline(); time.Since(deadline) > 4*time.Second {
			t.Errorf("it took %v past its deadline", time.Since(deadline))
		}
		h.waitIdle(t)
	})
}

func TestServeReportsAFailedListener(t *testing.T) {
	for broken := range 2 {
		listeners := []net.Listener{testutil.Must(net.Listen("tcp", "127.0.0.1:0")), testutil.Must(net.Listen("tcp", "127.0.0.1:0"))}
		_ = listeners[broken].Close()
		if err := New(Options{}).Serve(listeners[0], listeners[1]); !errors.Is(err, net.ErrClosed) {
			t.Errorf("with listener %d closed, got %v", broken, err)
		}
	}
}
