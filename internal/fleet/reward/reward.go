// Package reward has another server score a request's candidates: a penstock on its predict route (predict.go), or any
// server on vLLM's /classify (classify.go, with labels.go and defuse.go). exchange.go carries their messages,
// watch.go notices when the server stops answering, and buffer.go counts what is sent and received.
package reward

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/fleet/client"
	"github.com/penstock-llm/penstock/internal/frontend"
	"github.com/penstock-llm/penstock/internal/submission"
	"github.com/penstock-llm/penstock/internal/text/formatter"
)

const maxConnections = 256

// Options describe a server that has a reward model.
type Options struct {
	// URL is a penstock's predict URL, its base URL for its main model, or one that ends in /classify.
	URL string
	// APIKey is that server's, if it has one.
	APIKey string
	// TLS may be nil.
	TLS *tls.Config
	// Timeout bounds the scoring of one group. Zero is no limit.
	Timeout time.Duration
	// KeySetting and TimeoutSetting are what errors call those two, if not --reward-api-key and --reward-timeout.
	KeySetting, TimeoutSetting string
	// Input, Formatter, MaxInputTokens and Label override a penstock's own, where they are set. [New] refuses those that
	// /classify can't honour.
	Input          formatter.Reading
	Formatter      submission.Formatter
	MaxInputTokens *int64
	Label          string
}

// Client is safe for concurrent use.
type Client struct {
	client     *http.Client
	url, host  string
	options    Options
	redactor   *strings.Replacer
	classifier *classifier // nil on the predict route

	// answers counts those of the server. It is silent while they are fewer than needed.
	answers, needed atomic.Int64
	missed          chan struct{} // has a value if a request went unanswered
}

// IsClassify is true of a URL that is called in vLLM's format.
func IsClassify(address string) bool {
	target, err := url.Parse(address)
	return err == nil && strings.HasSuffix(strings.TrimRight(target.Path, "/"), "/classify")
}

// New returns a [frontend.Scorer]. It connects when it is first used.
func New(o Options) (*Client, error) {
	target, err := url.Parse(o.URL)
	if err != nil || target.Host == "" || target.Scheme != "http" && target.Scheme != "https" {
		return nil, errors.New("the reward URL is not an HTTP URL; give one such as http://127.0.0.1:8090, " +
			"http://127.0.0.1:8090/v1/models/NAME:predict or http://127.0.0.1:8000/classify")
	}
	o.KeySetting, o.TimeoutSetting = cmp.Or(o.KeySetting, "--reward-api-key"), cmp.Or(o.TimeoutSetting, "--reward-timeout")
	c := &Client{client: newHTTPClient(o.TLS), host: target.Host, options: o, redactor: client.NewRedactor(target, o.APIKey), missed: make(chan struct{}, 1)}
	switch target.Path = strings.TrimRight(target.Path, "/"); {
	case IsClassify(o.URL):
		if c.classifier, err = newClassifier(o); err != nil {
			return nil, err
		}
	case !strings.HasSuffix(target.Path, ":predict") && !strings.HasSuffix(target.Path, "/predict"):
		target.Path = strings.TrimSuffix(target.Path, "/v1") + "/models/predict"
	}
	c.url = target.String()
	return c, nil
}

func newHTTPClient(config *tls.Config) *http.Client {
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.MaxConnsPerHost, transport.MaxIdleConnsPerHost, transport.MaxIdleConns = maxConnections, maxConnections, 0
	if config != nil {
		transport.TLSClientConfig = config.Clone()
	}
	// Conversations go only where the operator said.
	return &http.Client{Transport: transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
}

// Close drops the idle connections.
func (c *Client) Close() { c.client.CloseIdleConnections() }

// Score implements [frontend.Scorer].
func (c *Client) Score(ctx context.Context, r frontend.ScoreRequest) ([]engine.Reward, engine.Summary) {
	start := time.Now()
	rewards, err := c.score(ctx, c.client, c.options.Timeout, r)
	return rewards, engine.Summary{Err: err, Total: time.Since(start)}
}

func (c *Client) score(ctx context.Context, connection *http.Client, timeout time.Duration, r frontend.ScoreRequest) ([]engine.Reward, error) {
	x := &exchange{Client: c, connection: connection, timeout: timeout}
	if c.classifier != nil {
		return c.classifier.score(ctx, x, r)
	}
	return predict(ctx, x, r)
}

func (c *Client) failure(code engine.Code, format string, args ...any) *frontend.Error {
	return &frontend.Error{
		Code: code, Retryable: code != engine.CodeInternal && code != frontend.CodeTooLarge, Upstream: true,
		Message: fmt.Sprintf("the reward server at %s %s", c.host, fmt.Sprintf(format, args...)),
	}
}
