package server

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/server/internal/wire"
)

var lengthy = obj{"max_tokens": 40, "ignore_eos": true}

func sendOn(t *testing.T, stream v2Stream, id string, ask v2Ask) {
	t.Helper()
	ask.id = id
	if err := stream.Send(ask.message(true)); err != nil {
		t.Fatal(err)
	}
}

func TestV2TextArrivesBeforeTheEnd(t *testing.T) {
	h := scripted(t, "Hel", "lo")
	second := reaches(len(h.tokenize(t, obj{"prompt": "Say: "})))

	h.gate.hold(second)
	reply := testutil.Must(h.HTTP.Post(h.URL+v2Path+"/generate_stream", "", strings.NewReader(`{"text_input": "Say: "}`))) //nolint:bodyclose // it is, on the next line
	defer reply.Body.Close()
	events := bufio.NewReader(reply.Body)
	start, rest, _ := strings.Cut(testutil.Must(events.ReadString('\n')), `"reply_id":"`)
	_, end, _ := strings.Cut(rest, `",`)
	testutil.Equal(t, start+end, `data: {"model_name":"`+testModel+`","model_version":"1","version":"`+h.version(t)+`","text_output":"Hel"}`+"\n", "first event")
	h.gate.open()
	testutil.Equal(t, strings.Contains(string(testutil.Must(io.ReadAll(events))), `"text_output":"lo"`), true, "the rest comes")

	h.gate.hold(second)
	stream := testutil.Must(h.v2RPC().ModelStreamInfer(t.Context()))
	sendOn(t, stream, "a", v2Ask{inputs: obj{"text_input": "Say: ", "stream": true}})
	first := testutil.Must(stream.Recv()).GetInferResponse()
	testutil.Equal(t, first.GetRawOutputContents(), [][]byte{lengthPrefixed("Hel")}, "first response")
	if final := first.GetParameters()[finalParameter]; final == nil || final.GetBoolParam() {
		t.Errorf("the first response's %s is %v", finalParameter, final)
	}
	h.gate.open()
	testutil.Equal(t, testutil.Must(receiveFinals(stream, 1))["a"].ok(t)[0]["text_output"], []any{"lo"}, "next response")
}

func TestV2RequestsShareAStream(t *testing.T) {
	const requests = 6
	h := solo(t)
	sampling := func(i int) obj { return obj{"seed": i, "max_tokens": 3 + i, "logprobs": 0} }
	stream := testutil.Must(h.v2RPC().ModelStreamInfer(t.Context()))
	h.gate.hold(anyStep)
	for i := range requests {
		sendOn(t, stream, strconv.Itoa(i), asking("Hi", sampling(i)).with(everyOutput).with(obj{"stream": i%2 == 0}))
	}
	h.waitQueued(t, requests)
	sendOn(t, stream, "bad", asking("Hi", obj{"top_p": 2}))
	testutil.Must(receiveFinals(stream, 1))["bad"].invalid(t, "top_p")
	if err := stream.CloseSend(); err != nil {
		t.Fatal(err)
	}
	h.gate.open()
	answers := testutil.Must(receiveFinals(stream, requests))
	if _, err := stream.Recv(); !errors.Is(err, io.EOF) {
		t.Fatalf("the stream ended with %v", err)
	}
	testutil.Equal(t, []float64{h.metric(t, `penstock_requests_total{code="OK"}`), h.metric(t, `penstock_requests_total{code="INVALID_REQUEST"}`)}, []float64{requests, 1}, "counted")
	testutil.Equal(t, strings.Count(h.log.String(), "ModelStreamInfer"), requests+1, "logged")
	testutil.Equal(t, h.bytesHeld(), 0, "bytes held")
	for i := range requests {
		joined(t, answers[strconv.Itoa(i)].ok(t)).SameAs(t, h.Ask(t, completionsRoute, "Hi", sampling(i)))
	}
}

func TestV2StreamBoundsItsRequests(t *testing.T) {
	h := tiny(t, engine.Options{})
	stream := testutil.Must(h.v2RPC().ModelStreamInfer(t.Context()))
	h.gate.hold(anyStep)
	for i := range maxStreamRequests {
		sendOn(t, stream, strconv.Itoa(i), asking("Hi", obj{"max_tokens": 1}))
	}
	h.waitQueued(t, maxStreamRequests)
	held := h.bytesHeld()
	sendOn(t, stream, "bad", asking("Hi", obj{"top_p": 2}))
	testutil.WaitFor(t, "the next request to be read", func() bool { return h.bytesHeld() > held })
	h.Get("/health") // time enough to refuse it, had it been started
	testutil.Equal(t, strings.Contains(h.log.String(), "INVALID_REQUEST"), false, "refused while the stream is full")
	h.gate.open()
	for id, answer := range testutil.Must(receiveFinals(stream, maxStreamRequests+1)) {
		if id == "bad" {
			answer.invalid(t, "top_p")
		} else {
			answer.only(t)
		}
	}
}

