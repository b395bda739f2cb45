package server

import (
	"bytes"
	"encoding/base64"
	"math/rand/v2"
	"net/http"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding/gzip"
	"google.golang.org/grpc/status"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/proto/inference"
	penstockv1 "github.com/penstock-llm/penstock/proto/penstock/v1"
	"github.com/penstock-llm/penstock/server/internal/call"
	"github.com/penstock-llm/penstock/server/internal/wire"
)

func TestABodyThatPowerShellSaved(t *testing.T) {
	h := scripted(t, "hi")
	for path, c := range map[string]struct{ body, want string }{
		predictPath:          {`{"instances": [{"text": "café"}], "parameters": {"details": true}}`, `"model_input":"café"`},
		completionsPath:      {`{"prompt": "café", "echo": true}`, `"text":"caféhi"`},
		v2Path + "/generate": {`{"text_input": "café"}`, `"text_output":"caféhi"`},
		v2Path + "/infer":    {`{"inputs": [{"name": "text_input", "datatype": "BYTES", "shape": [1], "data": ["café"]}]}`, `["caféhi"]`},
	} {
		for _, order := range []unicode.Endianness{unicode.LittleEndian, unicode.BigEndian} {
			saved := testutil.Must(unicode.UTF16(order, unicode.UseBOM).NewEncoder().Bytes([]byte(c.body + "\r\n")))
			if got := testutil.Must(h.Do(t.Context(), http.MethodPost, path, bytes.NewReader(saved), nil)).Body; !strings.Contains(string(got), c.want) {
				t.Errorf("%s gave %s, want %s", path, got, c.want)
			}
		}
	}
}

func TestASlipInABodyIsNamedWithItsLine(t *testing.T) {
	h := scripted(t, "hi")
	for body, want := range map[string][]string{
		"{\n\"prompt\": \"a\",\n}":                 {"a comma follows the last item", "line 2"},
		"{\n\n// mine\n\"prompt\": \"a\"}":         {"it has a comment", "line 3"},
		"{'prompt': 'a'}":                          {"straight double quotes", "line 1"},
		"{\"prompt\": \"a\",\n\"stream\": True}":   {"stream is not valid JSON", "Python's True", "line 2"},
		"{\"prompt\": \"a\",\n\"stop\": [\"b\",]}": {"a comma follows the last item", "line 2"},
	} {
		completionsRoute.Read(testutil.Must(h.Do(t.Context(), http.MethodPost, completionsPath, strings.NewReader(body), nil))).Invalid(t, want...)
	}
}

func TestAStreamTakesAMessageWhoseTwoFormsAreAboveTheLimit(t *testing.T) {
	noise := make([]byte, wire.MaxRequestBytes/2)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise) // it never fails
	stream := testutil.Must(scripted(t, "hi").v2RPC().ModelStreamInfer(t.Context(), grpc.UseCompressor(gzip.Name)))
	sendOn(t, stream, "large", asking(base64.StdEncoding.EncodeToString(noise), obj{"max_input_tokens": 8}))
	testutil.Must(receiveFinals(stream, 1))["large"].ok(t)
}

func TestCompressedMessages(t *testing.T) {
	h, zipped := scripted(t, "hi"), grpc.UseCompressor(gzip.Name)
	predict := func(text string) (*penstockv1.PredictResponse, error) {
		return penstockv1.NewInferenceClient(h.Conn).Predict(t.Context(), &penstockv1.PredictRequest{Instances: []*penstockv1.Instance{{Text: &text}}}, zipped)
	}
	testutil.Equal(t, testutil.Must(predict("a")).GetPredictions()[0].GetText(), "hi", "the reply")
	_, err := predict(strings.Repeat("a", wire.MaxRequestBytes))
	testutil.Equal(t, status.Code(err), codes.ResourceExhausted, "a large message")
	_, err = h.v2RPC().ModelReady(t.Context(), &inference.ModelReadyRequest{Name: strings.Repeat("a", call.ChunkBytes)}, zipped)
	testutil.Equal(t, status.Code(err), codes.ResourceExhausted, "a large probe")
	testutil.WaitFor(t, "the messages to be released", func() bool { return h.bytesHeld() == 0 })
}
