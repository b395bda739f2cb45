package client

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	jsonv1 "encoding/json"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/url"
	"strings"

	penstockv1 "github.com/penstock-llm/penstock/proto/penstock/v1"
)

const maxReplyBytes = 16 << 20

// lenient reads replies whose text was cut inside a character.
var lenient = jsontext.AllowInvalidUTF8(true)

// endpoint is one URL, over HTTP/1.1: like real clients, each request in flight has its own connection.
type endpoint struct {
	client      *http.Client
	url, apiKey string
}

func (c *Client) useHTTP(ctx context.Context, address *url.URL, tlsConfig *tls.Config, o Options) error {
	client := &http.Client{
		Transport: &http.Transport{
			Proxy: http.ProxyFromEnvironment, TLSClientConfig: tlsConfig, MaxIdleConnsPerHost: math.MaxInt, DisableCompression: true,
			// llama-server hangs up after a stream without saying so, which would fail the next request.
			DisableKeepAlives: o.Stream,
		},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	c.Close = client.CloseIdleConnections
	at := func(path string) endpoint {
		whole := *address
		whole.Path = path
		return endpoint{client, whole.String(), o.APIKey}
	}
	cardAt := func(path string) func(context.Context, *Card) error {
		return func(ctx context.Context, card *Card) error { return at(path).call(ctx, nil, card) }
	}
	if strings.HasSuffix(address.Path, ":predict") || strings.HasSuffix(address.Path, "/predict") {
		if o.Stream {
			return errors.New("the predict route does not stream; give the OpenAI base URL, which ends in /v1, or a grpc:// URL")
		}
		c.Route, c.send = Predict, at(address.Path).predict
		if card, standard := strings.CutSuffix(address.Path, ":predict"); standard {
			c.card = cardAt(card)
		} else if root, name, _ := strings.Cut(address.Path, "/models/"); strings.HasSuffix(name, "/predict") {
			c.card = cardAt(root + "/v1/models/" + strings.TrimSuffix(name, "/predict"))
		}
		return nil
	}

	base := strings.TrimSuffix(strings.TrimSuffix(address.Path, "/chat/completions"), "/completions")
	openAI := base != address.Path || strings.HasSuffix(base, "/v1")
	if !openAI {
		base += "/v1"
	}
	var list struct {
		Models []any `json:"models"` // names from KServe, but objects from llama-server
		Data   []struct {
			ID string `json:"id"`
		} `json:"data"`
	}
	if !openAI || c.Model == "" {
		ctx, cancel := c.withTimeout(ctx)
		defer cancel()
		err := at(base+"/models").call(ctx, nil, &list)
		// An OpenAI server that answers, but keeps no list, may need no name either.
		if _, answered := errors.AsType[*Failure](err); err != nil && (!answered || !openAI) {
			c.Close()
			return fmt.Errorf("cannot list the models at %s: %w; check that the server is ready and that any --api-key and --tls-ca are right, "+
				"or give its predict URL", c.URL, c.failure(err))
		}
	}
	if name, _ := append(list.Models, nil)[0].(string); name != "" && !openAI && !o.Stream {
		c.Model = cmp.Or(c.Model, name)
		model := base + "/models/" + c.Model
		c.Route, c.send, c.card = Predict, at(model+":predict").predict, cardAt(model)
		return nil
	}
	if c.Model == "" && len(list.Data) > 0 {
		c.Model = list.Data[0].ID
	}
	if c.Model != "" {
		c.card = cardAt(base + "/models/" + c.Model)
	}
	c.Route, c.send = OpenAI, openAISender{at(base + "/completions"), c.Model, o.Stream, false}.send
	if strings.HasSuffix(address.Path, "/chat/completions") || o.PreferChat && !strings.HasSuffix(address.Path, "/completions") {
		c.Route, c.send = Chat, openAISender{at(base + "/chat/completions"), c.Model, o.Stream, true}.send
	}
	return nil
}

// open posts a message, or gets the URL if that is nil. It returns the body of a 200.
func (e endpoint) open(ctx context.Context, message any) (_ io.ReadCloser, err error) {
	method, body := http.MethodGet, []byte(nil)
	if message != nil {
		method = http.MethodPost
		// By default, omitempty would drop an optional field that is set to "".
		if body, err = json.Marshal(message, json.OmitZeroStructFields(true), jsonv1.OmitEmptyWithLegacySemantics(true), lenient); err != nil {
			return nil, err
		}
	}
	request, err := http.NewRequestWithContext(ctx, method, e.url, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	if e.apiKey != "" {
		request.Header.Set("Authorization", "Bearer "+e.apiKey)
	}
	response, err := e.client.Do(request)
	if err != nil {
		return nil, errors.Unwrap(err) // without the URL, which may hold a secret
	}
	if response.StatusCode == http.StatusOK {
		return response.Body, nil
	}
	defer response.Body.Close()
	body, _ = io.ReadAll(io.LimitReader(response.Body, maxReplyBytes)) // the status is the cause, whatever happens here
	status := response.StatusCode
	failure := parseError(fmt.Sprintf("HTTP %d", status), body)
	failure.Permanent = status < http.StatusInternalServerError && status != http.StatusTooManyRequests && status != http.StatusRequestTimeout
	return nil, failure
}

func (e endpoint) call(ctx context.Context, message, reply any) error {
	body, err := e.open(ctx, message)
	if err != nil {
		return err
	}
	defer body.Close()
	data, err := io.ReadAll(io.LimitReader(body, maxReplyBytes))
	if err != nil {
		return err
	}
	if json.Unmarshal(data, reply, lenient) != nil {
		return parseError(causeBadReply, data)
	}
	return nil
}

// parseError reads an error body in KServe's form or OpenAI's. Its code, if it has one, replaces the cause.
func parseError(cause string, body []byte) *Failure {
	var reply map[string]any
	_ = json.Unmarshal(body, &reply, lenient) // anything else is quoted as it is
	if nested, ok := reply["error"].(map[string]any); ok {
		reply = nested
	}
	if code, _ := reply["code"].(string); codePattern.MatchString(code) {
		cause = code
	}
	kserve, _ := reply["error"].(string)
	openAI, _ := reply["message"].(string)
	return fail(cause, "%s", cmp.Or(kserve, openAI, string(body), "an empty body"))
}

func (e endpoint) predict(ctx context.Context, request *penstockv1.PredictRequest, reply *Reply) error {
	var response penstockv1.PredictResponse
	if err := e.call(ctx, request, &response); err != nil {
		return err
	}
	reply.Version, reply.Variant = response.GetVersion(), response.GetVariant()
	return reply.setPrediction(request, response.GetPredictions()...)
}
