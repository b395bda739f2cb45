package server

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json/v2"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/proto/inference"
	penstockv1 "github.com/penstock-llm/penstock/proto/penstock/v1"
	"github.com/penstock-llm/penstock/server/internal/call"
)

// With fewDescriptors, a server takes fewConnections, of which fewWorking may do work.
const fewDescriptors, fewConnections, fewWorking = 32, 16, 14

// onPipes is [onOwnClock] for a server with options.
func onPipes(t *testing.T, o Options, test func(*testing.T, *harness)) {
	t.Helper()
	dir := endlessModel(t)
	synctest.Test(t, func(t *testing.T) {
		t.Cleanup(func() { time.Sleep(time.Minute) })
		var n network = pipes{}
		if o.TLS != nil {
			n = secured{n}
		}
		test(t, listenOn(t, o, n).load(t, dir, engine.Options{KVPages: 1 << 14}))
	})
}

// secured is a network whose clients speak TLS.
type secured struct{ network }

func (n secured) dial(ctx context.Context, address string) (net.Conn, error) {
	conn, err := n.network.dial(ctx, address)
	if err != nil {
		return nil, err
	}
	client := tls.Client(conn, &tls.Config{InsecureSkipVerify: true, NextProtos: []string{"h2", "http/1.1"}})
	return client, client.HandshakeContext(ctx)
}

func withAndWithoutTLS(t *testing.T, test func(*testing.T, *tls.Config)) {
	lender := httptest.NewTLSServer(nil)
	lender.Close()
	t.Run("plain", func(t *testing.T) { test(t, nil) })
	t.Run("TLS", func(t *testing.T) { test(t, &tls.Config{Certificates: lender.TLS.Certificates}) })
}

// another is a client with connections of its own, and a context, that both send the key.
func (h *harness) another(t *testing.T, key string) (*apiClient, context.Context) {
	own := &harness{apiClient: newClient(strings.TrimPrefix(h.URL, "http://"), h.Conn.Target(), h.network.dial)}
	t.Cleanup(own.Close)
	return own.as(t, key)
}

// say opens a connection, sends some bytes, and reads nothing.
func say(t *testing.T, n network, address, sent string) {
	conn := testutil.Must(n.dial(t.Context(), address))
	t.Cleanup(func() { _ = conn.Close() })
	if sent != "" {
		go func() { _, _ = io.WriteString(conn, sent) }()
	}
}

// underTLS is the network below any TLS.
func (h *harness) underTLS() network {
	if n, ok := h.network.(secured); ok {
		return n.network
	}
	return h.network
}

const (
	keyHeader   = "Authorization: Bearer " + testKey + "\r\n"
	healthProbe = "GET /health HTTP/1.1\r\nHost: test\r\n\r\n"
)

func rawPost(path, headers string, body obj) string {
	text := testutil.Must(json.Marshal(body))
	return fmt.Sprintf("POST %s HTTP/1.1\r\nHost: test\r\n%sContent-Length: %d\r\n\r\n%s", path, headers, len(text), text)
}

// holders each leave one more connection open, with no work on it.
func holders() map[string]func(*testing.T, *harness) {
	overHTTP := func(sent string) func(*testing.T, *harness) {
		return func(t *testing.T, h *harness) { say(t, h.network, strings.TrimPrefix(h.URL, "http://"), sent) }
	}
	stream := func(key, method string, messages ...any) func(*testing.T, *harness) {
		return func(t *testing.T, h *harness) {
			client, ctx := h.another(t, key)
			openStream(ctx, client, method, messages...)
		}
	}
	const unfinished = "POST /v1/completions HTTP/1.1\r\nHost: test\r\n%sContent-Length: 100\r\n\r\n{"
	return map[string]func(*testing.T, *harness){
		"silent HTTP":           overHTTP(""),
		"unfinished headers":    overHTTP("POST /v1/completions HTTP/1.1\r\nHost: te"),
		"between requests":      overHTTP(rawPost("/tokenize", keyHeader, obj{"prompt": "a"})),
		"unread metrics":        overHTTP(strings.Repeat("GET /metrics HTTP/1.1\r\nHost: test\r\n\r\n", 20)),
		"a refused body":        overHTTP(fmt.Sprintf(unfinished, "")),
		"a stalled body":        overHTTP(fmt.Sprintf(unfinished, keyHeader)),
		"silent gRPC":           func(t *testing.T, h *harness) { say(t, h.underTLS(), h.Conn.Target(), "") },
		"an unfinished hello":   func(t *testing.T, h *harness) { say(t, h.underTLS(), h.Conn.Target(), "\x16\x03\x01") },
		"an unfinished preface": func(t *testing.T, h *harness) { say(t, h.network, h.Conn.Target(), "PRI * HT") },
		"gRPC with no RPC":      func(t *testing.T, h *harness) { client, _ := h.another(t, ""); client.Conn.Connect() },
		"a watch":               stream("", watchMethod, emptyMessage),
		"an idle stream":        stream(testKey, inference.GRPCInferenceService_ModelStreamInfer_FullMethodName),
		"a missing message":     stream(testKey, penstockv1.Inference_Predict_FullMethodName),
	}
}

