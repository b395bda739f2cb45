//go:build clients

package clients_test

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"io"
	"os/exec"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

// grpcurl is given no .proto file, so all it knows comes by reflection.
func grpcurl(t *testing.T, s server, request object, words ...string) *exec.Cmd {
	t.Helper()
	args := []string{"-plaintext"}
	if s.Cert != "" {
		args = []string{"-cacert", s.Cert}
	}
	if s.Key != "" {
		args = append(args, "-H", "authorization: Bearer "+s.Key)
	}
	if request != nil {
		args = append(args, "-d", string(testutil.Must(json.Marshal(request))))
	}
	return command(t, tool(t, "bin/grpcurl"), append(append(args, s.GRPC), words...)...)
}

func testGRPCurl(t *testing.T, target target) {
	const predict = "penstock.v1.Inference/Predict"
	s := target.Generator
	request := func(parameters object) object {
		return object{"instances": []object{{"text": target.Prompt}}, "parameters": parameters}
	}
	type piece struct {
		Text string `json:"text"`
	}

	t.Run("reflection", func(t *testing.T) {
		testutil.Contains(t, mustRun(t, grpcurl(t, s, nil, "describe")), "rpc Predict", "rpc Generate", "rpc Check", "rpc ModelStreamInfer")
		testutil.Contains(t, mustRun(t, grpcurl(t, s, nil, "grpc.health.v1.Health/Check")), `"SERVING"`)
		testutil.Contains(t, mustRun(t, grpcurl(t, s, object{"name": s.Model}, "inference.GRPCInferenceService/ModelMetadata")), `"text_input"`)
	})

	t.Run("predict", func(t *testing.T) {
		var reply struct {
			Predictions []piece `json:"predictions"`
		}
		out := mustRun(t, grpcurl(t, s, request(object{"max_output_tokens": outputTokens, "temperature": 0}), predict))
		testutil.NoError(t, json.Unmarshal([]byte(out), &reply))
		testutil.Equal(t, reply.Predictions[0].Text, target.Greedy, "text")
	})

	t.Run("generate", func(t *testing.T) {
		out := mustRun(t, grpcurl(t, s, request(object{"max_output_tokens": outputTokens, "seed": seed}), "penstock.v1.Inference/Generate"))
		var text strings.Builder
		for messages := jsontext.NewDecoder(strings.NewReader(out)); ; {
			var message piece
			err := json.UnmarshalDecode(messages, &message)
			if errors.Is(err, io.EOF) {
				break
			}
			testutil.NoError(t, err)
			text.WriteString(message.Text)
		}
		testutil.Equal(t, text.String(), target.Seeded, "text")
	})

	t.Run("errors", func(t *testing.T) {
		wantFailure(t, grpcurl(t, s, request(object{"top_p": 2}), predict), "Code: InvalidArgument", badTopP, `"reason": "INVALID_REQUEST"`)
		if stranger := s; s.Key != "" {
			stranger.Key = ""
			wantFailure(t, grpcurl(t, stranger, nil, "list"), "Unauthenticated")
		}
	})
}
