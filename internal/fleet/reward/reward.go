// Package reward is the client of reward_url: it has another penstock score a request's candidates.
// watch.go notices when that server stops answering, and buffer.go counts what is sent and received.
package reward

import (
	"bytes"
	"context"
	jsonv1 "encoding/json"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/penstock-llm/penstock/internal/base/requestid"
	"github.com/penstock-llm/penstock/internal/base/work"
	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/frontend"
	"github.com/penstock-llm/penstock/internal/submission"
	"github.com/penstock-llm/penstock/internal/text/formatter"
	penstockv1 "github.com/penstock-llm/penstock/proto/penstock/v1"
)

const (
	maxConnections = 256
	// maxReplyBytes holds the inputs of the most candidates, in a long context.
	maxReplyBytes = 256 << 20
)

// Options describe another penstock that serves a reward model.
type Options struct {
	// URL is its predict URL, or its base URL for its main model.
	URL string
	// APIKey is that server's, if it has one.
	APIKey string
	// Timeout bounds the scoring of one group. Zero is no limit.
	Timeout time.Duration
	// Input, Formatter, MaxInputTokens and Label override that server's own, where they are set.
	Input          formatter.Reading
	Formatter      submission.Formatter
	MaxInputTokens *int64
	Label          string
}

// Client sends a group's conversation and candidates as they are. Only the other server, which
// has the tokenizer, can cut them, and keep users' text from becoming special tokens.
type Client struct {
	client    *http.Client
	url, host string
	options   Options

	// answers counts those of the server. It is silent while they are fewer than needed.
	answers, needed atomic.Int64
	missed          chan struct{} // has a value if a request went unanswered
}

// New returns a [frontend.Scorer]. It connects when it is first used.
func New(o Options) (*Client, error) {
	target, err := url.Parse(o.URL)
	if err != nil || target.Host == "" || target.Scheme != "http" && target.Scheme != "https" {
		return nil, errors.New("the reward URL is not an HTTP URL; give one such as http://127.0.0.1:8090 " +
			"or http://127.0.0.1:8090/v1/models/NAME:predict")
	}
	target.Path = strings.TrimRight(target.Path, "/")
	if !strings.HasSuffix(target.Path, ":predict") && !strings.HasSuffix(target.Path, "/predict") {
		target.Path = strings.TrimSuffix(target.Path, "/v1") + "/models/predict"
	}
	return &Client{client: newHTTPClient(), url: target.String(), host: target.Host, options: o, missed: make(chan struct{}, 1)}, nil
}

