package reward

import (
	"cmp"
	"context"
	"log/slog"
	"net/http"
	"time"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/frontend"
	"github.com/penstock-llm/penstock/internal/text/formatter"
)

const (
	// retryTime is between probes while they fail.
	retryTime = time.Second
	// longestProbe stands in for no timeout, and shortProbe keeps a lost probe from hiding a recovery.
	longestProbe, shortProbe = time.Minute, 10 * time.Second
)

// Answering is false once [Client.Watch] has found that the server does not answer, until it answers anyone.
func (c *Client) Answering() bool { return c.answers.Load() >= c.needed.Load() }

// Watch probes the server after each request that it did not answer, until ctx ends. Only a probe can find
// it silent, since a request's failure may be the fault of its input.
func (c *Client) Watch(ctx context.Context, logger *slog.Logger) {
	connection := newHTTPClient(c.options.TLS) // its own, which callers' requests can't use up
	defer connection.CloseIdleConnections()
	for {
		select {
		case <-ctx.Done():
			return
		case <-c.missed:
		}
		answers := c.answers.Load()
		if err := c.probe(ctx, connection); c.answers.Load() == answers && ctx.Err() == nil {
			c.needed.Store(answers + 1)
			logger.Warn("the reward server does not answer", "error", err)
			c.awaitAnswer(ctx, connection, logger)
		}
	}
}

func (c *Client) awaitAnswer(ctx context.Context, connection *http.Client, logger *slog.Logger) {
	for !c.Answering() {
		select {
		case <-ctx.Done():
			return
		case <-time.After(retryTime):
			_ = c.probe(ctx, connection) // it notes an answer
		}
	}
	logger.Info("the reward server answers again")
}

// probe has the least of texts scored. The server's own probes could pass while its scoring hangs.
func (c *Client) probe(ctx context.Context, connection *http.Client) error {
	timeout := cmp.Or(c.options.Timeout, longestProbe)
	if !c.Answering() {
		timeout = min(timeout, shortProbe)
	}
	_, err := c.score(ctx, connection, timeout, frontend.ScoreRequest{Source: formatter.Source{Text: "Hi"}, Candidates: []string{"!"}})
	return err
}

// note records whether a request was answered. The code is empty if it was scored. To be busy, or to refuse an input, is to answer.
func (c *Client) note(status int, code engine.Code) {
	switch {
	case code == "", status == http.StatusBadRequest, status == http.StatusRequestEntityTooLarge,
		code == engine.CodeQueueFull, code == engine.CodeQueueTimeout, code == engine.CodePagesFull:
		c.answers.Add(1)
	default:
		select {
		case c.missed <- struct{}{}:
		default:
		}
	}
}
