package server

import (
	"context"
	"io"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/proto/inference"
	penstockv1 "github.com/penstock-llm/penstock/proto/penstock/v1"
)

const (
	watchMethod = grpc_health_v1.Health_Watch_FullMethodName
	// The most calls without a key, and idle ones with a key, that the least memory allows.
	mostKeyless, mostIdle = 409, 910
)

var emptyMessage = &emptypb.Empty{}

// openStream sends the messages, and ends its side of the stream only if there are any.
func openStream(ctx context.Context, c *apiClient, method string, messages ...any) grpc.ClientStream {
	stream := testutil.Must(c.Conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, method))
	for _, message := range messages {
		_ = stream.SendMsg(message) // a refusal may come first
	}
	if len(messages) > 0 {
		_ = stream.CloseSend()
	}
	return stream
}

func lastError(stream grpc.ClientStream) error {
	for {
		if err := stream.RecvMsg(&emptypb.Empty{}); err != nil {
			return err
		}
	}
}

// flood opens streams on three connections, and gives how many of them were not refused as exhausted.
func (h *harness) flood(t *testing.T, key string, streams int, open func(context.Context, *apiClient) grpc.ClientStream) int {
	var refused atomic.Int64
	for range 3 {
		client, ctx := h.another(t, key)
		for range streams / 3 {
			stream := open(ctx, client)
			go func() {
				if status.Code(lastError(stream)) == codes.ResourceExhausted {
					refused.Add(1)
				}
			}()
		}
	}
	time.Sleep(3 * time.Second)
	return streams - int(refused.Load())
}

func TestKeylessCallsAreCapped(t *testing.T) {
	for name, open := range map[string]func(context.Context, *apiClient) grpc.ClientStream{
		"watches": func(ctx context.Context, c *apiClient) grpc.ClientStream {
			return openStream(ctx, c, watchMethod, emptyMessage)
		},
		"probes with no message": func(ctx context.Context, c *apiClient) grpc.ClientStream {
			return openStream(ctx, c, inference.GRPCInferenceService_ServerReady_FullMethodName)
		},
	} {
		for _, key := range []string{testKey, ""} {
			t.Run(name+" "+key, func(t *testing.T) {
				onPipes(t, Options{APIKey: key, RequestMemory: MinRequestMemory}, func(t *testing.T, h *harness) {
					watching := openStream(t.Context(), h.apiClient, watchMethod, emptyMessage)
					synctest.Wait()
					testutil.Equal(t, h.flood(t, "", 600, open), mostKeyless-1, "streams left open")
					h.checkServes(t, key)
					testutil.NoError(t, watching.RecvMsg(&emptypb.Empty{}))
					h.server.models.Drain()
					h.server.grpc.RefreshHealth()
					testutil.NoError(t, watching.RecvMsg(&emptypb.Empty{}))
				})
			})
		}
	}
}

func TestUnreadScrapesAreCapped(t *testing.T) {
	onPipes(t, Options{APIKey: testKey, RequestMemory: MinRequestMemory}, func(t *testing.T, h *harness) {
		for range mostKeyless + 20 {
			holders()["unread metrics"](t, h)
		}
		synctest.Wait()
		testutil.Equal(t, h.metric(t, "penstock_idle_calls_open"), mostKeyless, "keyless calls")
		h.checkServes(t, testKey)
	})
}

func TestIdleStreamsGiveWay(t *testing.T) {
	for method, most := range map[string]int{
		inference.GRPCInferenceService_ModelStreamInfer_FullMethodName:          mostIdle,
		penstockv1.Inference_Generate_FullMethodName:                            mostIdle,
		grpc_reflection_v1.ServerReflection_ServerReflectionInfo_FullMethodName: 60,
	} {
		onPipes(t, Options{APIKeys: testutil.TempFile(t, "keys.yaml", threeKeys), RequestMemory: MinRequestMemory}, func(t *testing.T, h *harness) {
			client, ctx := h.another(t, "chat-sesame")
			older := testutil.Must(inference.NewGRPCInferenceServiceClient(client.Conn).ModelStreamInfer(ctx))
			synctest.Wait()
			left := h.flood(t, "batch-sesame", 1200, func(ctx context.Context, c *apiClient) grpc.ClientStream { return openStream(ctx, c, method) })
			if left > most || left < most*9/10 {
				t.Errorf("%d streams of %s are open", left, method)
			}
			h.checkServes(t, "batch-sesame")
			sendOn(t, older, "a", asking("go", obj{"max_tokens": 1}))
			testutil.Must(receiveFinals(older, 1))["a"].ok(t)
		})
	}
}

