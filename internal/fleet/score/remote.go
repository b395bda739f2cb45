package score

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/penstock-llm/penstock/internal/fleet/client"
	penstockv1 "github.com/penstock-llm/penstock/proto/penstock/v1"
)

const firstPause, longestPause = 500 * time.Millisecond, 30 * time.Second

const roleModel, roleVersus, roleJudge = "the model", "the second model", "the judge"

// errChanged ends a run, whose figures would otherwise be of two models.
var errChanged = errors.New("its weights or settings have changed during the run")

// remote is a served model that has answered once.
type remote struct {
	client  *client.Client
	role    string
	retries int
	card    client.Card
	// greeted is its prediction for a short text, which tells what kind of model it is.
	greeted *penstockv1.Prediction
	// version is a penstock's own, which each reply must then have. Another server is known by its fingerprint.
	version, fingerprint string
	// remoteReward stands for a reward server behind it, which its version does not cover.
	remoteReward string
}

// connect prefers an OpenAI server's chat route, but a base model has only the other.
func connect(ctx context.Context, role string, s Server, o Options) (*remote, error) {
	r, err := connectRoute(ctx, role, s, o, true)
	if isRefusal(err) && r.client.Route == client.Chat && !strings.HasSuffix(r.client.URL, "/chat/completions") {
		if plain, plainErr := connectRoute(ctx, role, s, o, false); plainErr == nil {
			o.note("%v\nso it gets the default formatter's text, at /completions", err)
			return plain, nil
		}
	}
	if err != nil {
		return nil, err
	}
	return r, nil
}

// connectRoute returns a remote that failed its greeting too, closed.
func connectRoute(ctx context.Context, role string, s Server, o Options, chat bool) (*remote, error) {
	c, err := client.New(ctx, client.Options{URL: s.URL, Model: s.Model, APIKey: s.APIKey, CAFile: s.CAFile, PreferChat: chat, Timeout: o.RequestTimeout})
	if err != nil {
		return nil, fmt.Errorf("%s: %v", role, err) //nolint:errorlint // it is no refusal of a request
	}
	r := &remote{client: c, role: role, retries: o.Retries}
	if err = r.greet(ctx); err != nil {
		c.Close()
	}
	return r, err
}

func greeting() *penstockv1.PredictRequest {
	return &penstockv1.PredictRequest{
		Instances:  []*penstockv1.Instance{{Text: new("Hello")}},
		Parameters: &penstockv1.Parameters{MaxOutputTokens: new(int64(1)), MinOutputTokens: new(int64(0)), BestOf: new(int64(1))},
	}
}

// greet does not retry a server that it cannot reach: at the start, that is most likely a wrong address.
func (r *remote) greet(ctx context.Context) error {
	const probeTokens = 16
	hello, openAI := greeting(), client.IsOpenAI(r.client.Route)
	if openAI {
		if r.role != roleVersus {
			return fmt.Errorf("%s at %s is an OpenAI route, which only --versus takes; give a penstock's predict URL, or just http://HOST:PORT", r.role, r.client.URL)
		}
		hello.Parameters = &penstockv1.Parameters{MaxOutputTokens: new(int64(probeTokens)), Temperature: new(0.0), Seed: new(int64(0))}
	}
	reply := r.client.Send(ctx, hello)
	if reply.Failure != nil && (reply.Failure.Cause == client.CauseConnection || reply.Failure.Permanent) {
		return r.explain(reply.Failure)
	}
	var err error
	if reply.Failure != nil {
		reply, err = r.send(ctx, hello)
	}
	if err == nil {
		err = r.retry(ctx, func() (failure *client.Failure) {
			r.card, failure = r.client.Card(ctx)
			return failure
		})
	}
	if r.greeted = reply.Prediction; !openAI || r.card.Version != "" && r.card.Version == reply.Version {
		r.version = reply.Version
	} else { // whose system_fingerprint, if it has one, may tell only its build
		sum := sha256.Sum256([]byte(reply.Version + "\n" + reply.Prediction.GetText()))
		r.fingerprint = fmt.Sprintf("reply-%x", sum[:6])
	}
	if err == nil && !openAI && strings.Contains(r.card.RewardModel, "://") {
		err = r.probeReward(ctx)
	}
	return err
}

// probeReward keeps few enough digits that a device's rounding seldom shows.
func (r *remote) probeReward(ctx context.Context) error {
	probe := greeting()
	probe.Parameters.BestOf, probe.Parameters.Temperature, probe.Parameters.Seed = new(int64(2)), new(1.0), new(int64(0))
	prediction, err := r.predict(ctx, probe)
	r.remoteReward = fmt.Sprintf("%.3g", prediction.GetReward())
	return err
}

func (r *remote) predict(ctx context.Context, request *penstockv1.PredictRequest) (*penstockv1.Prediction, error) {
	reply, err := r.send(ctx, request)
	if err == nil && r.fingerprint == "" && reply.Version != r.version {
		return nil, fmt.Errorf("%s at %s: %w, from version %q to %q", r.role, r.client.URL, errChanged, r.version, reply.Version)
	}
	return reply.Prediction, err
}

func (r *remote) send(ctx context.Context, request *penstockv1.PredictRequest) (reply client.Reply, err error) {
	err = r.retry(ctx, func() *client.Failure {
		reply = r.client.Send(ctx, request)
		return reply.Failure
	})
	return reply, err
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
