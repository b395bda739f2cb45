package server

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/proto/inference"
)

// The protocol's names and limits, as the manual gives them.
const (
	finalParameter    = "triton_final_response"
	jsonLengthHeader  = "Inference-Header-Content-Length"
	maxStreamRequests = 1024
	maxParameters     = 256
	maxV2IDBytes      = 1024
	maxTensors        = 32
	maxRank           = 8
)

const v2Path = "/v2/models/" + testModel

// v2Way is one way to send a request of the Open Inference Protocol.
type v2Way struct {
	name                 string
	route                string // empty for gRPC
	binary, manyMessages bool
}

var (
	inferJSON      = v2Way{name: "infer JSON", route: "infer"}
	inferBinary    = v2Way{name: "infer binary", route: "infer", binary: true}
	generateRoute  = v2Way{name: "generate", route: "generate"}
	generateEvents = v2Way{name: "generate_stream", route: "generate_stream", manyMessages: true}
	inferTypedRPC  = v2Way{name: "ModelInfer typed"}
	inferRawRPC    = v2Way{name: "ModelInfer raw", binary: true}
	inferStreamRPC = v2Way{name: "ModelStreamInfer", binary: true, manyMessages: true}

	tensorWays    = []v2Way{inferJSON, inferBinary, inferTypedRPC, inferRawRPC, inferStreamRPC}
	streamingWays = []v2Way{generateEvents, inferStreamRPC}
	allWays       = append([]v2Way{generateRoute, generateEvents}, tensorWays...)
)

func eachWay(t *testing.T, ways []v2Way, test func(t *testing.T, way v2Way)) {
	t.Helper()
	for _, way := range ways {
		t.Run(way.name, func(t *testing.T) { test(t, way) })
	}
}

// v2Ask is a request. An input is a bool, a string, several strings, or an obj that goes as its JSON.
type v2Ask struct {
	id         string
	inputs     obj
	parameters obj
	outputs    []string
}

// asking is a request for text alone, whole, whatever the way's defaults.
func asking(text any, sampling obj) v2Ask {
	return v2Ask{inputs: obj{"text_input": text, "sampling_parameters": sampling, "exclude_input_in_output": true, "stream": false}}
}

func (a v2Ask) with(inputs obj) v2Ask {
	a.inputs = with(a.inputs, inputs)
	return a
}

// v2Answer has each response's outputs by name, every number as a float64.
type v2Answer struct {
	responses     []map[string][]any
	shapes        map[string][]int64
	id            string
	err           error
	status        int
	rpcCode       codes.Code
	code, message string
}

func (a *v2Answer) ok(t *testing.T) []map[string][]any {
	t.Helper()
	if a.err != nil || a.code != "" || len(a.responses) == 0 {
		t.Fatalf("want success, got %+v", a)
	}
	return a.responses
}

func (a *v2Answer) only(t *testing.T) map[string][]any {
	t.Helper()
	testutil.Equal(t, len(a.ok(t)), 1, "responses")
	return a.responses[0]
}

// fails checks a row of the error table. On a gRPC stream there is no status, only the code.
func (a *v2Answer) fails(t *testing.T, code string, httpStatus int, rpcCode codes.Code, mentions ...string) {
	t.Helper()
	if a.err != nil || a.code != code || a.status != 0 && a.status != httpStatus || a.rpcCode != codes.OK && a.rpcCode != rpcCode {
		t.Fatalf("want %s (%d, %v), got %+v", code, httpStatus, rpcCode, a)
	}
	for _, word := range mentions {
		if !strings.Contains(a.message, word) {
			t.Errorf("the message %q does not mention %q", a.message, word)
		}
	}
}

func (a *v2Answer) invalid(t *testing.T, mentions ...string) {
	t.Helper()
	a.fails(t, "INVALID_REQUEST", http.StatusBadRequest, codes.InvalidArgument, mentions...)
}

func (c *apiClient) askV2(ctx context.Context, way v2Way, ask v2Ask) *v2Answer {
	switch way.route {
	case "":
		return c.sendV2RPC(ctx, way, ask.message(way.binary))
	case "infer":
		body, raw := ask.body(way.binary)
		return c.postV2(ctx, v2Path+"/infer", body, raw)
	}
	return c.postV2(ctx, v2Path+"/"+way.route, with(ask.inputs, obj{"id": ask.id, "parameters": ask.parameters}), nil)
}

func lengthPrefixed(texts ...string) (raw []byte) {
	for _, text := range texts {
		raw = append(binary.LittleEndian.AppendUint32(raw, uint32(len(text))), text...)
	}
	return raw
}

