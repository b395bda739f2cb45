// Package reward is the client of reward_url: it has another penstock score a request's candidates.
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
	"time"

	"github.com/penstock-llm/penstock/internal/base/requestid"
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
	// Formatter, MaxInputTokens and Label override that server's own, where they are set.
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
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.MaxConnsPerHost, transport.MaxIdleConnsPerHost, transport.MaxIdleConns = maxConnections, maxConnections, 0
	return &Client{
		// Conversations go only where the operator said.
		client: &http.Client{Transport: transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }},
		url:    target.String(), host: target.Host, options: o,
	}, nil
}

// Close drops the idle connections.
func (c *Client) Close() { c.client.CloseIdleConnections() }

// Score implements [frontend.Scorer].
func (c *Client) Score(ctx context.Context, r frontend.ScoreRequest) ([]engine.Reward, engine.Summary) {
	start := time.Now()
	if c.options.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, c.options.Timeout, fmt.Errorf("it took more than the --reward-timeout of %v", c.options.Timeout))
		defer cancel()
	}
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
	if c.options.Label != "" {
		request.RewardLabel = &c.options.Label
	}
	rewards, err := c.score(ctx, request, len(r.Candidates))
	return rewards, engine.Summary{Err: err, Total: time.Since(start)}
}

func (c *Client) score(ctx context.Context, request *penstockv1.PredictRequest, candidates int) ([]engine.Reward, error) {
	status, body, err := c.post(ctx, request)
	if err != nil {
		return nil, c.failure(engine.CodeNotReady, "did not answer: %v", err)
	}
	if status != http.StatusOK {
		return nil, c.refusal(status, body)
	}
	var reply penstockv1.PredictResponse
	var rewards []engine.Reward
	if json.Unmarshal(body, &reply) == nil && len(reply.GetPredictions()) == 1 {
		for _, candidate := range reply.GetPredictions()[0].GetCandidates() {
			if candidate != nil && candidate.Reward != nil {
				rewards = append(rewards, engine.Reward{Score: candidate.GetReward(), Input: candidate.GetRewardInput(), Partial: candidate.GetPartlyRead()})
			}
		}
	}
	if len(rewards) != candidates {
		return nil, c.failure(engine.CodeInternal, "did not score every candidate: check that it is a penstock that serves a reward model")
	}
	return rewards, nil
}

func (c *Client) post(ctx context.Context, message *penstockv1.PredictRequest) (status int, reply []byte, err error) {
	// An empty name or template differs from none, and json/v2's omitempty would leave it out.
	body, err := json.Marshal(message, jsonv1.OmitEmptyWithLegacySemantics(true), jsontext.AllowInvalidUTF8(true))
	if err != nil {
		return 0, nil, err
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
	response, err := c.client.Do(request)
	if err != nil {
		return 0, nil, errors.Unwrap(err) // without the URL, which may hold a secret
	}
	defer response.Body.Close()
	reply, err = io.ReadAll(io.LimitReader(response.Body, maxReplyBytes))
	return response.StatusCode, reply, err
}

// refusal passes on the codes of a server under load. Any other is not the caller's fault.
func (c *Client) refusal(status int, body []byte) error {
	var reply struct {
		Error string      `json:"error"`
		Code  engine.Code `json:"code"`
	}
	if json.Unmarshal(body, &reply) != nil || reply.Code == "" { // from a proxy
		reply.Error, reply.Code = http.StatusText(status), engine.CodeInternal
		if status > http.StatusNotImplemented {
			reply.Code = engine.CodeNotReady
		}
	}
	if reply.Code == "UNAUTHENTICATED" {
		reply.Error = "give its key with --reward-api-key"
	}
	underLoad := []engine.Code{engine.CodeNotReady, engine.CodeQueueFull, engine.CodeQueueTimeout, engine.CodePagesFull}
	if !slices.Contains(underLoad, reply.Code) {
		reply.Code = engine.CodeInternal
	}
	return c.failure(reply.Code, "answered %d: %.500s", status, reply.Error)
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
