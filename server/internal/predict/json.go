package predict

import (
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"net/http"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	"google.golang.org/grpc/status"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/params"
	penstockv1 "github.com/penstock-llm/penstock/proto/penstock/v1"
	"github.com/penstock-llm/penstock/server/internal/call"
	"github.com/penstock-llm/penstock/server/internal/httpserve"
	"github.com/penstock-llm/penstock/server/internal/serving"
	"github.com/penstock-llm/penstock/server/internal/wire"
)

// gateway routes nothing. It only tells grpc-gateway to take a call's Grpc-Timeout, and none of its other headers.
var gateway = runtime.NewServeMux(runtime.WithIncomingHeaderMatcher(func(string) (string, bool) { return "", false }))

// serveHTTP answers the predict route. Its JSON is KServe's: unlike protobuf's own, it takes a string for
// an instance and answers it with a string, writes 64-bit integers as numbers, and has errors that name the field.
func (d Dialect) serveHTTP(w *httpserve.Exchange, r *http.Request) error {
	body, err := w.ReadBody(r)
	if err != nil {
		return err
	}
	ctx, err := runtime.AnnotateIncomingContext(r.Context(), gateway, r, penstockv1.Inference_Predict_FullMethodName)
	if err != nil {
		return call.Errorf(engine.CodeInvalidRequest, "%s", status.Convert(err).Message())
	}
	request, err := decodeJSON(ctx, r.PathValue(httpserve.ModelParameter), body)
	if err != nil {
		return err
	}
	if request.Stream {
		_, err := d.Answer(ctx, &request.PredictRequest, func(event *penstockv1.GenerateResponse) error { return w.WriteEvent(serving.JSON(event)) })
		return err
	}
	response, err := d.Predict(ctx, &request.PredictRequest)
	if err != nil {
		return err
	}
	return w.WriteReply(serving.JSON(response))
}

// AnswerJSON answers the body of a predict call to the named model, or for no name to the main one.
// The answer is whole, even if the body asks for a stream.
func (d Dialect) AnswerJSON(ctx context.Context, name string, body []byte) (json.MarshalerTo, error) {
	request, err := decodeJSON(ctx, name, body)
	if err != nil {
		return nil, err
	}
	response, err := d.Predict(ctx, &request.PredictRequest)
	if err != nil {
		return nil, err
	}
	return serving.JSON(response), nil
}

// jsonRequest is the route's body. The generated structs are tagged with the fields' names, and an optional field is a pointer.
type jsonRequest struct {
	penstockv1.PredictRequest
	// Stream asks for what gRPC's Generate sends, as server-sent events.
	Stream bool `json:"stream"`
}

func decodeJSON(ctx context.Context, name string, body []byte) (*jsonRequest, error) {
	if len(body) > wire.MaxRequestBytes {
		return nil, call.ErrTooLarge
	}
	var request jsonRequest
	parameters := json.UnmarshalFromFunc(func(dec *jsontext.Decoder, p *penstockv1.Parameters) error { return decodeParameters(ctx, dec, p) })
	err := wire.DecodeJSON(ctx, body, &request, json.RejectUnknownMembers(true), json.MatchCaseInsensitiveNames(false),
		wire.WithDecoders(json.UnmarshalFromFunc(decodeInstances), parameters, json.UnmarshalFromFunc(serving.DecodeTurns)))
	request.Name = name
	return &request, err
}

func decodeInstances(dec *jsontext.Decoder, instances *[]*penstockv1.Instance) error {
	return wire.DecodeList(dec, wire.MaxInputs, func() error {
		instance := &penstockv1.Instance{}
		*instances = append(*instances, instance)
		switch dec.PeekKind() {
		case jsontext.KindString:
			instance.Shorthand = true
			return json.UnmarshalDecode(dec, &instance.Text)
		case jsontext.KindBeginObject:
			if err := json.UnmarshalDecode(dec, instance); err != nil || !instance.GetShorthand() {
				return err
			}
			return &json.SemanticError{JSONPointer: dec.StackPointer().AppendToken("shorthand"), Err: json.ErrUnknownName}
		}
		return wire.RefuseValue(dec, `must be a string, {"text": ...}, {"input_ids": [...]} or a conversation`)
	})
}

// decodeParameters also accepts what other routes' clients send, if it asks for nothing.
func decodeParameters(ctx context.Context, dec *jsontext.Decoder, parameters *penstockv1.Parameters) error {
	given := struct {
		*penstockv1.Parameters
		// As on the other routes, a user is any value, and a variant may be false.
		User    jsontext.Value `json:"user"`
		Variant jsontext.Value `json:"variant"`
		Others  params.Members `json:",embed"`
	}{Parameters: parameters}
	if err := json.UnmarshalDecode(dec, &given); err != nil {
		return err
	}
	parameters.User = params.UserOf(given.User)
	if given.Variant != nil && given.Variant.Kind() != jsontext.KindFalse && json.Unmarshal(given.Variant, &parameters.Variant) != nil {
		return &params.Error{Field: "parameters.variant", Message: "must be a string"}
	}
	unknown, err := params.Stray(ctx, "parameters.", given.Others)
	if len(unknown) > 0 {
		return &params.Error{Field: unknown[0], Message: "is not a known field"}
	}
	return err
}
