package server

import (
	"bytes"
	"cmp"
	"encoding/json/v2"
	"errors"
	"fmt"
	"mime"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/server/internal/httpserve"
	"github.com/penstock-llm/penstock/server/internal/openapi"
)

const eventStream = "text/event-stream"

// contract holds requests to the OpenAPI document, and replies to a copy in which every schema is closed.
type contract struct {
	*openapi3.T
	schemas *jsonschema.Compiler
}

var theContract = sync.OnceValue(func() contract {
	text := testutil.Must(openapi.JSON())
	c := contract{testutil.Must(openapi3.NewLoader().LoadFromData(text)), jsonschema.NewCompiler()}
	c.schemas.AssertContent() // of an event's data
	for name, document := range map[string]any{"published": decodeJSON(text), "closed": closed(decodeJSON(text))} {
		if err := c.schemas.AddResource("urn:"+name, document); err != nil {
			panic(err)
		}
	}
	return c
})

func decodeJSON(text []byte) any {
	return testutil.Must(jsonschema.UnmarshalJSON(bytes.NewReader(text)))
}

// closed makes every schema within a value refuse the members and the values that it doesn't list.
func closed(value any) any {
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			closed(item)
		}
	case obj:
		for _, member := range value {
			closed(member)
		}
		if types, _ := value["type"].([]any); (value["type"] == "object" || slices.Contains(types, "object")) && value["additionalProperties"] == nil {
			value["additionalProperties"] = false
		}
		if values, ok := value["x-extensible-enum"]; ok {
			value["enum"] = values
		}
	}
	return value
}

// fit checks JSON against the schema at a location.
func (c contract) fit(location string, text []byte) error {
	if err := c.schemas.MustCompile(location).Validate(decodeJSON(text)); err != nil {
		return fmt.Errorf("%w\nin %s", err, text)
	}
	return nil
}

var pointerEscapes = strings.NewReplacer("/", "~1", "{", "%7B", "}", "%7D")

func pointer(keys ...string) (path string) {
	for _, key := range keys {
		path += "/" + pointerEscapes.Replace(key)
	}
	return path
}

// operation is the only one of a path of the document.
func (c contract) operation(path string) (method string, _ *openapi3.Operation) {
	for method, operation := range c.Paths.Value(path).Operations() {
		return method, operation
	}
	panic(path + " has no operation")
}

// checkRequest takes a body that the server has accepted.
func (c contract) checkRequest(path string, body any) error {
	return c.fit("urn:published#"+pointer("paths", path, "post", "requestBody", "content", httpserve.JSONType, "schema"), testutil.Must(json.Marshal(body)))
}

// transportHeaders belong to HTTP, or speak to proxies and browsers.
var transportHeaders = []string{
	"Connection", "Content-Length", "Content-Type", "Date", "Vary",
	"Cache-Control", "X-Accel-Buffering", "Content-Security-Policy", "X-Content-Type-Options",
}

func checkHeaders(documented openapi3.Headers, got http.Header) error {
	unknown := got.Clone()
	for name, header := range documented {
		if header.Value.Required && got.Get(name) == "" {
			return fmt.Errorf("the header %s is missing", name)
		}
		unknown.Del(name)
	}
	for name := range unknown {
		if !slices.Contains(transportHeaders, name) {
			return fmt.Errorf("the header %s is not documented", name)
		}
	}
	return nil
}

// checkReply checks a reply's status, headers and media type, and its JSON or that of each event.
func (c contract) checkReply(path string, got response) error {
	method, operation := c.operation(path)
	status := strconv.Itoa(got.Status)
	if operation.Responses.Value(status) == nil {
		status = "default"
	}
	documented := operation.Responses.Value(status)
	mediaType, _, _ := mime.ParseMediaType(got.Header.Get("Content-Type"))
	if documented.Value.Content[mediaType] == nil {
		return fmt.Errorf("status %d is not documented with the type %q", got.Status, mediaType)
	}
	errs := []error{checkHeaders(documented.Value.Headers, got.Header)}
	location := cmp.Or(documented.Ref, "#"+pointer("paths", path, strings.ToLower(method), "responses", status))
	schema := "urn:closed" + location + pointer("content", mediaType, "schema")
	switch mediaType {
	case httpserve.JSONType:
		errs = append(errs, c.fit(schema, got.Body))
	case eventStream:
		for _, data := range jsonIn(got) {
			errs = append(errs, c.fit(schema, testutil.Must(json.Marshal(obj{"data": data}))))
		}
	}
	return errors.Join(errs...)
}

var pathValues = strings.NewReplacer(httpserve.ModelParameter, "alias", "{file}", "style.css")

// callDocumented sends a request to a path of the document, and checks all that is exchanged.
func (c *apiClient) callDocumented(t *testing.T, path string, body any) response {
	t.Helper()
	method, _ := theContract().operation(path)
	got := testutil.Must(c.Do(t.Context(), method, pathValues.Replace(path), body, nil))
	if err := theContract().checkReply(path, got); err != nil {
		t.Errorf("%s gave %d: %v", path, got.Status, err)
	}
	if got.Status == http.StatusOK && method == http.MethodPost {
		if err := theContract().checkRequest(path, body); err != nil {
			t.Errorf("%s took a request that the document refuses: %v", path, err)
		}
	}
	return got
}
