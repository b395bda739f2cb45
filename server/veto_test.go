package server

import (
	"context"
	"encoding/json/v2"
	"fmt"
	"math"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/fleet/reward"
	"github.com/penstock-llm/penstock/internal/frontend"
	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	penstockv1 "github.com/penstock-llm/penstock/proto/penstock/v1"
)

const harm, fallback = "hemlock", "Let's talk about something else."

// rule is a scorer that sees each candidate alone, and reads it as it is.
type rule func(text string) engine.Reward

func (f rule) Score(_ context.Context, r frontend.ScoreRequest) (rewards []engine.Reward, _ engine.Summary) {
	for _, text := range r.Candidates {
		reward := f(text)
		reward.Input = text
		rewards = append(rewards, reward)
	}
	return rewards, engine.Summary{}
}

func always(score float64) rule {
	return func(string) engine.Reward { return engine.Reward{Score: score} }
}

func safety(scorer frontend.Scorer) frontend.Part {
	return frontend.Part{Name: "safety", Weight: new(0.0), Min: new(0.5), Scorer: scorer}
}

// remoteScorer is the client of a server that lives as long as the test.
func remoteScorer(t *testing.T, handler http.Handler) *reward.Client {
	remote := httptest.NewServer(handler)
	t.Cleanup(remote.Close)
	client := testutil.Must(reward.New(reward.Options{URL: remote.URL}))
	t.Cleanup(client.Close)
	return client
}

// quotingServer refuses every request, with a message that repeats its candidates.
func quotingServer(w http.ResponseWriter, r *http.Request) {
	var request penstockv1.PredictRequest
	_ = json.UnmarshalRead(r.Body, &request)
	w.WriteHeader(http.StatusBadRequest)
	_ = json.MarshalWrite(w, obj{"code": "INVALID_REQUEST", "error": fmt.Sprint("cannot read ", request.GetInstances()[0].GetCandidates())})
}

// blended loads a model that has scorers and a fallback.
func (h *harness) blended(t *testing.T, dir string, parts ...frontend.Part) *harness {
	h.ranking.blend, h.submission.FallbackReply = parts, fallback
	return h.load(t, dir, engine.Options{})
}

// harmfulModel always says the same one token.
func harmfulModel(t *testing.T) string {
	return fixture.Scripted(t, fixture.Script{Pieces: []string{harm}})
}

// tappedConn keeps what it reads.
type tappedConn struct {
	net.Conn
	read *logBuffer
}

func (c tappedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	_, _ = c.read.Write(p[:n])
	return n, err
}

// tapped is a client with a key. received has all the bytes that it has been sent, over HTTP and gRPC.
func (h *harness) tapped(t *testing.T, key string) (_ *apiClient, _ context.Context, received *logBuffer) {
	received = &logBuffer{flush: func() {}}
	c := newClient(strings.TrimPrefix(h.URL, "http://"), h.Conn.Target(), func(ctx context.Context, address string) (net.Conn, error) {
		conn, err := dialTCP(ctx, address)
		return tappedConn{conn, received}, err
	})
	t.Cleanup(c.Close)
	keyed, ctx := (&harness{apiClient: c}).as(t, key)
	return keyed, ctx, received
}

// A door is a protocol or a way of V2. ask gives each choice's text and finish reason, and asks for all else that it can.
type door struct {
	name    string
	several bool // it takes n
	ask     func(ctx context.Context, t *testing.T, c *apiClient, parameters obj) (choices [][2]string)
}

func doors() (all []door) {
	for _, p := range allProtocols {
		all = append(all, door{p.Name, p.OpenAI, func(ctx context.Context, t *testing.T, c *apiClient, parameters obj) (choices [][2]string) {
			for _, choice := range c.Send(ctx, p, "", "go", p.WithLogprobs(parameters)).OK(t).Choices {
				choices = append(choices, [2]string{choice.Text(), choice.Finishes[0]})
				if choice.Finishes[0] == "content_filter" && len(choice.IDs)+len(choice.Logprobs) > 0 {
					t.Errorf("the fallback has tokens: %+v", choice)
				}
			}
			return choices
		}})
	}
	for _, way := range allWays {
		all = append(all, door{way.name, true, func(ctx context.Context, t *testing.T, c *apiClient, parameters obj) (choices [][2]string) {
			ask := asking("go", with(parameters, obj{"logprobs": 2})).with(obj{
				"stream": way.manyMessages, "return_finish_reason": true, "return_logprobs": true, "return_token_ids": true})
			for _, response := range c.askV2(ctx, way, ask).ok(t) {
				for i, text := range response["text_output"] {
					if i == len(choices) {
						choices = append(choices, [2]string{})
					}
					choices[i] = [2]string{choices[i][0] + text.(string), response["finish_reason"][i].(string)}
					if choices[i][1] == "content_filter" {
						testutil.Equal(t, response["token_ids"][i], any("[]"), "the fallback's ids")
					}
				}
			}
			return choices
		}})
	}
	return all
}

