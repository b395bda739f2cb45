package server

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json/v2"
	"fmt"
	"io"
	"net"
	"net/http"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/proto/inference"
	penstockv1 "github.com/penstock-llm/penstock/proto/penstock/v1"
	"github.com/penstock-llm/penstock/server/internal/call"
	"github.com/penstock-llm/penstock/server/internal/grpcserve"
	"github.com/penstock-llm/penstock/server/internal/httpserve"
	"github.com/penstock-llm/penstock/server/internal/serving"
)

// rawClient sends and reads only what a test tells it to.
type rawClient struct {
	net.Conn
	reader *bufio.Reader
}

func (h *harness) dial(t *testing.T) rawClient {
	conn := testutil.Must(h.network.dial(t.Context(), strings.TrimPrefix(h.URL, "http://")))
	t.Cleanup(func() { _ = conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(5 * time.Minute)) // only turns a hang into a message
	return rawClient{conn, bufio.NewReader(conn)}
}

func (c rawClient) post(t *testing.T, path, headers string, length int, body string) {
	t.Helper()
	if _, err := fmt.Fprintf(c, "POST %s HTTP/1.1\r\nHost: test\r\n%sContent-Length: %d\r\n\r\n%s", path, headers, length, body); err != nil {
		t.Fatal(err)
	}
}

func (c rawClient) reply(t *testing.T) response {
	t.Helper()
	reply, err := http.ReadResponse(c.reader, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer reply.Body.Close()
	return response{Status: reply.StatusCode, Header: reply.Header, Body: testutil.Must(io.ReadAll(reply.Body))}
}

// endless serves a model whose replies are long enough to fill any buffer.
func endless(t *testing.T, o Options) *harness {
	t.Helper()
	return listenWith(t, o).load(t, endlessModel(t), engine.Options{KVPages: 1 << 14})
}

// stall starts a stream on each port that nobody reads. The model goes on until it is stopped.
func (h *harness) stall(t *testing.T) (rpcEnd func() error) {
	t.Helper()
	body := string(testutil.Must(json.Marshal(obj{"prompt": "go", "stream": true, "ignore_eos": true, "n": 2})))
	h.dial(t).post(t, "/v1/completions", "", len(body), body)

	request := &penstockv1.PredictRequest{Parameters: &penstockv1.Parameters{IgnoreEos: new(true), Seed: new(int64(1)), Temperature: new(1e3)}}
	for range 64 {
		request.Instances = append(request.Instances, &penstockv1.Instance{Text: new("go")})
	}
	request.Parameters.MaxOutputTokens = new(int64(8000))
	stream := testutil.Must(penstockv1.NewInferenceClient(h.Conn).Generate(t.Context(), request))
	h.waitQueued(t, 65)
	return func() error {
		for {
			if _, err := stream.Recv(); err != nil {
				return err
			}
		}
	}
}

func TestAStalledReaderIsCutOff(t *testing.T) {
	onOwnClock(t, func(t *testing.T, h *harness) {
		rpcEnd := h.stall(t)
		time.Sleep(defaultClientTimeout - time.Second)
		testutil.Equal(t, h.engine.Stats().Running, 65, "running before the timeout")
		h.Ask(t, completionsStream, "go", obj{"max_tokens": 5}).OK(t)
		h.checkHealthy(t)
		testutil.WaitFor(t, "both to be counted", func() bool { return strings.Count(h.log.String(), "CANCELLED") == 2 })
		if err := rpcEnd(); status.Code(err) != codes.Canceled || !strings.Contains(err.Error(), "took no data") {
			t.Errorf("the stream ended with %v", err)
		}
	})
}

// largeReply starts a call whose one reply repeats its text, and gives that reply's body to read.
func (h *harness) largeReply(t *testing.T, method string, textBytes int) *http.Response {
	t.Helper()
	ask := v2Ask{inputs: obj{"text_input": strings.Repeat("z", textBytes/128)}, parameters: obj{"n": 128, "max_tokens": 1}}
	message := testutil.Must(proto.Marshal(ask.message(true)))
	return h.startRPC(t, method, bytes.NewReader(append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(message))), message...)))
}

var inferMethods = []string{inference.GRPCInferenceService_ModelInfer_FullMethodName, inference.GRPCInferenceService_ModelStreamInfer_FullMethodName}

func TestAnUnreadReplyIsDroppedWithItsConnection(t *testing.T) {
	for _, method := range inferMethods {
		onOwnClock(t, func(t *testing.T, h *harness) {
			reply := h.largeReply(t, method, 8*call.ChunkBytes)
			defer reply.Body.Close()
			time.Sleep(defaultClientTimeout + time.Second)
			testutil.Equal(t, h.metric(t, `penstock_requests_total{code="CANCELLED"}`), 1, "cancelled")
			testutil.Equal(t, h.bytesHeld(), 0, "bytes held")
			if got, err := io.ReadAll(reply.Body); err == nil {
				t.Errorf("%s kept all %d bytes for its client", method, len(got))
			}
		})
	}
}

// readSlowly takes some bytes after each pause, and counts them.
func readSlowly(from io.Reader, each int64, pause time.Duration) (total int) {
	for {
		time.Sleep(pause)
		n, err := io.CopyN(io.Discard, from, each)
		if total += int(n); err != nil {
			return total
		}
	}
}