func TestV2CancellingFreesPages(t *testing.T) {
	h := tiny(t, engine.Options{})
	eachWay(t, allWays, func(t *testing.T, way v2Way) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		before := strings.Count(h.log.String(), "CANCELLED")
		held := h.gate.hold(reaches(10))
		done := make(chan *v2Answer)
		go func() { done <- h.askV2(ctx, way, asking("Hi", lengthy).with(obj{"stream": way.manyMessages})) }()
		<-held
		steps := h.gate.stepCount()
		cancel()
		<-done
		awaitCancellations(h.latestContext(), t)
		h.gate.open()
		h.waitIdle(t)
		testutil.WaitFor(t, "the request to be logged as cancelled", func() bool { return strings.Count(h.log.String(), "CANCELLED") == before+1 })
		if more := h.gate.stepCount() - steps; more > 3 {
			t.Errorf("it ran for %d more steps", more)
		}
	})
}

func TestV2LateFailureEndsTheRequest(t *testing.T) {
	eachWay(t, streamingWays, func(t *testing.T, way v2Way) {
		h := listen(t).load(t, fixture.Tiny(t, "llama"), engine.Options{})
		held := h.gate.hold(reaches(10))
		go func() {
			<-held
			h.gate.openWith(errors.New("the device caught fire"))
		}()
		answer := h.askV2(t.Context(), way, asking("Hi", lengthy).with(obj{"stream": true}))
		answer.fails(t, "INTERNAL", http.StatusOK, codes.Internal, "request id")
		testutil.Equal(t, len(answer.responses) > 0, true, "text came first")
	})
}

func TestV2QueueErrorsKeepTheirStatus(t *testing.T) {
	h := tiny(t, engine.Options{MaxQueue: 1})
	held := h.gate.hold(anyStep)
	first := h.Start(t.Context(), predictRoute, "", "Hi", lengthy)
	<-held
	second := h.Start(t.Context(), predictRoute, "", "Hi", lengthy)
	h.waitQueued(t, 2)
	eachWay(t, allWays, func(t *testing.T, way v2Way) {
		h.askV2(t.Context(), way, asking("Hi", nil).with(obj{"stream": way.manyMessages})).fails(t, "QUEUE_FULL", http.StatusTooManyRequests, codes.ResourceExhausted)
	})
	h.gate.open()
	(<-first).OK(t)
	(<-second).OK(t)
}

func TestV2TooLarge(t *testing.T) {
	h := tiny(t, engine.Options{})
	ask := v2Ask{inputs: obj{"text_input": strings.Repeat("a", wire.MaxRequestBytes)}}
	eachWay(t, []v2Way{inferBinary, inferRawRPC, inferStreamRPC}, func(t *testing.T, way v2Way) {
		h.askV2(t.Context(), way, ask).fails(t, "REQUEST_TOO_LARGE", http.StatusRequestEntityTooLarge, codes.ResourceExhausted)
	})
	testutil.Equal(t, h.metric(t, `penstock_requests_total{code="REQUEST_TOO_LARGE"}`), 3, "counted")
}

func TestV2ShutdownWaitsForRequestsNotStreams(t *testing.T) {
	h := listen(t).load(t, fixture.Tiny(t, "llama"), engine.Options{})
	stream := testutil.Must(h.v2RPC().ModelStreamInfer(t.Context()))
	held := h.gate.hold(anyStep)
	sendOn(t, stream, "accepted", asking("Hi", lengthy).with(obj{"return_num_output_tokens": true}))
	<-held
	stopped := make(chan error)
	go func() { stopped <- h.server.Shutdown(context.Background()) }()
	testutil.WaitFor(t, "draining", func() bool { return h.Get("/health").Status != http.StatusOK })

	sendOn(t, stream, "late", asking("Hi", nil))
	testutil.Must(receiveFinals(stream, 1))["late"].fails(t, "NOT_READY", http.StatusServiceUnavailable, codes.Unavailable)
	h.gate.open()
	testutil.Equal(t, testutil.Must(receiveFinals(stream, 1))["accepted"].only(t)["num_output_tokens"], []any{40.0}, "tokens")
	testutil.NoError(t, <-stopped)
}