func TestABurstOfStreamsMaySendLate(t *testing.T) {
	onPipes(t, Options{RequestMemory: MinRequestMemory}, func(t *testing.T, h *harness) {
		for range 2 * mostIdle {
			openStream(t.Context(), h.apiClient, penstockv1.Inference_Generate_FullMethodName)
		}
		time.Sleep(900 * time.Millisecond)
		testutil.Equal(t, h.metric(t, "penstock_idle_calls_open"), 2*mostIdle+1, "calls, with this scrape")
	})
}

func TestLargeHeadersCountTowardsTheCap(t *testing.T) {
	onPipes(t, Options{RequestMemory: MinRequestMemory}, func(t *testing.T, h *harness) {
		left := h.flood(t, "", 150, func(ctx context.Context, c *apiClient) grpc.ClientStream {
			return openStream(metadata.AppendToOutgoingContext(ctx, "cookie", strings.Repeat("a", 62<<10)), c, watchMethod, emptyMessage)
		})
		if left > mostKeyless/4 {
			t.Errorf("%d streams are open", left)
		}
	})
}

func TestNothingMayFollowAnOnlyMessage(t *testing.T) {
	onPipes(t, Options{}, func(t *testing.T, h *harness) {
		err := lastError(openStream(t.Context(), h.apiClient, watchMethod, emptyMessage, emptyMessage))
		testutil.Equal(t, status.Code(err), codes.InvalidArgument, "status")
	})
}

func TestUnreadFailuresOnAStreamAreCounted(t *testing.T) {
	onPipes(t, Options{RequestMemory: MinRequestMemory}, func(t *testing.T, h *harness) {
		for range 4 { // each with 1024 failures waiting, unless it is ended
			body, rest := io.Pipe()
			defer rest.Close()
			go func() { _, _ = rest.Write(make([]byte, 5*2048)) }() // empty requests
			defer h.startRPC(t, inference.GRPCInferenceService_ModelStreamInfer_FullMethodName, body).Body.Close()
			synctest.Wait()
		}
		if open := h.metric(t, "penstock_idle_calls_open"); open < 1024 || open > 3*mostIdle {
			t.Errorf("%v wait", open)
		}
	})
}

func TestUnreadRefusalsEndTheirConnection(t *testing.T) {
	onPipes(t, Options{RequestMemory: MinRequestMemory}, func(t *testing.T, h *harness) {
		say(t, h.network, h.Conn.Target(), string(watches(1, 4000)[0].bytes))
		time.Sleep(time.Second)
		testutil.Equal(t, h.metric(t, "penstock_connections_evicted_total"), 1, "closed")
		testutil.Equal(t, h.metric(t, "penstock_idle_calls_open"), 1, "calls, with this scrape")
	})
}

func TestAStreamThatGetsNoHandlerFreesItsPlace(t *testing.T) {
	onPipes(t, Options{}, func(t *testing.T, h *harness) {
		say(t, h.network, h.Conn.Target(), string(watches(1, 10, [2]string{"grpc-encoding", "unknown"})[0].bytes))
		synctest.Wait()
		testutil.Equal(t, h.metric(t, "penstock_idle_calls_open"), 1, "calls, with this scrape")
	})
}

func TestAFloodOfResetsIsHeldBack(t *testing.T) {
	onPipes(t, Options{}, func(t *testing.T, h *harness) {
		client, ctx := h.another(t, "")
		for range 6000 { // a tenth of a second's worth more than may come at once
			ctx, reset := context.WithCancel(ctx)
			openStream(ctx, client, penstockv1.Inference_Predict_FullMethodName)
			synctest.Wait()
			reset()
			synctest.Wait()
		}
		cancelled := func() float64 { return h.metric(t, `penstock_requests_total{code="CANCELLED"}`) }
		if read := cancelled(); read > 5200 {
			t.Errorf("%v were read at once", read)
		}
		start := time.Now()
		h.checkServes(t, "")
		testutil.Equal(t, time.Since(start), 0, "time that others waited")
		time.Sleep(time.Second)
		testutil.Equal(t, cancelled(), 6000, "read in the end")
	})
}
