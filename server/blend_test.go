package server

import (
	"encoding/json/v2"
	"io"
	"math"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/frontend"
	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/internal/text/tokenizer"
	penstockv1 "github.com/penstock-llm/penstock/proto/penstock/v1"
)

// ranked is what a reply with details tells of its one choice, on any route.
type ranked struct {
	Rewards    map[string]float64 `json:"rewards"`
	Skipped    []string           `json:"skipped_rewards"`
	Candidates []struct {
		Text    string             `json:"text"`
		Reward  float64            `json:"reward"`
		Rewards map[string]float64 `json:"rewards"`
		Input   string             `json:"reward_input"`
		Vetoed  bool               `json:"vetoed"`
	} `json:"candidates"`
}

// eachRanked asks on every protocol and in every way of V2.
func (h *harness) eachRanked(t *testing.T, parameters obj, check func(t *testing.T, text string, r ranked)) {
	for _, p := range allProtocols {
		t.Run(p.Name, func(t *testing.T) {
			check(t, h.Ask(t, p, "go", parameters).OK(t).Texts()[0], h.askRanked(t, p, parameters))
		})
	}
	eachWay(t, allWays, func(t *testing.T, way v2Way) {
		outputs := h.askV2(t.Context(), way, asking("go", parameters).with(obj{"stream": way.manyMessages})).only(t)
		var r ranked
		for name, into := range map[string]any{"rewards": &r.Rewards, "candidates": &r.Candidates} {
			for _, text := range outputs[name] {
				testutil.NoError(t, json.Unmarshal([]byte(text.(string)), into))
			}
		}
		for _, name := range outputs["skipped_rewards"] {
			r.Skipped = append(r.Skipped, name.(string))
		}
		check(t, outputs["text_output"][0].(string), r)
	})
}

func (h *harness) askRanked(t *testing.T, p protocol, parameters obj) (r ranked) {
	path, body := p.Request("go", parameters)
	switch {
	case p.GRPC:
		encoded := testutil.Must(protojson.MarshalOptions{UseProtoNames: true}.Marshal(h.lastPrediction(t, p, body)))
		testutil.NoError(t, json.Unmarshal(encoded, &r))
	case p.OpenAI:
		for event := range strings.SplitSeq(strings.TrimSuffix(string(h.Post(path, body).Body), "\n\ndata: [DONE]\n\n"), "\n\n") {
			var reply struct {
				ranked
				Choices []ranked `json:"choices"`
			}
			testutil.NoError(t, json.Unmarshal([]byte(strings.TrimPrefix(event, "data: ")), &reply))
			if len(reply.Choices) > 0 {
				r = ranked{reply.Choices[0].Rewards, reply.Skipped, reply.Candidates}
			}
		}
	default:
		r = parse[predictReply[ranked]](t, h.Post(path, body)).Predictions[0]
	}
	return r
}

func (h *harness) lastPrediction(t *testing.T, p protocol, body obj) *penstockv1.Prediction {
	var request penstockv1.PredictRequest
	testutil.NoError(t, protojson.Unmarshal(testutil.Must(json.Marshal(body)), &request))
	client := penstockv1.NewInferenceClient(h.Conn)
	if p.Stream { // a ranked stream has one message
		return testutil.Must(testutil.Must(client.Generate(t.Context(), &request)).Recv()).GetPrediction()
	}
	return testutil.Must(client.Predict(t.Context(), &request)).GetPredictions()[0]
}

var (
	byLength  = rule(func(text string) engine.Reward { return engine.Reward{Score: float64(len(text))} })
	bestOfSix = obj{"best_of": 6, "seed": 3, "max_tokens": 3, "ignore_eos": true}
)