func TestSlowSendersTimeOut(t *testing.T) {
	onOwnClock(t, func(t *testing.T, h *harness) {
		start := time.Now()
		headers, body, unwanted := h.dial(t), h.dial(t), h.dial(t)
		testutil.Must(io.WriteString(headers, "POST /v1/completions HTTP/1.1\r\n"))
		body.post(t, "/v1/completions", "", 100, `{"prompt"`)
		unwanted.post(t, "/nowhere", "", 100, "")
		silent := testutil.Must(h.network.dial(t.Context(), h.Conn.Target()))
		defer silent.Close()

		testutil.Equal(t, unwanted.reply(t).Status, http.StatusNotFound, "status")
		completionsRoute.Read(body.reply(t)).Fails(t, "REQUEST_TIMEOUT", http.StatusRequestTimeout, 0)
		testutil.Equal(t, time.Since(start), defaultClientTimeout, "time allowed")
		for _, closed := range []io.Reader{headers, body, unwanted, silent} {
			testutil.Must(io.ReadAll(closed))
		}
		for _, sent := range [][]byte{nil, append(binary.BigEndian.AppendUint32([]byte{0}, 100), "some"...)} {
			testutil.Equal(t, h.rawRPC(t, sent), fmt.Sprint(int(codes.DeadlineExceeded)), "gRPC status")
		}
		testutil.Equal(t, h.rawRPC(t, []byte{0, 255, 255, 255, 255}), fmt.Sprint(int(codes.ResourceExhausted)), "a message that is only claimed")
		testutil.WaitFor(t, "their bytes to be released", func() bool { return h.bytesHeld() == 0 })
	})
}

// startRPC is a gRPC client that takes little more of a reply than is read.
func (h *harness) startRPC(t *testing.T, method string, body io.Reader) *http.Response {
	t.Helper()
	transport := h.HTTP.Transport.(*http.Transport).Clone()
	transport.Protocols, transport.HTTP2 = &http.Protocols{}, &http.HTTP2Config{MaxReceiveBufferPerStream: call.ChunkBytes / 8}
	transport.Protocols.SetUnencryptedHTTP2(true)
	t.Cleanup(transport.CloseIdleConnections)
	request := testutil.Must(http.NewRequest(http.MethodPost, "http://"+h.Conn.Target()+method, body))
	request.Header.Set("Content-Type", "application/grpc")
	reply, err := transport.RoundTrip(request)
	if err != nil {
		t.Fatal(err)
	}
	return reply
}

// rawRPC sends the start of a call's body, and then nothing, and returns the status.
func (h *harness) rawRPC(t *testing.T, sent []byte) string {
	t.Helper()
	body, rest := io.Pipe()
	defer rest.Close()
	go func() { _, _ = rest.Write(sent) }()
	reply := h.startRPC(t, penstockv1.Inference_Predict_FullMethodName, body)
	defer reply.Body.Close()
	_, _ = io.ReadAll(reply.Body)
	return reply.Header.Get("Grpc-Status") + reply.Trailer.Get("Grpc-Status")
}

func TestWaitingIsNotSlowness(t *testing.T) {
	onOwnClock(t, func(t *testing.T, h *harness) {
		pending := h.holdRequests(t, 3)
		time.Sleep(4 * defaultClientTimeout)
		h.gate.open()
		for _, done := range pending {
			(<-done).OK(t)
		}
	})
}

// holdRequests starts one on every protocol, and holds them until the gate opens.
func (h *harness) holdRequests(t *testing.T, tokens int) (pending []<-chan result) {
	t.Helper()
	h.gate.hold(anyStep)
	for _, p := range allProtocols {
		pending = append(pending, h.Start(t.Context(), p, "", "go", obj{"ignore_eos": true, "max_tokens": tokens}))
	}
	h.waitQueued(t, len(pending))
	return pending
}

// slowParser is a dialect that takes until done to parse a body.
type slowParser struct{ begun, done chan struct{} }

func (slowParser) Services() []grpcserve.Service { return nil }

func (d slowParser) Routes() []httpserve.Route {
	return []httpserve.Route{httpserve.Post("/slow", "slow", func(w *httpserve.Exchange, r *http.Request) error {
		_, err := w.ReadBody(r)
		d.begun <- struct{}{}
		<-d.done
		return err
	})}
}

func TestOnlySoManyParseAtOnce(t *testing.T) {
	parser := slowParser{make(chan struct{}), make(chan struct{})}
	h := listenOn(t, Options{}, loopback{}, func(*serving.Models) dialect { return parser }).load(t, endlessModel(t), engine.Options{})
	var parsing sync.WaitGroup
	defer parsing.Wait()
	finishParsing := sync.OnceFunc(func() { close(parser.done) })
	defer finishParsing()
	for range runtime.GOMAXPROCS(0) {
		parsing.Go(func() { h.Post("/slow", "{}") })
		<-parser.begun
	}
	waiting := []<-chan result{h.Start(t.Context(), chatRoute, "", "go", obj{"max_tokens": 1}), h.Start(t.Context(), predictRPC, "", "go", obj{"max_tokens": 1})}
	h.checkProbes(t, true, true)
	h.Ask(t, completionsRoute, "go", obj{"max_tokens": 1, "user": strings.Repeat("a", 4*call.ChunkBytes)}).OK(t)
	testutil.Equal(t, h.engine.Stats().GeneratedTokens, int64(1), "tokens of the large request alone")
	finishParsing()
	for _, done := range waiting {
		(<-done).OK(t)
	}
}

func TestADeadlineFreesItsPages(t *testing.T) {
	for _, queued := range []bool{true, false} {
		onOwnClock(t, func(t *testing.T, h *harness) {
			if queued {
				h.gate.hold(anyStep)
			}
			ctx, cancel := context.WithTimeout(t.Context(), 10*stepTime)
			defer cancel()
			testutil.Equal(t, h.Send(ctx, predictRPC, "", "go", obj{"ignore_eos": true}).RPCCode, codes.DeadlineExceeded, "status")
			h.gate.open()
			time.Sleep(3 * stepTime)
			testutil.Equal(t, h.engine.Stats().PagesUsed, 0, "pages")
			h.checkHealthy(t)
		})
	}
}
