package openapi

import (
	"maps"
	"slices"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/penstock-llm/penstock/internal/params"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	penstockv1 "github.com/penstock-llm/penstock/proto/penstock/v1"
	"github.com/penstock-llm/penstock/server/internal/wire"
)

func load() *openapi3.T {
	return testutil.Must(openapi3.NewLoader().LoadFromData(testutil.Must(JSON())))
}

func TestTheDocumentIsValid(t *testing.T) {
	document := load()
	testutil.Equal(t, document.OpenAPI, "3.1.0")
	testutil.NoError(t, document.Validate(t.Context(), openapi3.EnableExamplesValidation()))
}

// These fields have no JSON: the path has the name, and a bare string is the shorthand.
var withoutJSON = []protoreflect.FullName{"penstock.v1.PredictRequest.name", "penstock.v1.Instance.shorthand", "penstock.v1.Prediction.shorthand"}

func TestEveryMessageHasASchemaWithItsFields(t *testing.T) {
	schemas, messages := load().Components.Schemas, penstockv1.File_penstock_v1_inference_proto.Messages()
	for i := range messages.Len() {
		name, fields := string(messages.Get(i).Name()), messages.Get(i).Fields()
		if schemas[name] == nil {
			t.Errorf("the message %s has no schema", name)
			continue
		}
		for j := range fields.Len() {
			if field := fields.Get(j); schemas[name].Value.Properties[string(field.Name())] == nil && !slices.Contains(withoutJSON, field.FullName()) {
				t.Errorf("the schema %s lacks %s", name, field.Name())
			}
		}
	}
}

func TestLimitsAreTheServers(t *testing.T) {
	schemas := load().Components.Schemas
	feedback := schemas["FeedbackRequest"].Value.Properties
	testutil.Equal(t, *schemas["PredictRequest"].Value.Properties["instances"].Value.MaxItems, wire.MaxInputs, "instances")
	testutil.Equal(t, *schemas["Prompts"].Value.AnyOf[2].Value.MaxItems, wire.MaxInputs, "prompts")
	testutil.Equal(t, *feedback["input"].Value.Max, wire.MaxInputs-1, "input")
	testutil.Equal(t, *feedback["chosen"].Value.Max, params.MaxChoices-1, "chosen")
}

func TestParametersComeFromTheTable(t *testing.T) {
	schemas, unused := load().Components.Schemas, testutil.Must(read("parameters.yaml"))
	for schema, route := range parameterized {
		for _, name := range params.Names(route) {
			if p := schemas[schema].Value.Properties[name]; p == nil || p.Value.Type == nil && p.Value.AnyOf == nil {
				t.Errorf("%s.%s is missing, or has no type", schema, name)
			}
			delete(unused, name)
		}
	}
	if len(unused) > 0 {
		t.Errorf("parameters.yaml describes %v, which no route has", slices.Collect(maps.Keys(unused)))
	}
	for schema, want := range map[string]openapi3.Types{"CompletionRequest": {"integer"}, "ChatRequest": {"boolean"}} {
		testutil.Equal(t, *schemas[schema].Value.Properties["logprobs"].Value.Type, want, schema)
	}
}