func (a v2Ask) message(raw bool) *inference.ModelInferRequest {
	message := &inference.ModelInferRequest{ModelName: testModel, Id: a.id, Parameters: map[string]*inference.InferParameter{}}
	for name, value := range a.inputs {
		in := &inference.ModelInferRequest_InferInputTensor{Name: name, Datatype: "BYTES", Contents: &inference.InferTensorContents{}}
		var texts []string
		switch value := value.(type) {
		case bool:
			in.Datatype, in.Contents.BoolContents = "BOOL", []bool{value}
		case string:
			texts = []string{value}
		case []string:
			texts = value
		default:
			texts = []string{string(testutil.Must(json.Marshal(value)))}
		}
		in.Shape = []int64{int64(len(texts) + len(in.Contents.BoolContents))}
		for _, text := range texts {
			in.Contents.BytesContents = append(in.Contents.BytesContents, []byte(text))
		}
		if raw {
			message.RawInputContents = append(message.RawInputContents, testutil.Must(binary.Append(lengthPrefixed(texts...), binary.LittleEndian, in.Contents.BoolContents)))
			in.Contents = nil
		}
		message.Inputs = append(message.Inputs, in)
	}
	for name, value := range a.parameters {
		parameter := &inference.InferParameter{}
		switch value := value.(type) {
		case bool:
			parameter.ParameterChoice = &inference.InferParameter_BoolParam{BoolParam: value}
		case int:
			parameter.ParameterChoice = &inference.InferParameter_Int64Param{Int64Param: int64(value)}
		case float64:
			parameter.ParameterChoice = &inference.InferParameter_DoubleParam{DoubleParam: value}
		case string:
			parameter.ParameterChoice = &inference.InferParameter_StringParam{StringParam: value}
		}
		message.Parameters[name] = parameter
	}
	for _, name := range a.outputs {
		message.Outputs = append(message.Outputs, &inference.ModelInferRequest_InferRequestedOutputTensor{Name: name})
	}
	return message
}

func (a v2Ask) body(binary bool) (body obj, raw []byte) {
	message := a.message(binary)
	var inputs, outputs []obj
	for i, in := range message.GetInputs() {
		input := obj{"name": in.GetName(), "datatype": in.GetDatatype(), "shape": in.GetShape()}
		switch {
		case binary:
			input["parameters"], raw = obj{"binary_data_size": len(message.RawInputContents[i])}, append(raw, message.RawInputContents[i]...)
		case in.GetDatatype() == "BOOL":
			input["data"] = in.GetContents().GetBoolContents()
		default:
			var texts []string
			for _, text := range in.GetContents().GetBytesContents() {
				texts = append(texts, string(text))
			}
			input["data"] = texts
		}
		inputs = append(inputs, input)
	}
	for _, name := range a.outputs {
		outputs = append(outputs, obj{"name": name})
	}
	return obj{"id": a.id, "inputs": inputs, "outputs": outputs, "parameters": with(a.parameters, obj{"binary_data_output": binary})}, raw
}

// requestIDIn gives the id that a context has for gRPC, so that it can name a request on any way.
func requestIDIn(ctx context.Context) string {
	sent, _ := metadata.FromOutgoingContext(ctx)
	return strings.Join(sent.Get("x-request-id"), ",")
}

// postV2 sends JSON, and raw after it unless that is nil.
func (c *apiClient) postV2(ctx context.Context, path string, body any, raw []byte) *v2Answer {
	text, header := testutil.Must(json.Marshal(body)), http.Header{"X-Request-Id": {requestIDIn(ctx)}}
	if raw != nil {
		header.Set("Inference-Header-Content-Length", strconv.Itoa(len(text)))
	}
	reply, err := c.Do(ctx, http.MethodPost, path, string(text)+string(raw), header)
	if err != nil {
		return &v2Answer{err: err}
	}
	return readV2(reply)
}

func readV2(reply response) *v2Answer {
	a := &v2Answer{status: reply.Status, shapes: map[string][]int64{}}
	switch kind, length := reply.Header.Get("Content-Type"), reply.Header.Get("Inference-Header-Content-Length"); {
	case kind == "text/event-stream":
		for event := range strings.SplitSeq(strings.TrimSuffix(string(reply.Body), "\n\n"), "\n\n") {
			a.addJSON([]byte(strings.TrimPrefix(event, "data: ")), nil)
		}
	case kind == "application/octet-stream":
		end := testutil.Must(strconv.Atoi(length))
		a.addJSON(reply.Body[:end], reply.Body[end:])
	case kind == "application/json" && length == "":
		a.addJSON(reply.Body, nil)
	default:
		a.err = fmt.Errorf("a reply has the headers %v", reply.Header)
	}
	return a
}