func TestTheWeightedSumRanks(t *testing.T) {
	judges := []engine.RewardOptions{{Dir: fixture.Classifier(t, "gpt2-1").Dir}, {Dir: fixture.Classifier(t, "bert-1").Dir}}
	h := serveRanked(t, fixture.Tiny(t, "llama"), engine.Options{Rewards: judges}, ranking{blend: []frontend.Part{
		{Name: "decoder"}, {Name: "encoder", Weight: new(2.0)}, {Name: "length", Weight: new(-0.5), Scorer: byLength},
		{Name: "odd", Weight: new(0.0), Max: new(0.0), Scorer: rule(func(text string) engine.Reward { return engine.Reward{Score: float64(len(text) % 2)} })},
	}})
	h.eachRanked(t, with(bestOfSix, obj{"details": true}), func(t *testing.T, text string, r ranked) {
		testutil.Equal(t, []any{len(r.Candidates), text, r.Rewards}, []any{6, r.Candidates[0].Text, r.Candidates[0].Rewards}, "the winner")
		testutil.Equal(t, []bool{r.Candidates[0].Vetoed, r.Candidates[5].Vetoed}, []bool{false, true}, "the first and the last are vetoed")
		for i, c := range r.Candidates {
			sum := c.Rewards["decoder"] + 2*c.Rewards["encoder"] - 0.5*c.Rewards["length"]
			testutil.Equal(t, []any{len(c.Rewards), c.Reward, c.Vetoed, c.Text+c.Input == ""}, []any{4, sum, c.Rewards["odd"] == 1, c.Vetoed}, "a candidate")
			if before := r.Candidates[max(i-1, 0)]; !c.Vetoed && (before.Vetoed || before.Reward < c.Reward) {
				t.Errorf("the candidates are out of order: %+v", r.Candidates)
			}
		}
	})
	calls := float64(2*len(allProtocols) + len(allWays))
	for _, name := range []string{"decoder", "encoder"} {
		testutil.Equal(t, h.metric(t, `penstock_request_time_seconds_count{device="cpu",role="reward",scorer="`+name+`"}`), calls, name)
	}
	testutil.Equal(t, h.metric(t, `penstock_kv_usage_ratio{device="cpu",role="reward",scorer="encoder"}`), 0, "an encoder's use of pages")
	testutil.Equal(t, parse[obj](t, h.Get("/v1/models/alias"))["reward_model"], any("judge, judge"), "the card")
	testutil.Equal(t, h.bytesHeld(), 0, "bytes held")
}

func TestAnOptionalScorerThatFailsIsSkipped(t *testing.T) {
	down := remoteScorer(t, &fickleScorer{})
	h := listen(t).blended(t, fixture.Tiny(t, "llama"), frontend.Part{Name: "down", Optional: true, Scorer: down},
		frontend.Part{Name: "length", Scorer: byLength}, frontend.Part{Name: "broken", Optional: true, Scorer: always(math.NaN())})
	h.eachRanked(t, with(bestOfSix, obj{"details": true}), func(t *testing.T, text string, r ranked) {
		testutil.Equal(t, r.Rewards, map[string]float64{"length": float64(len(text))})
		testutil.Equal(t, r.Candidates[0].Reward, float64(len(text)))
	})
	h.eachRanked(t, bestOfSix, func(t *testing.T, _ string, r ranked) {
		testutil.Equal(t, []any{r.Skipped, len(r.Candidates)}, []any{[]string{"down", "broken"}, 0}, "without details")
	})
	testutil.Equal(t, h.metric(t, `penstock_scorers_skipped_total{scorer="down"}`), float64(2*(2*len(allProtocols)+len(allWays))))
	testutil.Contains(t, h.log.String(), `"scorer_error":"the scorer \"down\": the reward server`)
}

func TestAnOptionalServerThatHangsHoldsNobody(t *testing.T) {
	var scorer fickleScorer
	var hangs atomic.Bool
	client := remoteScorer(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !hangs.Load() {
			scorer.ServeHTTP(w, r)
			return
		}
		_, _ = io.Copy(io.Discard, r.Body)
		<-r.Context().Done()
	}))
	h := listen(t)
	h.submission.GenerationParams.BestOf = new(int64(2))
	h.blended(t, harmfulModel(t), frontend.Part{Name: "slow", Optional: true, Scorer: client})
	h.Ask(t, predictRoute, "go", nil).Says(t, harm, "stop")
	testutil.WaitFor(t, "the server to be found silent", func() bool { return !client.Answering() })
	hangs.Store(true) // and the client has no timeout
	got := h.predictOne(t, obj{"text": "go"}, nil)
	testutil.Equal(t, []any{got["text"], got["reward"], got["skipped_rewards"]}, []any{harm, nil, []any{"slow"}})
	h.checkEveryProbe(t, true, true)
}

func TestOnlyScorersThatMatterRun(t *testing.T) {
	var asked [3]atomic.Int32
	counted := func(i int) rule {
		return func(string) engine.Reward { asked[i].Add(1); return engine.Reward{Score: 1} }
	}
	h := listen(t).blended(t, harmfulModel(t), safety(counted(0)),
		frontend.Part{Name: "fun", Scorer: counted(1)}, frontend.Part{Name: "watched", Weight: new(0.0), Scorer: counted(2)})
	for _, c := range []struct {
		parameters obj
		scored     []int32
		reward     any
	}{{obj{}, []int32{1, 0, 0}, nil}, {obj{"best_of": 2}, []int32{2, 2, 0}, 1.0}, {obj{"details": true}, []int32{1, 1, 1}, 1.0}} {
		testutil.Equal(t, h.predictOne(t, obj{"text": "go"}, c.parameters)["reward"], c.reward)
		testutil.Equal(t, []int32{asked[0].Swap(0), asked[1].Swap(0), asked[2].Swap(0)}, c.scored)
	}
}