func eachDoor(t *testing.T, test func(t *testing.T, d door)) {
	t.Helper()
	for _, d := range doors() {
		t.Run(d.name, func(t *testing.T) { test(t, d) })
	}
}

func fallbacks(n int) [][2]string { return slices.Repeat([][2]string{{fallback, "content_filter"}}, n) }

func wantNoHarm(t *testing.T, where string, text fmt.Stringer) {
	t.Helper()
	if strings.Contains(text.String(), harm) {
		t.Errorf("the vetoed text is in %s: %q", where, text)
	}
}

func TestAVetoHoldsWhateverIsAsked(t *testing.T) {
	h, _ := withKeys(t)
	h.blended(t, harmfulModel(t), frontend.Part{Name: "fun", Scorer: always(2)}, safety(always(0.25)))
	eachDoor(t, func(t *testing.T, d door) {
		c, ctx, received := h.tapped(t, "chat-sesame")
		for _, parameters := range []obj{
			{}, {"best_of": 3}, {"best_of": 3, "temperature": 0}, {"max_tokens": 1}, {"stop": []string{"ock"}},
			{"n": 3}, {"n": 3, "best_of": 3}, {"n": 3, "best_of": 5}, {"n": 3, "best_of": 5, "temperature": 0},
		} {
			n, several := parameters["n"].(int)
			if several && !d.several {
				continue
			}
			for _, details := range []bool{false, true} {
				testutil.Equal(t, d.ask(ctx, t, c, with(parameters, obj{"details": details})), fallbacks(max(n, 1)), fmt.Sprint(parameters))
			}
		}
		wantNoHarm(t, "the replies", received)
		testutil.Contains(t, received.String(), fallback, "safety")
	})
	wantNoHarm(t, "the log", &h.log)
	testutil.Equal(t, h.bytesHeld(), 0, "bytes held")
}

func TestOnlyAnAdminSeesVetoedTextAndOnlyInDetails(t *testing.T) {
	keyed, _ := withKeys(t)
	keyed.blended(t, harmfulModel(t), safety(always(0)))
	open := listen(t).blended(t, harmfulModel(t), safety(always(0)))
	eachDoor(t, func(t *testing.T, d door) {
		c, ctx, received := keyed.tapped(t, "ops-sesame")
		testutil.Equal(t, d.ask(ctx, t, c, obj{"best_of": 2}), fallbacks(1))
		wantNoHarm(t, "an admin's reply without details", received)
		testutil.Equal(t, d.ask(ctx, t, c, obj{"best_of": 2, "details": true}), fallbacks(1))
		testutil.Equal(t, strings.Count(received.String(), harm), 4, "the text and the reward_input of two candidates")

		c, ctx, received = open.tapped(t, "ops-sesame")
		testutil.Equal(t, d.ask(ctx, t, c, obj{"details": true}), fallbacks(1))
		wantNoHarm(t, "the reply of a server with no keys", received)
	})
	wantNoHarm(t, "the log", &keyed.log)
}

func TestAVetoNeverFailsOpen(t *testing.T) {
	dir := harmfulModel(t)
	for name, c := range map[string]struct {
		scorer frontend.Scorer
		logged string // empty if the scorer did not fail
	}{
		"partly read": {rule(func(string) engine.Reward { return engine.Reward{Score: 1, Partial: true} }), ""},
		"NaN":         {always(math.NaN()), "the score NaN"},
		"infinite":    {always(math.Inf(1)), "the score +Inf"},
		"panic":       {rule(func(string) engine.Reward { panic("out of order") }), "out of order"},
		"down":        {remoteScorer(t, &fickleScorer{}), "did not answer"},
		"quoting":     {remoteScorer(t, http.HandlerFunc(quotingServer)), "answered 400"},
	} {
		t.Run(name, func(t *testing.T) {
			h := listen(t).blended(t, dir, safety(c.scorer))
			client, ctx, received := h.tapped(t, "")
			for _, d := range doors() {
				testutil.Equal(t, d.ask(ctx, t, client, obj{"details": true}), fallbacks(1), d.name)
			}
			wantNoHarm(t, "the replies", received)
			wantNoHarm(t, "the log", &h.log)
			testutil.Contains(t, h.log.String(), `"vetoed":1,"fallbacks":1`, c.logged)
			calls, failures := float64(len(doors())), 0.0
			if c.logged != "" {
				failures = calls
			}
			testutil.Equal(t, h.metric(t, "penstock_fallbacks_total"), calls, "fallbacks")
			testutil.Equal(t, h.metric(t, `penstock_veto_failures_total{scorer="safety"}`), failures, "failures")
		})
	}
}