func (a *v2Answer) addJSON(text, raw []byte) {
	var body struct {
		ID      string `json:"id"`
		Model   string `json:"model_name"`
		Version string `json:"model_version"`
		// Our own version and id are members of a flat reply, and parameters of another.
		Hash       string            `json:"version"`
		ReplyID    string            `json:"reply_id"`
		Parameters map[string]string `json:"parameters"`
		Error      string            `json:"error"`
		Code       string            `json:"code"`
		Outputs    []struct {
			Name       string         `json:"name"`
			Datatype   string         `json:"datatype"`
			Shape      []int64        `json:"shape"`
			Data       []any          `json:"data"`
			Parameters map[string]int `json:"parameters"`
		} `json:"outputs"`
		Flat obj `json:",embed"`
	}
	a.err = errors.Join(a.err, json.Unmarshal(text, &body))
	if a.id, a.code, a.message = body.ID, body.Code, body.Error; a.code != "" {
		return
	}
	outputs := map[string][]any{}
	for name, value := range body.Flat {
		if outputs[name], _ = value.([]any); outputs[name] == nil {
			outputs[name] = []any{value}
		}
	}
	for _, output := range body.Outputs {
		outputs[output.Name], a.shapes[output.Name] = output.Data, output.Shape
		if size, isRaw := output.Parameters["binary_data_size"]; isRaw {
			outputs[output.Name], raw = parseRaw(output.Datatype, raw[:size]), raw[size:]
		}
		if output.Datatype == "FP32" { // JSON has the shortest digits that name the float32
			for i, value := range outputs[output.Name] {
				outputs[output.Name][i] = float64(float32(value.(float64)))
			}
		}
	}
	if len(raw) > 0 || body.Model == "" || body.Version != "1" {
		a.err = fmt.Errorf("%d bytes are left after %s", len(raw), text)
	}
	if len(body.Hash+body.Parameters["version"]) != 12 || body.ReplyID+body.Parameters["reply_id"] == "" {
		a.err = fmt.Errorf("there is no version or no reply_id in %s", text)
	}
	a.responses = append(a.responses, outputs)
}

func parseRaw(datatype string, raw []byte) (data []any) {
	for from := bytes.NewBuffer(raw); from.Len() > 0; {
		word := from.Next(4)
		var float float32
		switch number := binary.LittleEndian.Uint32(word); datatype {
		case "BYTES":
			data = append(data, string(from.Next(int(number))))
		case "UINT32":
			data = append(data, float64(number))
		case "FP32":
			testutil.Must(binary.Decode(word, binary.LittleEndian, &float))
			data = append(data, float64(float))
		}
	}
	return data
}

func (c *apiClient) v2RPC() inference.GRPCInferenceServiceClient {
	return inference.NewGRPCInferenceServiceClient(c.Conn)
}

func (c *apiClient) sendV2RPC(ctx context.Context, way v2Way, message *inference.ModelInferRequest) *v2Answer {
	a := &v2Answer{shapes: map[string][]int64{}}
	if !way.manyMessages {
		reply, err := c.v2RPC().ModelInfer(ctx, message)
		if err != nil {
			return refusal(err)
		}
		a.addMessage(reply)
		return a
	}
	stream, err := c.v2RPC().ModelStreamInfer(ctx)
	if err != nil {
		return refusal(err)
	}
	_, _ = stream.Send(message), stream.CloseSend() // Recv has the cause of any failure
	if c.BeforeReading != nil {
		c.BeforeReading(ctx, requestIDIn(ctx))
	}
	answers, err := receiveFinals(stream, 1)
	if err != nil {
		return refusal(err)
	}
	a = answers[message.GetId()]
	if _, err := stream.Recv(); !errors.Is(err, io.EOF) {
		a.err = fmt.Errorf("after the final response: %w", err)
	}
	return a
}

type v2Stream = grpc.BidiStreamingClient[inference.ModelInferRequest, inference.ModelStreamInferResponse]

// receiveFinals reads until so many requests have had their final responses, and gives the answers by id.
func receiveFinals(stream v2Stream, requests int) (map[string]*v2Answer, error) {
	answers := map[string]*v2Answer{}
	for requests > 0 {
		message, err := stream.Recv()
		if err != nil {
			return nil, err
		}
		reply := message.GetInferResponse()
		if answers[reply.GetId()] == nil {
			answers[reply.GetId()] = &v2Answer{shapes: map[string][]int64{}}
		}
		if a := answers[reply.GetId()]; message.GetErrorMessage() == "" {
			a.addMessage(reply)
		} else {
			a.code, a.message, _ = strings.Cut(message.GetErrorMessage(), ": ")
		}
		if reply.GetParameters()["triton_final_response"].GetBoolParam() {
			requests--
		}
	}
	return answers, nil
}

func (a *v2Answer) addMessage(reply *inference.ModelInferResponse) {
	outputs := map[string][]any{}
	for i, output := range reply.GetOutputs() {
		outputs[output.GetName()], a.shapes[output.GetName()] = parseRaw(output.GetDatatype(), reply.GetRawOutputContents()[i]), output.GetShape()
	}
	a.id, a.responses = reply.GetId(), append(a.responses, outputs)
}

func refusal(err error) *v2Answer {
	s := status.Convert(err)
	a := &v2Answer{rpcCode: s.Code(), message: s.Message(), code: noErrorInfo}
	for _, detail := range s.Details() {
		if info, ok := detail.(*errdetails.ErrorInfo); ok {
			a.code = info.GetReason()
		}
	}
	return a
}

type tensorSpec struct {
	Name     string  `json:"name"`
	Datatype string  `json:"datatype"`
	Shape    []int64 `json:"shape"`
}
