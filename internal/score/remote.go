package score

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/penstock-llm/penstock/internal/client"
	penstockv1 "github.com/penstock-llm/penstock/proto/penstock/v1"
)

const firstPause, longestPause = 500 * time.Millisecond, 30 * time.Second

// remote is a served model that has answered once.
type remote struct {
	client  *client.Client
	role    string
	retries int
	card    client.Card
	// greeted is its prediction for a short text, which tells what kind of model it is.
	greeted *penstockv1.Prediction
}

// connect does not retry a server that it cannot reach: at the start, that is most likely a wrong address.
func connect(ctx context.Context, role string, s Server, o Options) (*remote, error) {
	c, err := client.New(ctx, client.Options{URL: s.URL, Model: s.Model, APIKey: s.APIKey, CAFile: s.CAFile, Timeout: o.RequestTimeout})
	if err != nil {
		return nil, fmt.Errorf("%s: %w", role, err)
	}
	r := &remote{client: c, role: role, retries: o.Retries}
	if err := r.greet(ctx); err != nil {
		c.Close()
		return nil, err
	}
	return r, nil
}

func (r *remote) greet(ctx context.Context) (err error) {
	if r.client.Route == client.OpenAI {
		return fmt.Errorf("%s at %s is an OpenAI route, which takes no conversations; give a penstock's predict URL, or just http://HOST:PORT", r.role, r.client.URL)
	}
	hello := &penstockv1.PredictRequest{
		Instances:  []*penstockv1.Instance{{Text: new("Hello")}},
		Parameters: &penstockv1.Parameters{MaxOutputTokens: new(int64(1)), MinOutputTokens: new(int64(0)), BestOf: new(int64(1))},
	}
	reply := r.client.Send(ctx, hello)
	if reply.Failure != nil && reply.Failure.Cause == client.CauseConnection {
		return r.explain(reply.Failure)
	}
	if r.greeted = reply.Prediction; reply.Failure != nil {
		if r.greeted, err = r.predict(ctx, hello.Instances[0], hello.Parameters); err != nil {
			return err
		}
	}
	return r.retry(ctx, func() (failure *client.Failure) {
		r.card, failure = r.client.Card(ctx)
		return failure
	})
}

func (r *remote) predict(ctx context.Context, instance *penstockv1.Instance, p *penstockv1.Parameters) (*penstockv1.Prediction, error) {
	var reply client.Reply
	err := r.retry(ctx, func() *client.Failure {
		reply = r.client.Send(ctx, &penstockv1.PredictRequest{Instances: []*penstockv1.Instance{instance}, Parameters: p})
		return reply.Failure
	})
	return reply.Prediction, err
}

func (r *remote) retry(ctx context.Context, attempt func() *client.Failure) error {
	for retries, pause := 0, firstPause; ; retries, pause = retries+1, min(2*pause, longestPause) {
		failure := attempt()
		if failure == nil {
			return nil
		}
		if failure.Permanent || retries == r.retries {
			return r.explain(failure)
		}
		select {
		case <-time.After(pause/2 + rand.N(pause)): // so that clients which failed together don't return together
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (r *remote) explain(failure *client.Failure) error {
	return fmt.Errorf("%s at %s failed with %w", r.role, r.client.URL, failure)
}

// identity leaves out the address of weights that have a revision, so that a run can go on through another tunnel.
func (r *remote) identity() identity {
	id := identity{Name: cmp.Or(r.card.Name, r.client.Model), Revision: r.card.Revision, Profile: r.card.Profile}
	if id.Revision == "" {
		id.URL = r.client.URL
	}
	return id
}