// checkServes wants probes and small requests, on new connections, to be answered without waiting for a timeout.
func (h *harness) checkServes(t *testing.T, key string) {
	t.Helper()
	start := time.Now()
	client, ctx := h.another(t, key)
	(&harness{apiClient: client}).checkProbes(t, true, true)
	for _, p := range allProtocols {
		client.Send(ctx, p, "", "go", obj{"max_tokens": 1}).OK(t)
	}
	if waited := time.Since(start); waited > time.Second {
		t.Errorf("that took %v", waited)
	}
}

func TestIdleConnectionsGiveWay(t *testing.T) {
	withAndWithoutTLS(t, func(t *testing.T, config *tls.Config) {
		for name, hold := range holders() {
			t.Run(name, func(t *testing.T) {
				onPipes(t, Options{APIKey: testKey, TLS: config, descriptors: fewDescriptors}, func(t *testing.T, h *harness) {
					for range fewConnections + 4 {
						hold(t, h)
						time.Sleep(time.Millisecond)
					}
					h.checkServes(t, testKey)
					open, evicted := h.metric(t, "penstock_connections_open"), h.metric(t, "penstock_connections_evicted_total")
					refused := config == nil && name == "an unfinished hello" // it could still become a preface
					if open > fewConnections || evicted == 0 && !refused {
						t.Errorf("%v are open, and %v were closed", open, evicted)
					}
				})
			})
		}
	})
}

func TestAFloodSparesUploadsAndNewConnections(t *testing.T) {
	onPipes(t, Options{descriptors: fewDescriptors}, func(t *testing.T, h *harness) {
		request := rawPost("/v1/completions", "", obj{"prompt": "go", "max_tokens": 1})
		uploading, oldest := h.dial(t), h.dial(t)
		testutil.Must(io.WriteString(uploading, request[:len(request)-1]))
		flooded := make(chan struct{})
		go func() {
			defer close(flooded)
			for range 10 * fewConnections {
				holders()["silent HTTP"](t, h)
			}
		}()
		time.Sleep(300 * time.Millisecond)
		slow := h.dial(t)
		time.Sleep(90 * time.Millisecond)
		testutil.Must(io.WriteString(slow, request))
		testutil.Equal(t, slow.reply(t).Status, http.StatusOK, "a request that came late")
		<-flooded
		testutil.Must(io.WriteString(uploading, request[len(request)-1:]))
		testutil.Equal(t, uploading.reply(t).Status, http.StatusOK, "a body that came late")
		_, err := oldest.Read(make([]byte, 1))
		testutil.Equal(t, err, io.EOF, "the longest idle")
	})
}

