// Package openapi has the OpenAPI 3.1 document of the HTTP API, which is the same for every server.
//
// Each YAML file is a part of the document, but for parameters.yaml, which describes the generation
// parameters. Their names, types and ranges come from the table in package params. What every operation
// has, such as the request id, is added here.
//
// A reply's schema stays open to new members, and to new values where it has x-extensible-enum.
// The server's tests close both, so that nothing goes undocumented.
package openapi

import (
	"embed"
	"encoding/json/v2"
	"fmt"
	"maps"
	"sync"

	"go.yaml.in/yaml/v4"

	"github.com/penstock-llm/penstock/internal/base/requestid"
	"github.com/penstock-llm/penstock/internal/params"
)

//go:embed *.yaml
var files embed.FS

var parts = []string{"common.yaml", "predict.yaml", "openai.yaml", "v2.yaml", "server.yaml"}

// parameterized are the schemas that have all of a route's generation parameters.
var parameterized = map[string]params.Route{
	"Parameters":        params.Predict,
	"CompletionRequest": params.Completions,
	"ChatRequest":       params.Chat,
	"V2Parameters":      params.V2,
	"V2GenerateRequest": params.V2,
}

type object = map[string]any

// JSON gives the document. Callers share its bytes.
var JSON = sync.OnceValues(func() ([]byte, error) {
	document := object{}
	for _, name := range parts {
		part, err := read(name)
		if err != nil {
			return nil, err
		}
		merge(document, part)
	}
	descriptions, err := read("parameters.yaml")
	if err != nil {
		return nil, err
	}
	for name, route := range parameterized {
		addParameters(at(document, "components", "schemas", name, "properties"), route, descriptions)
	}
	for _, path := range at(document, "paths") {
		addCommonHeaders(path.(object))
	}
	return json.Marshal(document, json.Deterministic(true))
})

func read(name string) (part object, _ error) {
	text, err := files.ReadFile(name)
	if err != nil {
		return nil, err
	}
	if err := yaml.Unmarshal(text, &part); err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return part, nil
}

func merge(into, from object) {
	for key, value := range from {
		if inner, isObject := value.(object); isObject {
			merge(at(into, key), inner)
		} else {
			into[key] = value
		}
	}
}

// at gives a nested object, and makes those on the way that are missing.
func at(o object, keys ...string) object {
	for _, key := range keys {
		if o[key] == nil {
			o[key] = object{}
		}
		o = o[key].(object)
	}
	return o
}

// addParameters also gives a type to any other spelling that is among the properties.
func addParameters(properties object, route params.Route, descriptions object) {
	for _, name := range params.Names(route) {
		if property := at(properties, name); property["description"] == nil && descriptions[name] != nil {
			property["description"] = descriptions[name]
		}
	}
	for name := range properties {
		maps.Copy(at(properties, name), params.SchemaOf(route, name))
	}
}

func addCommonHeaders(path object) {
	own, _ := path["parameters"].([]any)
	delete(path, "parameters")
	for method := range path {
		for _, response := range at(path, method, "responses") {
			if response := response.(object); response["$ref"] == nil {
				at(response, "headers", requestid.Header)["$ref"] = "#/components/headers/RequestID"
			}
		}
	}
	path["parameters"] = append(own, object{"$ref": "#/components/parameters/RequestID"}, object{"$ref": "#/components/parameters/Traceparent"})
}
