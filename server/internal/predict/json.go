package predict

import (
	"bytes"
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"io"
	"net/http"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/params"
	penstockv1 "github.com/penstock-llm/penstock/proto/penstock/v1"
	"github.com/penstock-llm/penstock/server/internal/call"
	"github.com/penstock-llm/penstock/server/internal/httpserve"
	"github.com/penstock-llm/penstock/server/internal/serving"
	"github.com/penstock-llm/penstock/server/internal/wire"
)

// newGateway returns the predict route: grpc-gateway, calling the gRPC service in process.
func (d Dialect) newGateway() httpserve.Handler {
	mux := runtime.NewServeMux(
		runtime.WithMarshalerOption(runtime.MIMEWildcard, marshaler{}),
		runtime.WithDisablePathLengthFallback(),
		runtime.WithDisableHTTPMethodOverride(),
		runtime.WithIncomingHeaderMatcher(func(string) (string, bool) { return "", false }),
		runtime.WithRoutingErrorHandler(func(_ context.Context, _ *runtime.ServeMux, _ runtime.Marshaler, w http.ResponseWriter, r *http.Request, _ int) {
			w.(*gatewayWriter).err = w.(*gatewayWriter).NoRoute(r)
		}),
		runtime.WithErrorHandler(func(_ context.Context, _ *runtime.ServeMux, _ runtime.Marshaler, w http.ResponseWriter, _ *http.Request, err error) {
			// The service's errors come as they are. A status is the gateway's word on a bad request.
			if st, ok := status.FromError(err); ok {
				err = call.Errorf(engine.CodeInvalidRequest, "%s", st.Message())
			}
			w.(*gatewayWriter).err = err
		}),
	)
	// Registering in process uses no context, and has no way to fail.
	_ = penstockv1.RegisterInferenceHandlerServer(context.Background(), mux, d)

	return func(w *httpserve.Exchange, r *http.Request) error {
		// Reading first keeps the gateway from turning "too large" into "invalid".
		body, err := w.ReadBody(r)
		if err != nil {
			return err
		}
		r.Body = io.NopCloser(bytes.NewReader(body))
		writer := &gatewayWriter{Exchange: w}
		mux.ServeHTTP(writer, r)
		return writer.err
	}
}

// gatewayWriter carries a failure out of grpc-gateway, whose handlers return nothing.
type gatewayWriter struct {
	*httpserve.Exchange
	err error
}

// AnswerJSON answers the body of a predict call as the route would.
func (d Dialect) AnswerJSON(ctx context.Context, body []byte) ([]byte, error) {
	if len(body) > wire.MaxRequestBytes {
		return nil, call.ErrTooLarge()
	}
	var request penstockv1.PredictRequest
	if err := (marshaler{}).Unmarshal(body, &request); err != nil {
		return nil, err
	}
	request.Name = "" // as on the route, where the path decides
	response, err := d.Predict(ctx, &request)
	if err != nil {
		return nil, err
	}
	return marshaler{}.Marshal(response)
}

// marshaler is KServe's JSON for the typed messages. Unlike protobuf's own, it takes a string for
// an instance and answers it with a string, writes 64-bit integers as numbers, and has errors that
// name the field.
type marshaler struct{}

func (marshaler) ContentType(any) string { return httpserve.JSONType }

// Unmarshal relies on the generated structs: they are tagged with the fields' names, and an
// optional field is a pointer.
func (marshaler) Unmarshal(body []byte, v any) error {
	return wire.DecodeJSON(body, v, json.RejectUnknownMembers(true), json.MatchCaseInsensitiveNames(false),
		wire.WithDecoders(json.UnmarshalFromFunc(decodeInstances), json.UnmarshalFromFunc(decodeParameters), json.UnmarshalFromFunc(serving.DecodeTurns)))
}

func (m marshaler) NewDecoder(r io.Reader) runtime.Decoder {
	return runtime.DecoderFunc(func(v any) error {
		body, err := io.ReadAll(r)
		if err != nil {
			return err
		}
		return m.Unmarshal(body, v)
	})
}

func (marshaler) Marshal(v any) ([]byte, error) {
	message, ok := v.(proto.Message)
	if !ok {
		return nil, errors.New("the gateway can only write protobuf messages")
	}
	return wire.AppendJSON(nil, wireMessage{message.ProtoReflect()})
}

func (m marshaler) NewEncoder(w io.Writer) runtime.Encoder {
	return runtime.EncoderFunc(func(v any) error {
		body, err := m.Marshal(v)
		if err == nil {
			_, err = w.Write(body)
		}
		return err
	})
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
func decodeParameters(dec *jsontext.Decoder, parameters *penstockv1.Parameters) error {
	given := struct {
		*penstockv1.Parameters
		Others params.Members `json:",embed"`
	}{Parameters: parameters}
	if err := json.UnmarshalDecode(dec, &given); err != nil {
		return err
	}
	unknown, err := params.Stray("parameters.", given.Others)
	if len(unknown) > 0 {
		return &params.Error{Field: unknown[0], Message: "is not a known field"}
	}
	return err
}

// wireMessage writes a message less its unset fields. Generated text comes with its zeros.
type wireMessage struct{ protoreflect.Message }

func (m wireMessage) MarshalJSONTo(enc *jsontext.Encoder) error {
	if p, ok := m.Interface().(*penstockv1.Prediction); ok && p.GetShorthand() {
		if p.Score != nil {
			return enc.WriteToken(jsontext.Float(p.GetScore()))
		}
		return enc.WriteToken(jsontext.String(p.GetText()))
	}
	text, isText := m.Interface().(interface{ GetFinishReason() string })
	zeros := isText && text.GetFinishReason() != ""
	var members wire.Object[any]
	fields := m.Descriptor().Fields()
	for i := range fields.Len() {
		field := fields.Get(i)
		if field.Name() != "shorthand" && (m.Has(field) || zeros && !field.HasPresence() && field.Cardinality() != protoreflect.Repeated) {
			members = append(members, wire.Member[any]{string(field.Name()), wireValue(m.Get(field))})
		}
	}
	return members.MarshalJSONTo(enc)
}

func wireValue(v protoreflect.Value) any {
	switch v := v.Interface().(type) {
	case protoreflect.Message:
		return wireMessage{v}
	case protoreflect.Map:
		members := map[string]any{}
		v.Range(func(key protoreflect.MapKey, value protoreflect.Value) bool {
			members[key.String()] = wireValue(value)
			return true
		})
		return members
	case protoreflect.List:
		items := make([]any, v.Len())
		for i := range items {
			items[i] = wireValue(v.Get(i))
		}
		return items
	default:
		return v
	}
}