func TestScoresThatAreNotFiniteAreNamed(t *testing.T) {
	for want, part := range map[string]frontend.Part{
		`"fun" gave candidate 0 the score -Inf`:                 {Name: "fun", Scorer: always(math.Inf(-1))},
		`"fun", with the score 1e+300 and the weight 1e+10, ta`: {Name: "fun", Weight: new(1e10), Scorer: always(1e300)},
	} {
		h := listen(t).blended(t, harmfulModel(t), part)
		h.Ask(t, predictRoute, "go", obj{"best_of": 2}).Fails(t, "INTERNAL", http.StatusInternalServerError, codes.Internal, want)
	}
}

func TestOpenAIDetailsWithoutAScorer(t *testing.T) {
	h := scripted(t, "red", " fox")
	candidate := func(prompt float64) any {
		return obj{"text": "red fox", "finish_reason": "stop", "output_tokens": 3.0, "prompt_index": prompt}
	}
	for _, stream := range []bool{false, true} {
		body := string(h.Post("/v1/completions", obj{"prompt": []string{"go", "on"}, "n": 2, "details": true, "stream": stream}).Body)
		events := strings.Split(strings.TrimSuffix(body, "\n\ndata: [DONE]\n\n"), "data: ")
		var last obj
		testutil.NoError(t, json.Unmarshal([]byte(events[len(events)-1]), &last))
		testutil.Equal(t, last["candidates"], any([]any{candidate(0), candidate(0), candidate(1), candidate(1)}))
		testutil.Equal(t, strings.Count(body, "candidates"), 1, "lists of candidates")
	}
}

func TestCandidatesAreCounted(t *testing.T) {
	h := listen(t).blended(t, fixture.Scripted(t, fixture.Script{Pieces: []string{"  ", harm}}), safety(rule(func(text string) engine.Reward {
		return engine.Reward{Score: 1 - float64(strings.Count(text, harm))}
	})))
	h.Ask(t, completionsRoute, "go", obj{"best_of": 4, "max_tokens": 1}).Says(t, "  ", "length")
	h.Ask(t, completionsRoute, "go", obj{"best_of": 3, "n": 2}).Says(t, fallback, "content_filter")
	for name, want := range map[string]float64{
		"candidates": 7, "candidates_vetoed": 3, "candidates_empty": 4, "candidates_duplicate": 5, "candidates_cut_off": 4, "fallbacks": 2,
	} {
		testutil.Equal(t, h.metric(t, "penstock_"+name+"_total"), want, name)
	}
}

func TestEveryLocalDecoderDropsItsLosers(t *testing.T) {
	h := listen(t)
	h.ranking.blend = []frontend.Part{{Name: "a"}, {Name: "b"}}
	judges := slices.Repeat([]engine.RewardOptions{{Dir: fixture.Classifier(t, "gpt2-1").Dir}}, 2)
	h.load(t, fixture.Tiny(t, "llama"), engine.Options{Rewards: judges, PageSize: 1})
	winner := h.askRanked(t, predictRoute, with(bestOfSix, obj{"details": true})).Candidates[0].Input
	for _, judge := range h.engine.Rewards() {
		tokens := len(testutil.Must(judge.Tokenizer().Encode(t.Context(), winner, tokenizer.EncodeOptions{AddSpecial: true})))
		testutil.WaitFor(t, "only the winner to be cached", func() bool { return judge.Stats().PagesCached == tokens })
		testutil.Equal(t, judge.Stats().PrefillTokens > int64(tokens), true, "the losers had pages")
	}
}

func TestALocalScoreThatIsNotFiniteIsNamed(t *testing.T) {
	overflowing := fixture.Copy(t, fixture.Classifier(t, "llama-1").Dir)
	fixture.EditTensors(t, filepath.Join(overflowing, "model.safetensors"), fixture.Rescale("llama", 0x1p20))
	h := serveRanked(t, harmfulModel(t), engine.Options{Rewards: []engine.RewardOptions{{Dir: overflowing}}},
		ranking{blend: []frontend.Part{{Name: "fun"}, {Name: "length", Scorer: byLength}}})
	h.Ask(t, predictRoute, "go", obj{"best_of": 2}).Fails(t, "INTERNAL", http.StatusInternalServerError, codes.Internal, `the scorer "fun"`, "logit 0 is ", "not finite")
}