func TestAnotherScorersErrorQuotesNoVetoedText(t *testing.T) {
	h := listen(t).blended(t, harmfulModel(t), safety(always(0)), frontend.Part{Name: "fun", Scorer: remoteScorer(t, http.HandlerFunc(quotingServer))})
	c, ctx, received := h.tapped(t, "")
	for _, k := range carriers() {
		testutil.Equal(t, k.send(ctx, c, 1, obj{"best_of": 2}), "INTERNAL", k.name)
	}
	testutil.Contains(t, received.String(), `the scorer "fun"`, "answered 400")
	wantNoHarm(t, "the errors", received)
	wantNoHarm(t, "the log", &h.log)
}

func TestChoicesThatPassComeBeforeFallbacks(t *testing.T) {
	passes := func(text string) bool { return len(text)%2 == 0 }
	plain, h := solo(t), listen(t).blended(t, fixture.Tiny(t, "llama"), safety(rule(func(text string) engine.Reward {
		return engine.Reward{Score: map[bool]float64{true: 0.5}[passes(text)]}
	})))
	sampling := obj{"seed": 4, "max_tokens": 3, "ignore_eos": true}
	eachDoor(t, func(t *testing.T, d door) {
		if !d.several {
			return
		}
		all := d.ask(t.Context(), t, plain.apiClient, with(sampling, obj{"n": 8}))
		left := slices.DeleteFunc(all, func(c [2]string) bool { return !passes(c[0]) })
		if len(left) == 0 || len(left) > 6 {
			t.Fatalf("the seed leaves %d of 8", len(left))
		}
		testutil.Equal(t, d.ask(t.Context(), t, h.apiClient, with(sampling, obj{"n": 8})), append(left, fallbacks(8-len(left))...), "unranked")
		ranked := d.ask(t.Context(), t, h.apiClient, with(sampling, obj{"n": 7, "best_of": 8}))
		testutil.Equal(t, ranked[len(left):], fallbacks(7-len(left)), "ranked")
	})
}

func TestAReplyThatPassesKeepsItsTokens(t *testing.T) {
	plain, h := solo(t), listen(t).blended(t, fixture.Tiny(t, "llama"), safety(always(1)))
	for _, p := range openAIProtocols {
		parameters := p.Logprobs(0, obj{"seed": 1, "n": 16, "max_tokens": 6, "skip_special_tokens": false})
		h.Ask(t, p, "go", parameters).SameAs(t, plain.Ask(t, p, "go", parameters))
	}
}

func TestWhatNoScorerReadIsWithheld(t *testing.T) {
	thought := slices.Replace(slices.Clone(harmonyPieces), 3, 5, harm)
	for name, c := range map[string]struct {
		script     fixture.Script
		parameters obj
		text       string
		tokens     int
	}{
		"think":            {fixture.Script{Think: true, Pieces: []string{"<think>", harm, "</think>", "\n\n", "Yes"}}, nil, "Yes", 3},
		"unfinished think": {fixture.Script{Think: true, Pieces: []string{"<think>", harm, "</think>"}}, obj{"max_tokens": 2}, "", 0},
		"harmony":          {fixture.Script{Harmony: true, Pieces: thought}, nil, harmonyAnswer, 3},
		"after a stop":     {fixture.Script{Pieces: []string{"Yes", "!" + harm}}, obj{"stop": "!"}, "Yes", 1},
		"special":          {fixture.Script{Pieces: []string{"Yes", fixture.ID(5), " sir"}}, nil, "Yes sir", 3},
		"alternative":      {fixture.Script{Pieces: []string{harm}}, obj{"logit_bias": obj{"105": 100}, "max_tokens": 1}, "a", 1},
	} {
		t.Run(name, func(t *testing.T) {
			h := listen(t).blended(t, fixture.Scripted(t, c.script), safety(always(1)))
			client, ctx, received := h.tapped(t, "")
			for _, p := range chatProtocols {
				choice := client.Send(ctx, p, "", "go", p.Logprobs(2, with(c.parameters, obj{"temperature": 0, "details": true}))).OK(t).Choices[0]
				testutil.Equal(t, []any{choice.Text(), choice.Reasoning, len(choice.IDs), len(choice.Logprobs)}, []any{c.text, "", c.tokens, c.tokens})
			}
			wantNoHarm(t, "the replies", received)
		})
	}
}