func TestABurstAtTheLimitMayPause(t *testing.T) {
	const clients, pause = 6 * fewConnections, 400 * time.Millisecond // so the burst lasts for seconds
	request := rawPost("/v1/completions", "", obj{"prompt": "go", "max_tokens": 1})
	overHTTP := func(sentFirst int) func(*testing.T, *harness) error {
		return func(t *testing.T, h *harness) error {
			conn, err := h.network.dial(t.Context(), strings.TrimPrefix(h.URL, "http://"))
			if err != nil {
				return err
			}
			defer conn.Close()
			_, _ = io.WriteString(conn, request[:sentFirst]) // if it is closed, the read says so
			time.Sleep(pause)
			_, _ = io.WriteString(conn, request[sentFirst:])
			_, err = conn.Read(make([]byte, 1))
			return err
		}
	}
	for name, ask := range map[string]func(*testing.T, *harness) error{
		"in its headers": overHTTP(20), "in its body": overHTTP(len(request) - 1),
		"before its message": func(t *testing.T, h *harness) error {
			client, ctx := h.another(t, "")
			defer client.Close()
			stream, err := client.Conn.NewStream(ctx, &grpc.StreamDesc{}, inference.GRPCInferenceService_ServerMetadata_FullMethodName)
			if err != nil {
				return err
			}
			time.Sleep(pause)
			return cmp.Or(stream.SendMsg(emptyMessage), stream.RecvMsg(&emptypb.Empty{}))
		},
	} {
		t.Run(name, func(t *testing.T) {
			onPipes(t, Options{descriptors: fewDescriptors}, func(t *testing.T, h *harness) {
				failures := make(chan error, clients)
				for range clients {
					go func() { failures <- ask(t, h) }()
				}
				for range clients {
					if err := <-failures; err != nil {
						t.Error(err)
					}
				}
			})
		})
	}
}

func TestAProbeWaitsOnceBehindManyThatStall(t *testing.T) {
	for _, name := range []string{"a stalled body", "unfinished headers"} {
		onPipes(t, Options{APIKey: testKey, descriptors: fewDescriptors}, func(t *testing.T, h *harness) {
			for range 4 * fewConnections {
				go holders()[name](t, h)
			}
			synctest.Wait()
			start := time.Now()
			testutil.Equal(t, h.Get("/health").Status, http.StatusOK, name)
			if waited := time.Since(start); waited > 1500*time.Millisecond {
				t.Errorf("behind %s, it took %v", name, waited)
			}
		})
	}
}

func TestAnIdleGRPCConnectionGetsNoTimeToPause(t *testing.T) {
	onPipes(t, Options{descriptors: fewDescriptors}, func(t *testing.T, h *harness) {
		for range fewConnections {
			say(t, h.network, h.Conn.Target(), string(watches(1, 0)[0].bytes))
		}
		synctest.Wait()
		start := time.Now()
		testutil.Equal(t, h.Get("/health").Status, http.StatusOK, "status")
		if waited := time.Since(start); waited > allowedDelay {
			t.Errorf("it took %v", waited)
		}
	})
}

func TestAProbeGetsPastUploadsThatNeverEnd(t *testing.T) {
	onPipes(t, Options{descriptors: fewDescriptors}, func(t *testing.T, h *harness) {
		for range fewConnections {
			c := h.dial(t)
			defer c.Close()
			go func() {
				_, err := io.WriteString(c, "POST /tokenize HTTP/1.1\r\nHost: test\r\nContent-Length: 4000000\r\n\r\n")
				for ; err == nil; time.Sleep(300 * time.Millisecond) {
					_, err = c.Write(make([]byte, call.ChunkBytes))
				}
			}()
		}
		synctest.Wait()
		start := time.Now()
		testutil.Equal(t, h.Get("/health").Status, http.StatusOK, "status")
		testutil.Equal(t, time.Since(start), time.Second, "the wait")
	})
}

func TestWhenEveryConnectionWorks(t *testing.T) {
	for _, hogging := range streamingRoutes {
		onPipes(t, Options{APIKeys: testutil.TempFile(t, "keys.yaml", threeKeys), descriptors: fewDescriptors}, func(t *testing.T, h *harness) {
			h.gate.hold(anyStep)
			answers := make(chan answer, fewWorking)
			for range fewWorking {
				client, ctx := h.another(t, "batch-sesame")
				go func() { answers <- request{route: hogging, prompt: "go", n: 1, tokens: 2}.send(ctx, client) }()
			}
			h.waitQueued(t, fewWorking)
			time.Sleep(time.Second)
			h.checkProbes(t, true, true)

			start := time.Now()
			client, ctx := h.another(t, "batch-sesame")
			for _, p := range allProtocols {
				r := client.Send(ctx, p, "", "go", nil).Fails(t, "QUEUE_FULL", http.StatusTooManyRequests, codes.ResourceExhausted, "14 connections")
				testutil.Equal(t, r.Retry, true, "retry")
			}
			for _, way := range allWays {
				client.askV2(ctx, way, asking("go", nil)).fails(t, "QUEUE_FULL", http.StatusTooManyRequests, codes.ResourceExhausted)
			}
			testutil.Equal(t, time.Since(start) < time.Second, true, "all were refused within a second")

			client, ctx = h.another(t, "chat-sesame")
			other := client.Start(ctx, chatRoute, "", "go", obj{"max_tokens": 1})
			time.Sleep(200 * time.Millisecond)
			h.gate.open()
			(<-other).OK(t)
			outcomes := map[string]int{}
			for range fewWorking {
				got := <-answers
				testutil.NoError(t, got.broken, got.malformed)
				outcomes[got.code]++
			}
			testutil.Equal(t, outcomes, map[string]int{"": fewWorking - 1, "QUEUE_FULL": 1}, "the first caller's requests")
		})
	}
}

