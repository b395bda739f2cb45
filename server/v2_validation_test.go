package server

import (
	"bytes"
	"fmt"
	"math"
	"net/http"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/proto/inference"
	"github.com/penstock-llm/penstock/server/internal/wire"
)

func TestV2BadSettings(t *testing.T) {
	h := tiny(t, engine.Options{})
	crowd := obj{}
	for i := range maxParameters + 1 {
		crowd[fmt.Sprint("key", i)] = i
	}
	eachWay(t, allWays, func(t *testing.T, way v2Way) {
		for mentions, ask := range map[string]v2Ask{
			"text_input is required":       {inputs: obj{"stream": false}},
			"temperature must be a number": asking("a", obj{"temperature": "warm"}),
			"top_p":                        asking("a", obj{"top_p": 2}),
			"max_tokens":                   asking("a", obj{"max_tokens": -1}),
			"n must":                       asking("a", obj{"n": 1 << 40}),
			"logprobs must":                asking("a", obj{"logprobs": 21}),
			"tools":                        asking("a", obj{"tools": []int{1}}),
			"lora_name":                    asking("a", obj{"lora_name": "other"}),
			"sampling_parameters":          asking("a", nil).with(obj{"sampling_parameters": "[1]"}),
			"limit of 256":                 asking("a", crowd),
			"parameters has more":          {inputs: obj{"text_input": "a"}, parameters: crowd},
			"id is above":                  {inputs: obj{"text_input": "a"}, id: strings.Repeat("i", maxV2IDBytes+1)},
			"stream":                       asking("a", nil).with(obj{"stream": true, "exclude_input_in_output": false}),
		} {
			h.askV2(t.Context(), way, ask).invalid(t, mentions)
		}
		for _, ask := range []v2Ask{asking("a", obj{"max_tokens": 1000}), asking(strings.Repeat("zq", 1<<12), nil)} {
			h.askV2(t.Context(), way, ask).fails(t, "CONTEXT_TOO_LONG", http.StatusBadRequest, codes.InvalidArgument)
		}
		if !way.manyMessages {
			h.askV2(t.Context(), way, asking("a", nil).with(obj{"stream": true})).invalid(t, "generate_stream")
		}
	})
	eachWay(t, tensorWays, func(t *testing.T, way v2Way) {
		for mentions, ask := range map[string]v2Ask{
			`"image"`:          asking("a", nil).with(obj{"image": "x"}),
			"datatype BOOL":    asking("a", nil).with(obj{"stream": "yes"}),
			"one element":      asking("a", nil).with(obj{"sampling_parameters": []string{"{}", "{}"}}),
			"1024":             asking(make([]string, wire.MaxInputs+1), nil),
			`"score"`:          {inputs: obj{"text_input": "a"}, outputs: []string{"score"}},
			"twice":            {inputs: obj{"text_input": "a"}, outputs: []string{"logprobs", "logprobs"}},
			"outputs has more": {inputs: obj{"text_input": "a"}, outputs: make([]string, maxTensors+1)},
		} {
			h.askV2(t.Context(), way, ask).invalid(t, mentions)
		}
		h.askV2(t.Context(), way, asking([]string{"a", strings.Repeat("zq", 100)}, nil)).
			fails(t, "CONTEXT_TOO_LONG", http.StatusBadRequest, codes.InvalidArgument, "text_input[1]")
	})
	h.askV2(t.Context(), inferStreamRPC, asking([]string{"a", "b"}, nil).with(obj{"stream": true})).invalid(t, "one text")
	h.askV2(t.Context(), inferRawRPC, v2Ask{inputs: obj{"text_input": "a"}, parameters: obj{"top_p": math.NaN()}}).invalid(t, "top_p", "finite")
}

