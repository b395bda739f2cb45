// Package client sends predict requests over whichever route a URL names: predict, OpenAI or gRPC. It never retries.
package client

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	penstockv1 "github.com/penstock-llm/penstock/proto/penstock/v1"
)

// The routes that a URL can name.
const (
	Predict = "predict"
	OpenAI  = "openai" // /completions
	Chat    = "chat"   // /chat/completions
	GRPC    = "grpc"
)

// Options say which server to call, and how.
type Options struct {
	URL, Model, APIKey, CAFile string
	Stream                     bool
	// PreferChat takes the chat route of an OpenAI server whose URL names neither.
	PreferChat bool
	// Timeout bounds each request. Zero is no limit.
	Timeout time.Duration
}

// Client is safe for concurrent use.
type Client struct {
	// URL has no password or query, so it can be stored. Model is empty for the server's default.
	URL, Route, Model string
	// Close drops the connections.
	Close func()

	timeout  time.Duration
	redactor *strings.Replacer
	// send and card are the route's own. Their error is a [*Failure] if the server answered.
	send func(context.Context, *penstockv1.PredictRequest, *Reply) error
	card func(context.Context, *Card) error // nil if the URL gives no way to it
}

// New asks the server for its models only if the URL and the options leave the route or the model open.
func New(ctx context.Context, o Options) (*Client, error) {
	address, err := parseURL(o.URL)
	if err != nil {
		return nil, err
	}
	tlsConfig, err := TLSConfig(o.CAFile)
	if err != nil {
		return nil, err
	}
	if strings.ContainsFunc(o.APIKey, func(r rune) bool { return r < ' ' || r > '~' }) {
		return nil, errors.New("the API key has a character that a header cannot carry; check it for a line break")
	}
	c := &Client{URL: Public(o.URL), Model: o.Model, timeout: o.Timeout, redactor: NewRedactor(address, o.APIKey)}
	switch address.Scheme {
	case "http", "https":
		err = c.useHTTP(ctx, address, tlsConfig, o)
	case "grpc", "grpcs":
		err = c.useGRPC(address, tlsConfig, o)
	default:
		err = errors.New("the address is not an HTTP URL or a gRPC one; give one such as http://127.0.0.1:8080/v1/models/NAME:predict, " +
			"http://127.0.0.1:8080/v1 for the OpenAI route, or grpc://127.0.0.1:8081")
	}
	if err != nil {
		return nil, err
	}
	return c, nil
}

// TLSConfig trusts the certificates in a PEM file or, without one, the system's.
func TLSConfig(caFile string) (*tls.Config, error) {
	if caFile == "" {
		return &tls.Config{}, nil
	}
	certificates, err := os.ReadFile(caFile)
	if err != nil {
		return nil, fmt.Errorf("cannot read the certificates of --tls-ca: %w", err)
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(certificates) {
		return nil, fmt.Errorf("%s holds no certificate; give --tls-ca a PEM file", caFile)
	}
	return &tls.Config{RootCAs: roots}, nil
}

// IsOpenAI is true of both OpenAI routes, where the server neither formats a conversation nor ranks.
func IsOpenAI(route string) bool { return route == OpenAI || route == Chat }

// Send takes a request with one instance. Under ignore_eos, a reply with fewer tokens than were
// asked for is a failure: it would flatter the server.
func (c *Client) Send(ctx context.Context, request *penstockv1.PredictRequest) Reply {
	ctx, cancel := c.withTimeout(ctx)
	defer cancel()
	reply := Reply{start: time.Now()}
	err := c.send(ctx, request, &reply)
	reply.Latency = time.Since(reply.start)
	if err == nil {
		return reply
	}
	// A gRPC server can report the deadline before ctx.Err does, so the clock is read.
	if deadline, limited := ctx.Deadline(); limited && !time.Now().Before(deadline) {
		return Reply{Failure: fail("timeout", "no whole reply in %v", c.timeout)}
	}
	return Reply{Failure: c.failure(err)}
}

// failure turns a route's error into a [Failure] that is safe to print and to store.
func (c *Client) failure(err error) *Failure {
	failure, answered := errors.AsType[*Failure](err)
	if !answered {
		failure = fail(CauseConnection, "%v", err)
	}
	failure.Detail = Printable(fmt.Sprintf("%.300s", c.redactor.Replace(failure.Detail)))
	return failure
}

func (c *Client) withTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	if c.timeout == 0 {
		return context.WithCancel(ctx)
	}
	return context.WithTimeout(ctx, c.timeout)
}

// Card is a model's metadata, as a penstock gives it.
type Card struct {
	Name     string `json:"name,omitzero"`
	Revision string `json:"revision,omitzero"`
	// Version is a hash of the weights and the settings, and Build the server's release.
	Version      string `json:"version,omitzero"`
	Build        string `json:"build,omitzero"`
	Architecture string `json:"architecture,omitzero"`
	Profile      string `json:"profile,omitzero"`
	KVType       string `json:"kv_dtype,omitzero"`
	Context      int    `json:"max_model_len,omitzero"`
	RewardModel  string `json:"reward_model,omitzero"`
	Device       string `json:"device,omitzero"`
	Hardware     string `json:"hardware,omitzero"`
	Replicas     int    `json:"replicas,omitzero"`

	// Variants, if there are any, have the versions that replies carry.
	Variants []Variant `json:"variants,omitzero"`
}

// Variant is one of a model's.
type Variant struct {
	Name    string  `json:"name"`
	Share   float64 `json:"share"` // of the users, from 0 to 1
	Version string  `json:"version"`
}

// Card fetches the model's metadata. It is empty if the server, or a proxy on the way, offers none.
func (c *Client) Card(ctx context.Context) (card Card, _ *Failure) {
	if c.card == nil {
		return Card{}, nil
	}
	ctx, cancel := c.withTimeout(ctx)
	defer cancel()
	err := c.card(ctx, &card)
	if err == nil {
		return card, nil
	}
	if failure, answered := errors.AsType[*Failure](err); answered && (failure.Permanent || failure.Cause == causeBadReply) {
		return Card{}, nil
	}
	return Card{}, c.failure(err)
}
