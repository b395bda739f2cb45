package oip

import (
	"cmp"
	"encoding/json/jsontext"
	"fmt"
	"net/http"
	"slices"
	"strconv"

	"github.com/penstock-llm/penstock/internal/params"
	"github.com/penstock-llm/penstock/server/internal/httpserve"
	"github.com/penstock-llm/penstock/server/internal/wire"
)

// jsonLengthHeader says where a body's JSON ends and its binary tensors start, in both directions.
const jsonLengthHeader = "Inference-Header-Content-Length"

type restRequest struct {
	ID         string                 `json:"id"`
	Parameters parameterObject        `json:"parameters"`
	Inputs     tensorList[restTensor] `json:"inputs"`
	Outputs    tensorList[restOutput] `json:"outputs"`
	Others     params.Members         `json:",embed"`
}

type restTensor struct {
	tensor
	Parameters struct {
		BinarySize *int64         `json:"binary_data_size"`
		Others     params.Members `json:",embed"`
	} `json:"parameters,omitzero"`
	Others params.Members `json:",embed"`
}

type restOutput struct {
	Name       string `json:"name"`
	Parameters struct {
		Binary *bool          `json:"binary_data"`
		Others params.Members `json:",embed"`
	} `json:"parameters"`
	Others params.Members `json:",embed"`
}

type tensorList[T any] []T

func (l *tensorList[T]) UnmarshalJSONFrom(dec *jsontext.Decoder) error {
	return wire.DecodeBounded(dec, maxTensors, (*[]T)(l))
}

type restResponse struct {
	Model      string           `json:"model_name"`
	Version    string           `json:"model_version"`
	ID         string           `json:"id"`
	Parameters wire.Object[any] `json:"parameters"`
	Outputs    []restTensor     `json:"outputs"`
}

func (d Dialect) inferREST(w *httpserve.Exchange, r *http.Request) error {
	var body restRequest
	raw, err := readWithTensors(w, r, &body)
	if err != nil {
		return err
	}
	request := &inferRequest{target: d.targetOf(r), id: body.ID, parameters: []params.Members{body.Others, body.Parameters}}
	if request.inputs, err = body.takeInputs(raw); err != nil {
		return err
	}
	for i, in := range body.Inputs {
		if err := request.addStrays(r.Context(), fmt.Sprintf("inputs[%d].", i), in.Others, in.Parameters.Others); err != nil {
			return err
		}
	}
	for i, output := range body.Outputs {
		request.outputs = append(request.outputs, output.Name)
		if err := request.addStrays(r.Context(), fmt.Sprintf("outputs[%d].", i), output.Others, output.Parameters.Others); err != nil {
			return err
		}
	}
	return d.infer(r.Context(), request, func(reply *sink) error {
		reply.request.NameIgnored(w)
		return body.answer(w, restResponse{
			Model: request.name, Version: modelVersion, ID: cmp.Or(body.ID, w.Call.ID),
			Parameters: reply.parameters(),
		}, reply.tensors)
	})
}

// readWithTensors decodes a body's JSON into v, and returns the bytes that follow it.
func readWithTensors(w *httpserve.Exchange, r *http.Request, v any) (raw []byte, err error) {
	body, err := w.ReadBody(r)
	if err != nil {
		return nil, err
	}
	end := len(body)
	if header := r.Header.Get(jsonLengthHeader); header != "" {
		if end, err = strconv.Atoi(header); err != nil || end < 1 || end > len(body) {
			return nil, wire.Invalid(jsonLengthHeader, "must be the length of the JSON that starts the uncompressed body of %d bytes, not %.40q", len(body), header)
		}
	}
	return body[end:], wire.DecodeJSON(r.Context(), body[:end], v)
}

// takeInputs gives each binary input its share of raw.
func (r *restRequest) takeInputs(raw []byte) ([]inputTensor, error) {
	inputs := make([]inputTensor, len(r.Inputs))
	for i, in := range r.Inputs {
		inputs[i].tensor = in.tensor
		if size := in.Parameters.BinarySize; size != nil {
			if *size < 0 || *size > int64(len(raw)) {
				return nil, wire.Invalid("inputs["+strconv.Itoa(i)+"].parameters.binary_data_size",
					"is %d, and %d bytes are left after the JSON, whose length goes in the header %s", *size, len(raw), jsonLengthHeader)
			}
			inputs[i].binary, inputs[i].raw, raw = true, raw[:*size], raw[*size:]
		}
	}
	if len(raw) > 0 {
		return nil, wire.Invalid("body", "ends with %d bytes that no input's binary_data_size accounts for", len(raw))
	}
	return inputs, nil
}

// wantsBinary says whether the index'th output goes after the JSON.
func (r *restRequest) wantsBinary(index int) bool {
	if len(r.Outputs) > 0 && r.Outputs[index].Parameters.Binary != nil {
		return *r.Outputs[index].Parameters.Binary
	}
	return r.Parameters["binary_data_output"].Kind() == jsontext.KindTrue
}

func (r *restRequest) answer(w *httpserve.Exchange, response restResponse, tensors []tensor) error {
	var raw []byte
	for i, t := range tensors {
		output := restTensor{tensor: t}
		if r.wantsBinary(i) {
			start := len(raw)
			raw = t.Data.appendRaw(raw)
			output.Data, output.Parameters.BinarySize = nil, new(int64(len(raw)-start))
		}
		response.Outputs = append(response.Outputs, output)
	}
	if raw == nil {
		return w.WriteReply(response)
	}
	body, err := wire.AppendJSON(nil, response)
	if err != nil {
		return err
	}
	w.Header().Set(jsonLengthHeader, strconv.Itoa(len(body)))
	defer w.Header().Del(jsonLengthHeader) // a refusal must not have it
	return w.WriteBody(http.StatusOK, "application/octet-stream", slices.Concat(body, raw))
}