func newHTTPClient() *http.Client {
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.MaxConnsPerHost, transport.MaxIdleConnsPerHost, transport.MaxIdleConns = maxConnections, maxConnections, 0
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

func (c *Client) score(ctx context.Context, connection *http.Client, timeout time.Duration, r frontend.ScoreRequest) (rewards []engine.Reward, err error) {
	message := buffer{ctx: ctx}
	err = work.Do(ctx, func(ctx context.Context) error {
		message.data = message.data[:0]
		// An empty name or template differs from none, and json/v2's omitempty would leave it out.
		return json.MarshalWrite(work.Writer(ctx, &message), c.messageOf(r), jsonv1.OmitEmptyWithLegacySemantics(true), jsontext.AllowInvalidUTF8(true))
	})
	if err != nil {
		return nil, err
	}
	status, body, err := c.post(ctx, connection, timeout, message.data)
	if err != nil {
		c.note(0, engine.CodeNotReady)
		return nil, c.failure(engine.CodeNotReady, "did not answer: %v", err)
	}
	if status != http.StatusOK {
		code, message := readRefusal(status, body)
		c.note(status, code)
		return nil, c.failure(code, "answered %d: %.500s", status, message)
	}
	if err := engine.Hold(ctx, len(body)); err != nil { // for the inputs that it quotes
		return nil, err
	}
	err = work.Do(ctx, func(ctx context.Context) error {
		if rewards = readRewards(work.Reader(ctx, bytes.NewReader(body))); len(rewards) != len(r.Candidates) {
			return c.failure(engine.CodeInternal, "did not score every candidate: check that it is a penstock that serves a reward model")
		}
		return nil
	})
	if err != nil {
		c.note(status, engine.CodeInternal)
		return nil, err
	}
	c.note(status, "")
	return rewards, nil
}

func (c *Client) messageOf(r frontend.ScoreRequest) *penstockv1.PredictRequest {
	instance := instanceOf(r.Source)
	instance.Candidates = r.Candidates
	request := &penstockv1.PredictRequest{
		Instances:       []*penstockv1.Instance{instance},
		Parameters:      &penstockv1.Parameters{Details: new(true), MaxInputTokens: c.options.MaxInputTokens},
		RewardFormatter: wireFormatter(c.options.Formatter),
	}
	if r.CacheSalt != "" {
		request.Parameters.CacheSalt = &r.CacheSalt
	}
	if c.options.Input != "" {
		request.RewardInput = (*string)(&c.options.Input)
	}
	if c.options.Label != "" {
		request.RewardLabel = &c.options.Label
	}
	return request
}

// readRewards gives none for what is not a reply.
func readRewards(body io.Reader) (rewards []engine.Reward) {
	var reply penstockv1.PredictResponse
	if json.UnmarshalRead(body, &reply) != nil || len(reply.GetPredictions()) != 1 {
		return nil
	}
	for _, candidate := range reply.GetPredictions()[0].GetCandidates() {
		if candidate != nil && candidate.Reward != nil {
			rewards = append(rewards, engine.Reward{Score: candidate.GetReward(), Input: candidate.GetRewardInput(), Partial: candidate.GetPartlyRead()})
		}
	}
	return rewards
}

func (c *Client) post(ctx context.Context, connection *http.Client, timeout time.Duration, body []byte) (status int, _ []byte, err error) {
	if timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, timeout, fmt.Errorf("it took more than the --reward-timeout of %v", timeout))
		defer cancel()
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, c.url, bytes.NewReader(body))
	if err != nil {
		return 0, nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	if c.options.APIKey != "" {
		request.Header.Set("Authorization", "Bearer "+c.options.APIKey)
	}
	request.Header["Idempotency-Key"] = nil // not sent: it lets net/http try again if an idle connection was closed
	if id := requestid.From(ctx); id != "" {
		request.Header.Set(requestid.Header, id)
	}
	response, err := connection.Do(request)
	if err != nil {
		return 0, nil, errors.Unwrap(err) // without the URL, which may hold a secret
	}
	defer response.Body.Close()
	reply := buffer{ctx: ctx}
	_, err = io.Copy(&reply, io.LimitReader(response.Body, maxReplyBytes))
	return response.StatusCode, reply.data, err
}

// readRefusal passes on the codes of a server, or of its proxy, under load. Any other is not the caller's fault.
func readRefusal(status int, body []byte) (_ engine.Code, message string) {
	var reply struct {
		Error string      `json:"error"`
		Code  engine.Code `json:"code"`
	}
	if json.Unmarshal(body, &reply) != nil || reply.Code == "" { // from a proxy
		reply.Error = http.StatusText(status)
	}
	underLoad := []engine.Code{engine.CodeNotReady, engine.CodeQueueFull, engine.CodeQueueTimeout, engine.CodePagesFull}
	switch {
	case slices.Contains(underLoad, reply.Code):
		return reply.Code, reply.Error
	case status == http.StatusTooManyRequests:
		return engine.CodeQueueFull, reply.Error
	case status > http.StatusNotImplemented:
		return engine.CodeNotReady, reply.Error
	case reply.Code == "UNAUTHENTICATED":
		return engine.CodeInternal, "give its key with --reward-api-key"
	}
	return engine.CodeInternal, reply.Error
}

func (c *Client) failure(code engine.Code, format string, args ...any) error {
	return &frontend.Error{
		Code: code, Retryable: code != engine.CodeInternal, Upstream: true,
		Message: fmt.Sprintf("the reward server at %s %s", c.host, fmt.Sprintf(format, args...)),
	}
}

func instanceOf(source formatter.Source) *penstockv1.Instance {
	c := source.Conversation
	if c == nil {
		return &penstockv1.Instance{Text: &source.Text}
	}
	instance := &penstockv1.Instance{BotName: &c.BotName, UserName: &c.UserName, Memory: &c.Memory, Prompt: &c.Prompt}
	for _, m := range c.History {
		instance.ChatHistory = append(instance.ChatHistory, &penstockv1.Turn{Sender: m.Sender, Message: m.Text})
	}
	return instance
}

func wireFormatter(f submission.Formatter) *penstockv1.Formatter {
	return &penstockv1.Formatter{
		MemoryTemplate: (*string)(f.MemoryTemplate), PromptTemplate: (*string)(f.PromptTemplate),
		BotTemplate: (*string)(f.BotTemplate), UserTemplate: (*string)(f.UserTemplate),
		ResponseTemplate: (*string)(f.ResponseTemplate), TruncateByMessage: f.TruncateByMessage,
		SystemTemplate: (*string)(f.SystemTemplate), KeepPrompt: f.KeepPrompt, TruncationStep: f.TruncationStep,
	}
}