func TestV2BadTensors(t *testing.T) {
	h := tiny(t, engine.Options{})
	text := lengthPrefixed("a")
	for _, c := range []struct {
		shape    []int64
		raw      []byte
		mentions string
	}{
		{[]int64{1 << 32, 1 << 32}, text, "shape"},             // the product wraps to 0
		{[]int64{math.MaxInt64, math.MaxInt64}, text, "shape"}, // and this one to 1
		{[]int64{-1, -1}, text, "shape"},
		{[]int64{0}, []byte{}, "shape"},
		{[]int64{1 << 40}, text, "shape"},
		{slices.Repeat([]int64{1}, maxRank+1), text, "more than"},
		{[]int64{2}, text, "5 bytes"},
		{[]int64{1}, append(lengthPrefixed("a"), 0), "6 bytes"},
		{[]int64{1}, []byte{0xff, 0xff, 0xff, 0xff, 'a'}, "5 bytes"},
		{[]int64{1}, []byte{1, 0}, "2 bytes"},
		{[]int64{1}, lengthPrefixed("\xff"), "UTF-8"},
	} {
		input := obj{"name": "text_input", "datatype": "BYTES", "shape": c.shape, "parameters": obj{"binary_data_size": len(c.raw)}}
		h.postV2(t.Context(), v2Path+"/infer", obj{"inputs": []obj{input}}, c.raw).invalid(t, c.mentions)
		message := v2Ask{inputs: obj{"text_input": "a"}}.message(true)
		message.Inputs[0].Shape, message.RawInputContents[0] = c.shape, c.raw
		h.sendV2RPC(t.Context(), inferRawRPC, message).invalid(t, c.mentions)
	}

	plain := obj{"name": "text_input", "datatype": "BYTES", "shape": []int{1}}
	for _, c := range []struct {
		input    obj
		raw      []byte
		mentions string
	}{
		{obj{}, nil, "0 elements"},
		{obj{"data": []string{"a", "b"}}, nil, "2 elements"},
		{obj{"data": []int{1}}, nil, "strings"},
		{obj{"data": "a"}, nil, "inputs[0].data must be a list"},
		{obj{"data": []string{"a"}, "parameters": obj{"binary_data_size": 5}}, text, "twice"},
		{obj{"data": []string{"a"}}, text, "5 bytes"},
		{obj{"parameters": obj{"binary_data_size": 6}}, text, "binary_data_size"},
		{obj{"parameters": obj{"binary_data_size": -1}}, text, "binary_data_size"},
		{obj{"parameters": obj{"binary_data_size": math.MaxInt64}}, nil, jsonLengthHeader},
	} {
		h.postV2(t.Context(), v2Path+"/infer", obj{"inputs": []obj{with(plain, c.input)}}, c.raw).invalid(t, c.mentions)
	}
	good := with(plain, obj{"data": []string{"a"}})
	h.postV2(t.Context(), v2Path+"/infer", obj{"inputs": []obj{good, good}}, nil).invalid(t, "text_input is given twice")
	for _, length := range []string{"3", "0", "-1", "two", "99999999999999999999"} {
		readV2(testutil.Must(h.Do(t.Context(), http.MethodPost, v2Path+"/infer", "{}", http.Header{jsonLengthHeader: {length}}))).invalid(t, jsonLengthHeader)
	}

	message := asking("a", nil).message(true)
	message.RawInputContents = message.RawInputContents[1:]
	h.sendV2RPC(t.Context(), inferRawRPC, message).invalid(t, "raw_input_contents")
}

func TestV2LongListsCostLittleMemory(t *testing.T) {
	const entries, timesTheBody = 1 << 18, 12
	h := tiny(t, engine.Options{})
	many := func(item string) string { return "[" + strings.Repeat(item+",", entries) + item + "]" }
	for _, body := range []string{
		`{"inputs": ` + many("{}") + `}`,
		`{"outputs": ` + many("{}") + `}`,
		`{"inputs": [{"shape": ` + many("1") + `}]}`,
		`{"inputs": [{"data": ` + many(`""`) + `}]}`,
		`{"inputs": [{"data": ` + many(`["",""]`) + `}]}`,
		`{"inputs": [{"data": ` + strings.Repeat("[", 2*entries) + `}]}`,
	} {
		if spent := testutil.AllocatedBy(func() { readV2(h.Post(v2Path+"/infer", body)).invalid(t, "limit") }); spent > timesTheBody*len(body)+4<<20 {
			t.Errorf("%.30s, of %d bytes, took %d", body, len(body), spent)
		}
	}

	// Each is a field of ModelInferRequest, as it is on the wire.
	field := func(number protowire.Number, value []byte) []byte {
		return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), value)
	}
	for name, encoded := range map[string][]byte{
		"inputs":             bytes.Repeat(field(5, nil), entries),
		"raw_input_contents": bytes.Repeat(field(7, nil), entries),
		"shape":              field(5, field(3, make([]byte, 2*entries))),
		"bytes_contents":     field(5, field(5, bytes.Repeat(field(8, nil), entries))),
	} {
		message := &inference.ModelInferRequest{Id: "mine"}
		message.ProtoReflect().SetUnknown(encoded)
		for _, way := range []v2Way{inferRawRPC, inferStreamRPC} {
			if spent := testutil.AllocatedBy(func() { h.sendV2RPC(t.Context(), way, message).invalid(t, "values") }); spent > timesTheBody*len(encoded)+4<<20 {
				t.Errorf("%s, of %d bytes, took %d over %s", name, len(encoded), spent, way.name)
			}
		}
	}
}