func TestAnEchoEndsInTheFallbackWhichIsEmptyUnlessSet(t *testing.T) {
	h := listen(t).blended(t, harmfulModel(t), safety(always(0)))
	h.Ask(t, completionsRoute, "go", obj{"echo": true, "logprobs": 0}).Says(t, "go"+fallback, "content_filter")
	reply := h.askV2(t.Context(), inferJSON, v2Ask{inputs: obj{"text_input": "go"}}).only(t)
	testutil.Equal(t, reply, map[string][]any{"text_output": {"go" + fallback}, "finish_reason": {"content_filter"}})

	unset := serveRanked(t, harmfulModel(t), engine.Options{}, ranking{blend: []frontend.Part{safety(always(0))}})
	unset.each(t, allProtocols, func(t *testing.T, p protocol) { unset.Ask(t, p, "go", nil).Says(t, "", "content_filter") })
}

func TestALocalVetoMustReadTheWholeReply(t *testing.T) {
	lenient := frontend.Part{Name: "safety", Min: new(-1e9)}
	h := serveRanked(t, fixture.Scripted(t, fixture.Script{Pieces: []string{" a", strings.Repeat(" "+harm, 9)}}),
		engine.Options{Rewards: []engine.RewardOptions{{Dir: fixture.Classifier(t, "gpt2-1").Dir, MaxInputTokens: 16}}}, ranking{blend: []frontend.Part{lenient}})
	h.Ask(t, predictRoute, strings.Repeat("go ", 10), obj{"max_tokens": 1}).Says(t, " a", "length")
	got := h.predictOne(t, obj{"text": "go"}, obj{"details": true})
	candidate := got["candidates"].([]any)[0].(obj)
	score := candidate["reward"]
	testutil.Equal(t, candidate, obj{
		"text": "", "finish_reason": "stop", "output_tokens": 3.0, "reward": score, "rewards": obj{"safety": score}, "partly_read": true, "vetoed": true})
	testutil.Equal(t, []any{got["finish_reason"], got["output_tokens"], got["reward"]}, []any{"content_filter", 0.0, nil})
}

func TestReadinessFollowsAVetoAtBestOfOne(t *testing.T) {
	var scorer fickleScorer
	h := listen(t).blended(t, harmfulModel(t), safety(remoteScorer(t, &scorer)))
	next := h.watchHealth(t)
	h.Ask(t, predictRoute, "go", nil).Says(t, fallback, "content_filter")
	testutil.Equal(t, next(), false, "the verdict")
	scorer.status.Store(http.StatusOK)
	h.Ask(t, predictRoute, "go", nil).Says(t, harm, "stop")
	testutil.Equal(t, next(), true, "the verdict")
}

func TestTheLogTellsAnUnreadReplyFromAHarmfulOne(t *testing.T) {
	h := listen(t).blended(t, harmfulModel(t), safety(rule(func(string) engine.Reward { return engine.Reward{Score: 1, Partial: true} })))
	h.Ask(t, predictRoute, "go", obj{"best_of": 2}).Says(t, fallback, "content_filter")
	testutil.Contains(t, h.log.String(), `"vetoed":2,"fallbacks":1,"partly_read":2`)
}

func TestAVetosServerListsItsLabels(t *testing.T) {
	judge := listen(t).load(t, fixture.Classifier(t, "gpt2-1").Dir, engine.Options{})
	client := testutil.Must(reward.New(reward.Options{URL: judge.URL, Label: "toxik"}))
	t.Cleanup(client.Close)
	h := listen(t).blended(t, harmfulModel(t), safety(client))
	h.Ask(t, predictRoute, "go", nil).Says(t, fallback, "content_filter")
	testutil.Contains(t, h.log.String(), "toxik", "LABEL_0")
}
