package score

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v5"
	"google.golang.org/protobuf/proto"

	"github.com/penstock-llm/penstock/internal/base/progress"
	"github.com/penstock-llm/penstock/internal/fleet/client"
	penstockv1 "github.com/penstock-llm/penstock/proto/penstock/v1"
)

const roleModel, roleVersus, roleJudge = "the model", "the second model", "the judge"

// errChanged ends a run, whose figures would otherwise be of two models.
var errChanged = errors.New("its weights or settings have changed during the run")

// remote is a served model that has answered once.
type remote struct {
	client  *client.Client
	role    string
	retries int
	card    client.Card
	// probed is its prediction for a short text, which shows whether it generates or classifies.
	probed *penstockv1.Prediction
	// version is set for a penstock, and every reply must then carry it or a variant's. Any other server is
	// identified by a fingerprint: a hash of its greedy reply to the probe.
	version, fingerprint string
	// remoteReward is the reward that its --reward-url server gives a probe, since the version doesn't cover that
	// server.
	remoteReward string
}

// connect tries an OpenAI server's chat route first, and then /completions, which is all that a base model has.
// The connections last until ctx ends.
func connect(ctx context.Context, role string, s Server, o Options) (*remote, error) {
	r, err := connectRoute(ctx, role, s, o, true)
	if isRefusal(err) && r.client.Route == client.Chat && !strings.HasSuffix(r.client.URL, "/chat/completions") {
		if plain, plainErr := connectRoute(ctx, role, s, o, false); plainErr == nil {
			progress.New(o.Progress).Note("%v\nso it gets the default formatter's text, at /completions", err)
			return plain, nil
		}
	}
	return r, err
}

// connectRoute also returns the remote if its probe fails, so that the caller can see which route was tried.
func connectRoute(ctx context.Context, role string, s Server, o Options, chat bool) (*remote, error) {
	c, err := client.New(ctx, client.Options{URL: s.URL, Model: s.Model, APIKey: s.APIKey, CAFile: s.CAFile, PreferChat: chat, Timeout: o.RequestTimeout})
	if err != nil {
		return nil, fmt.Errorf("%s: %v", role, err) //nolint:errorlint // isRefusal must not see through it
	}
	context.AfterFunc(ctx, c.Close)
	r := &remote{client: c, role: role, retries: o.Retries}
	return r, r.probe(ctx)
}

func probeRequest() *penstockv1.PredictRequest {
	return &penstockv1.PredictRequest{
		Instances:  []*penstockv1.Instance{{Text: new("Hello")}},
		Parameters: &penstockv1.Parameters{MaxOutputTokens: new(int64(1)), MinOutputTokens: new(int64(0)), BestOf: new(int64(1))},
	}
}

// probe learns what the server is.
func (r *remote) probe(ctx context.Context) error {
	const probeTokens = 16
	request, openAI := probeRequest(), client.IsOpenAI(r.client.Route)
	if openAI {
		if r.role != roleVersus {
			return fmt.Errorf("%s at %s is an OpenAI route, which only --versus takes; give a penstock's predict URL, or just http://HOST:PORT", r.role, r.client.URL)
		}
		request.Parameters = &penstockv1.Parameters{MaxOutputTokens: new(int64(probeTokens)), Temperature: new(0.0), Seed: new(int64(0))}
	}
	reply, err := r.send(ctx, request)
	if err != nil {
		return err
	}
	r.probed = reply.Prediction
	r.card, err = retry(ctx, r, func() (client.Card, *client.Failure) { return r.client.Card(ctx) })
	switch {
	case len(r.card.Variants) > 0:
		r.version = r.card.Version
	case err == nil && reply.Variant != "":
		return fmt.Errorf("%s at %s has variants, and this URL leads to no model card that lists them; give just http://HOST:PORT", r.role, r.client.URL)
	case !openAI || r.card.Version != "" && r.card.Version == reply.Version:
		r.version = reply.Version
	default: // another server's system_fingerprint may identify only its build
		sum := sha256.Sum256([]byte(reply.Version + "\n" + reply.Prediction.GetText()))
		r.fingerprint = fmt.Sprintf("reply-%x", sum[:6])
	}
	if err == nil && !openAI && strings.Contains(r.card.RewardModel, "://") {
		err = r.probeReward(ctx)
	}
	return err
}

// probeReward keeps three digits, so that a device's rounding seldom changes the result.
func (r *remote) probeReward(ctx context.Context) error {
	request := probeRequest()
	request.Parameters.BestOf, request.Parameters.Temperature, request.Parameters.Seed = new(int64(2)), new(1.0), new(int64(0))
	prediction, err := r.predict(ctx, request)
	r.remoteReward = fmt.Sprintf("%.3g", prediction.GetReward())
	return err
}

func (r *remote) predict(ctx context.Context, request *penstockv1.PredictRequest) (*penstockv1.Prediction, error) {
	if len(r.card.Variants) > 0 {
		request = withUser(request)
	}
	reply, err := r.send(ctx, request)
	if err == nil && r.fingerprint == "" && !r.hasVersion(reply.Version) {
		return nil, fmt.Errorf("%s at %s: %w, from version %q to %q", r.role, r.client.URL, errChanged, r.version, reply.Version)
	}
	return reply.Prediction, err
}

// withUser makes each seed a user. So variants get their shares of the conversations, and the same ones in every run.
func withUser(request *penstockv1.PredictRequest) *penstockv1.PredictRequest {
	user := fmt.Sprint("score-", request.GetParameters().GetSeed())
	request = proto.CloneOf(request)
	proto.Merge(request, &penstockv1.PredictRequest{Parameters: &penstockv1.Parameters{User: &user}})
	return request
}

func (r *remote) hasVersion(version string) bool {
	return version == r.version || slices.ContainsFunc(r.card.Variants, func(v client.Variant) bool { return v.Version == version })
}

func (r *remote) send(ctx context.Context, request *penstockv1.PredictRequest) (client.Reply, error) {
	return retry(ctx, r, func() (client.Reply, *client.Failure) {
		reply := r.client.Send(ctx, request)
		return reply, reply.Failure
	})
}

// retry is [repeat] for one of the server's requests.
func retry[T any](ctx context.Context, r *remote, attempt func() (T, *client.Failure)) (T, error) {
	return repeat(ctx, r.retries, func() (T, error) {
		result, failure := attempt()
		if failure == nil {
			return result, nil
		}
		err := fmt.Errorf("%s at %s failed with %w", r.role, r.client.URL, failure)
		// If a server has never answered, a failed connection most likely means a wrong address.
		if failure.Permanent || r.probed == nil && failure.Cause == client.CauseConnection {
			err = backoff.Permanent(err)
		}
		return result, err
	})
}

// repeat tries again unless the error is permanent. The waits double, and vary at random so
// that clients which failed together don't return together.
func repeat[T any](ctx context.Context, retries int, attempt func() (T, error)) (T, error) {
	waits := &backoff.ExponentialBackOff{InitialInterval: 500 * time.Millisecond, Multiplier: 2, MaxInterval: 30 * time.Second, RandomizationFactor: 0.5}
	return backoff.Retry(ctx, attempt, backoff.WithBackOff(waits), backoff.WithMaxTries(uint(retries)+1), backoff.WithMaxElapsedTime(0))
}