func TestStalledReadersGiveWay(t *testing.T) {
	for name, stall := range map[string]func(*testing.T, *harness){
		"HTTP": func(t *testing.T, h *harness) {
			testutil.Must(io.WriteString(h.dial(t), rawPost("/v1/completions", "", obj{"prompt": strings.Repeat("z", 2000), "echo": true, "n": 64, "max_tokens": 1})))
		},
		"gRPC": func(t *testing.T, h *harness) {
			reply := h.largeReply(t, inferMethods[0], 128<<10)
			t.Cleanup(func() { _ = reply.Body.Close() })
		},
	} {
		t.Run(name, func(t *testing.T) {
			onPipes(t, Options{descriptors: fewDescriptors}, func(t *testing.T, h *harness) {
				for range fewWorking {
					stall(t, h)
				}
				time.Sleep(4 * time.Second)
				testutil.Equal(t, h.metric(t, "penstock_connections_working"), fewWorking, "connections at work")
				h.checkServes(t, "")
			})
		})
	}
}

func TestFewConnectionsMayHoldLargeHeaders(t *testing.T) {
	onPipes(t, Options{}, func(t *testing.T, h *harness) {
		large := "GET /health HTTP/1.1\r\nHost: test\r\nCookie: " + strings.Repeat("a", 60<<10)
		for range 300 {
			testutil.Must(io.WriteString(h.dial(t), large))
		}
		time.Sleep(time.Second)
		testutil.Equal(t, h.metric(t, "penstock_connections_evicted_total"), 300-256, "closed")
		c := h.dial(t)
		testutil.Must(io.WriteString(c, large+"\r\n\r\n"))
		testutil.Equal(t, c.reply(t).Status, http.StatusOK, "large headers that end")
	})
}

func TestPipelinedHeadersCountAsAnyOthers(t *testing.T) {
	for _, size := range []int{2 << 10, 60 << 10} { // within net/http's buffer, and beyond it
		onPipes(t, Options{}, func(t *testing.T, h *harness) {
			h.gate.hold(anyStep)
			sent := rawPost("/v1/completions", "", obj{"prompt": "go", "max_tokens": 1}) + "GET /health HTTP/1.1\r\nCookie: " + strings.Repeat("a", size)
			for range 300 {
				c := h.dial(t)
				testutil.Must(io.WriteString(c, sent))
				go func() { _, _ = io.Copy(io.Discard, c) }()
			}
			synctest.Wait()
			h.gate.open()
			time.Sleep(time.Second)
			testutil.Equal(t, h.metric(t, "penstock_connections_evicted_total"), 300-256, "closed")
		})
	}
}

func TestARefusedBodyIsNotTakenForHeaders(t *testing.T) {
	onPipes(t, Options{APIKey: testKey}, func(t *testing.T, h *harness) {
		for range 300 {
			c := h.dial(t)
			testutil.Must(io.WriteString(c, "POST /tokenize HTTP/1.1\r\nHost: test\r\nContent-Length: 20000\r\n\r\n"))
			testutil.Equal(t, c.reply(t).Status, http.StatusUnauthorized, "status")
			testutil.Must(c.Write(make([]byte, 2000)))
		}
		time.Sleep(time.Second)
		testutil.Equal(t, h.metric(t, "penstock_connections_evicted_total"), 0, "closed")
	})
}

