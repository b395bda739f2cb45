package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/penstock-llm/penstock/internal/fleet/client"
	penstockv1 "github.com/penstock-llm/penstock/proto/penstock/v1"
)

// CheckOptions describe a health check. URL, Access and RequestTimeout are as in [Options].
type CheckOptions struct {
	URL            string
	Access         Access
	RequestTimeout time.Duration
	Requests       int
	// OutputTokens limits each reply. All else is left to the server's own settings.
	OutputTokens int
	// Variant, unless empty, is the one of the submission's that is asked.
	Variant string
	// OnStart, if set, is told the route, as [Summary] names it, before the first request.
	OnStart func(route string)
	// OnRequest, if set, sees each request's latency, or else why it failed.
	OnRequest func(latency time.Duration, err error)
}

// greetings are short enough for any model's context.
var greetings = []string{"Hello!", "Who are you?", "How are you?", "Any news?", "Tell a joke."}

// Check sends a few short conversations, one at a time. It returns an error if any failed or all
// were vetoed, and either way the figures of those that were sent.
func Check(ctx context.Context, o CheckOptions) (Level, error) {
	if o.Requests < 1 || o.OutputTokens < 1 || o.RequestTimeout < 0 {
		return Level{}, errors.New("requests and output tokens must each be at least 1, and the request timeout must not be negative")
	}
	c, err := o.Access.connect(ctx, o.URL, false, o.RequestTimeout)
	if err != nil {
		return Level{}, err
	}
	defer c.Close()
	if o.OnStart != nil {
		o.OnStart(c.Route)
	}
	var replies []client.Reply
	var firstFailure error
	start := time.Now()
	for i := range o.Requests {
		greeting := greetings[i%len(greetings)]
		instance := &penstockv1.Instance{BotName: new("Ada"), ChatHistory: []*penstockv1.Turn{{Sender: "user", Message: greeting}}}
		switch c.Route {
		case client.OpenAI:
			instance = &penstockv1.Instance{Text: new("You: " + greeting + "\nAda:")}
		case client.Chat:
			instance = &penstockv1.Instance{Text: &greeting}
		}
		parameters := &penstockv1.Parameters{MaxOutputTokens: new(int64(o.OutputTokens))}
		if o.Variant != "" {
			parameters.Variant = &o.Variant
		}
		reply := c.Send(ctx, requestFor(instance, parameters))
		if ctx.Err() != nil {
			break
		}
		replies = append(replies, reply)
		var failure error
		if reply.Failure != nil {
			failure = reply.Failure
		}
		firstFailure = cmp.Or(firstFailure, failure)
		if o.OnRequest != nil {
			o.OnRequest(reply.Latency, failure)
		}
	}
	level := summarize(load{clients: 1}, replies, time.Since(start))
	if firstFailure != nil {
		return level, fmt.Errorf("%d of %d requests to %s failed; the first with %w", level.Errors, level.Samples, c.URL, firstFailure)
	}
	if ctx.Err() == nil && !slices.ContainsFunc(replies, func(r client.Reply) bool { return !client.IsVetoed(r.Prediction) }) {
		return level, fmt.Errorf("every reply from %s was vetoed: check that the scorers with a min or a max answer, and their labels and bounds", c.URL)
	}
	return level, ctx.Err()
}
