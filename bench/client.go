package bench

import (
	"bytes"
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"time"
)

// promptVocabulary bounds the random token ids. Every model has this many, so the server need not
// be asked for its own number.
const promptVocabulary = 256

// client calls one model's predict route.
type client struct {
	http       *http.Client
	predictURL string
}

func newClient(ctx context.Context, httpClient *http.Client, address string) (*client, error) {
	target, err := url.Parse(address)
	if err != nil || target.Host == "" || (target.Scheme != "http" && target.Scheme != "https") {
		return nil, fmt.Errorf("%q is not an HTTP URL; give one such as http://127.0.0.1:8080 "+
			"or http://127.0.0.1:8080/v1/models/NAME:predict", address)
	}
	target.Path = strings.TrimRight(target.Path, "/")
	c := &client{http: httpClient}
	if !strings.HasSuffix(target.Path, ":predict") && !strings.HasSuffix(target.Path, "/predict") {
		target.Path = strings.TrimSuffix(target.Path, "/v1") + "/v1/models"
		name, err := c.firstModel(ctx, target.String())
		if err != nil {
			return nil, fmt.Errorf("cannot list the models at %s: %w; check that the server is running and ready, "+
				"or give its predict URL", target.Redacted(), err)
		}
		target.Path += "/" + name + ":predict"
	}
	c.predictURL = target.String()
	return c, nil
}

func (c *client) firstModel(ctx context.Context, listURL string) (string, error) {
	status, body, err := c.exchange(ctx, http.MethodGet, listURL, nil)
	if err != nil {
		return "", err
	}
	var list struct {
		Models []string `json:"models"`
	}
	if status != http.StatusOK || json.Unmarshal(body, &list) != nil || len(list.Models) == 0 {
		return "", fmt.Errorf("it answered %d with %.200q", status, body)
	}
	return list.Models[0], nil
}

func (c *client) exchange(ctx context.Context, method, address string, body []byte) (int, []byte, error) {
	request, err := http.NewRequestWithContext(ctx, method, address, bytes.NewReader(body))
	if err != nil {
		return 0, nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := c.http.Do(request)
	if err != nil {
		return 0, nil, errors.Unwrap(err) // without the URL, which the caller knows
	}
	defer response.Body.Close()
	reply, err := io.ReadAll(io.LimitReader(response.Body, 16<<20))
	return response.StatusCode, reply, err
}

// outcome is how one request went.
type outcome struct {
	latency time.Duration
	usage   usage
	// cause is empty on success. It comes from a small set, and detail says more.
	cause, detail string
}

// usage is what the server says that it read and wrote.
type usage struct {
	InputTokens  int `json:"input_tokens"`
	OutputTokens int `json:"output_tokens"`
	CachedTokens int `json:"cached_tokens"`
}

func (c *client) predict(ctx context.Context, w Workload) outcome {
	request := w.request()
	start := time.Now()
	status, body, err := c.exchange(ctx, http.MethodPost, c.predictURL, request)
	latency := time.Since(start)
	if err != nil {
		if netErr, ok := errors.AsType[net.Error](err); ok && netErr.Timeout() {
			return outcome{cause: "timeout", detail: err.Error()}
		}
		return outcome{cause: "connection", detail: err.Error()}
	}
	if status != http.StatusOK {
		return refusal(status, body)
	}
	var reply struct {
		Predictions []struct {
			usage
			Score *float64 `json:"score"` // from a reward model, which writes no tokens
		} `json:"predictions"`
	}
	if json.Unmarshal(body, &reply) != nil || len(reply.Predictions) != 1 {
		return outcome{cause: "bad reply", detail: fmt.Sprintf("%.200q", body)}
	}
	// A reply cut short would flatter the server.
	used := reply.Predictions[0]
	if used.Score == nil && used.OutputTokens < w.OutputTokens {
		return outcome{cause: "short reply", detail: fmt.Sprintf("%d of %d tokens", used.OutputTokens, w.OutputTokens)}
	}
	return outcome{latency: latency, usage: used.usage}
}

var codePattern = regexp.MustCompile(`^\w{1,40}$`)

func refusal(status int, body []byte) outcome {
	var reply struct {
		Error string `json:"error"`
		Code  string `json:"code"`
	}
	if json.Unmarshal(body, &reply) == nil && codePattern.MatchString(reply.Code) {
		return outcome{cause: reply.Code, detail: fmt.Sprintf("%.300q", reply.Error)}
	}
	return outcome{cause: fmt.Sprintf("HTTP %d", status), detail: fmt.Sprintf("%.200q", body)}
}

// request makes a predict body whose prompt no cache has seen, in this run or an earlier one.
func (w Workload) request() []byte {
	body := []byte(`{"instances":[{"input_ids":[`)
	for i := range w.InputTokens {
		if i > 0 {
			body = append(body, ',')
		}
		body = fmt.Append(body, rand.N(promptVocabulary))
	}
	return fmt.Appendf(body, `]}],"parameters":{"max_output_tokens":%d,"best_of":%d,"ignore_eos":true,`+
		`"temperature":0.9,"top_k":80,"min_p":0.05}}`, w.OutputTokens, w.BestOf)
}