// longRequests has one for each HTTP route that generates.
func longRequests() map[string]string {
	sampling := obj{"max_tokens": 2000, "ignore_eos": true}
	infer, _ := asking("go", sampling).body(false)
	all := map[string]string{
		"infer":           rawPost(v2Path+"/infer", "", infer),
		"generate":        rawPost(v2Path+"/generate", "", asking("go", sampling).inputs),
		"generate_stream": rawPost(v2Path+"/generate_stream", "", asking("go", sampling).inputs),
	}
	for _, p := range allProtocols {
		if path, body := p.Request("go", sampling); !p.GRPC {
			all[p.Name] = rawPost(path, "", body)
		}
	}
	return all
}

func TestAClosedConnectionIsNoticedWhateverWasSent(t *testing.T) {
	withAndWithoutTLS(t, func(t *testing.T, config *tls.Config) {
		onPipes(t, Options{TLS: config}, func(t *testing.T, h *harness) {
			for route, request := range longRequests() {
				for _, sent := range []struct{ before, after string }{
					{after: "\r\n"}, {after: request}, {after: strings.Repeat("junk", 64<<10)}, {before: healthProbe, after: "\r\n"},
				} {
					held, c := h.gate.hold(anyStep), h.dial(t)
					testutil.Must(io.WriteString(c, sent.before+request))
					go func() { _, _ = io.Copy(io.Discard, c) }()
					<-held
					steps := h.gate.stepCount()
					testutil.Must(io.WriteString(c, sent.after))
					synctest.Wait()
					_ = c.Close()
					synctest.Wait()
					h.gate.open()
					h.waitIdle(t)
					if more := h.gate.stepCount() - steps; more > 3 {
						t.Errorf("%s, then %.20q: %d more steps ran", route, sent.after, more)
					}
				}
			}
		})
	})
}

func TestAClosedGRPCConnectionIsNoticed(t *testing.T) {
	withAndWithoutTLS(t, func(t *testing.T, config *tls.Config) {
		onPipes(t, Options{TLS: config}, func(t *testing.T, h *harness) {
			for _, rpc := range []route{predictRPC, generateRPC, inferRawRPC, inferStreamRPC} {
				var conn net.Conn
				client := newClient("", h.Conn.Target(), func(ctx context.Context, address string) (_ net.Conn, err error) {
					conn, err = h.network.dial(ctx, address)
					return conn, err
				})
				held := h.gate.hold(anyStep)
				go request{route: rpc, prompt: "go", n: 1, tokens: 2000}.send(t.Context(), client)
				<-held
				synctest.Wait()
				testutil.Must(io.WriteString(conn, "\r\n")) // the start of a frame
				testutil.NoError(t, conn.Close())
				synctest.Wait()
				testutil.Equal(t, h.latestContext().Err(), context.Canceled, "the call's context")
				client.Close()
				h.gate.open()
				h.waitIdle(t)
			}
		})
	})
}

// On a real socket, a close waits behind whatever the server has not read.
func TestAClosedSocketIsNoticedBehindMoreJunkThanIsKept(t *testing.T) {
	h := endless(t, Options{})
	held, c := h.gate.hold(anyStep), h.dial(t)
	testutil.Must(io.WriteString(c, longRequests()["predict"]))
	<-held
	ctx := h.latestContext()
	testutil.Must(c.Write(make([]byte, 40<<20)))
	testutil.NoError(t, ctx.Err(), c.Close())
	testutil.WaitFor(t, "the request to be cancelled", func() bool { return ctx.Err() != nil })
}

func TestPipelinedRequestsAreAnswered(t *testing.T) {
	withAndWithoutTLS(t, func(t *testing.T, config *tls.Config) {
		onPipes(t, Options{TLS: config}, func(t *testing.T, h *harness) {
			ask := func(prompt string, padding int) string {
				return rawPost("/v1/completions", "", obj{"prompt": prompt, "echo": true, "max_tokens": 1, "user": strings.Repeat("a", padding)})
			}
			held, c := h.gate.hold(anyStep), h.dial(t)
			testutil.Must(io.WriteString(c, ask("one", 0)))
			<-held
			third := ask("three", 0)
			testutil.Must(io.WriteString(c, "\r\n"+ask("two", 1<<20)+healthProbe+third[:20]))
			h.gate.open()
			for _, want := range []string{"onehi", "twohi", "ready"} {
				testutil.Contains(t, string(c.reply(t).Body), want)
			}
			testutil.Must(io.WriteString(c, third[20:]))
			testutil.Equal(t, bytes.Contains(c.reply(t).Body, []byte("threehi")), true, "the last is answered")
		})
	})
}
