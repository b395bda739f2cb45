package server

import (
	"math"
	"net/http"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/fleet/reward"
	"github.com/penstock-llm/penstock/internal/frontend"
	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/internal/text/formatter"
	penstockv1 "github.com/penstock-llm/penstock/proto/penstock/v1"
)

type classified struct {
	ID     string `json:"id"`
	Object string `json:"object"`
	Model  string `json:"model"`
	Data   []struct {
		Index   int       `json:"index"`
		Label   string    `json:"label"`
		Probs   []float64 `json:"probs"`
		Classes int       `json:"num_classes"`
	} `json:"data"`
	Usage struct {
		Prompt int `json:"prompt_tokens"`
		Total  int `json:"total_tokens"`
	} `json:"usage"`
}

func (h *harness) classify(t *testing.T, body any) classified {
	t.Helper()
	return parse[classified](t, h.Post("/classify", body))
}

func (h *harness) logits(t *testing.T, instance obj) (logits []float64) {
	t.Helper()
	for _, logit := range h.predictOne(t, instance, nil)["logits"].([]any) {
		logits = append(logits, logit.(float64))
	}
	return logits
}

func TestClassifyAnswersAsVLLMDoes(t *testing.T) {
	for _, name := range []string{"bert-2", "llama-2"} {
		h := classifier(t, name)
		got := h.classify(t, `{"model": "alias", "input": ["Hello, my name is", "The future of AI is"], "user": "u", "request_id": "r", "priority": 0}`)
		tokens := 0
		for i, text := range []string{"Hello, my name is", "The future of AI is"} {
			want, d := h.predictOne(t, obj{"text": text}, nil), got.Data[i]
			tokens += int(want["input_tokens"].(float64))
			testutil.Equal(t, []any{d.Index, d.Classes, d.Probs[1], want["labels"].(obj)[d.Label]}, []any{i, 2, want["score"], max(d.Probs[0], d.Probs[1])})
			ids := h.tokenize(t, obj{"prompt": text})
			for _, input := range []any{text, ids, [][]int64{ids}} {
				testutil.Equal(t, h.classify(t, obj{"input": input, "use_activation": nil}).Data[0].Probs, d.Probs)
			}
			for _, key := range []string{"use_activation", "activation", "softmax"} {
				testutil.Equal(t, h.classify(t, obj{"input": text, key: false}).Data[0].Probs, h.logits(t, obj{"text": text}))
			}
		}
		testutil.Equal(t, []any{got.Object, got.Model, got.ID[:9], got.Usage.Prompt, got.Usage.Total}, []any{"list", "alias", "classify-", tokens, tokens})
		testutil.Contains(t, string(h.Post("/classify", `{"input": []}`).Body), `"data":[]`)
		testutil.WaitFor(t, "the log's line", func() bool { return strings.Contains(h.log.String(), "classify") })
	}
	h := classifier(t, "bert-1")
	testutil.Equal(t, h.classify(t, obj{"input": "a"}).Data[0].Probs, []float64{1 / (1 + math.Exp(-h.logits(t, obj{"text": "a"})[0]))})
}

func TestClassifyReadsMessages(t *testing.T) {
	messages := []obj{{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Yes"}}
	decoder, encoder := classifier(t, "llama-2"), classifier(t, "bert-2")
	for h, instance := range map[*harness]obj{
		decoder: {"input_ids": decoder.tokenize(t, obj{"messages": messages, "add_generation_prompt": false})},
		encoder: {"bot_name": "Assistant", "user_name": "User", "chat_history": []obj{{"sender": "user", "message": "Hi"}, {"sender": "bot", "message": "Yes"}}},
	} {
		testutil.Equal(t, h.classify(t, obj{"messages": messages, "use_activation": false}).Data[0].Probs, h.logits(t, instance))
		testutil.Equal(t, h.classify(t, obj{"messages": messages, "truncate_prompt_tokens": 14}).Usage.Prompt <= 14, true)
	}
}

func TestClassifyCutsOnlyWhenAsked(t *testing.T) {
	h, long := listen(t), "water "+strings.Repeat("the ", 600)+"a"
	h.submission.RewardMaxInputTokens = new(int64(9))
	h.load(t, fixture.Classifier(t, "bert-2").Dir, engine.Options{})
	for side, kept := range map[any]string{nil: "water the the", "left": "the the the a"} {
		ids := h.tokenize(t, obj{"prompt": kept})
		for _, input := range []any{long, h.tokenize(t, obj{"prompt": long})} {
			got := h.classify(t, obj{"input": input, "truncate_prompt_tokens": len(ids), "truncation_side": side, "use_activation": false})
			testutil.Equal(t, []any{got.Usage.Prompt, got.Data[0].Probs}, []any{len(ids), h.logits(t, obj{"text": kept})})
		}
	}
	testutil.Equal(t, h.classify(t, obj{"input": long, "truncate_prompt_tokens": -1}).Usage.Prompt, 128)
	for fault, body := range map[string]obj{
		"maximum context length is 128 tokens":     {"input": []string{"a", long}},
		"truncate_prompt_tokens must be from 1 to": {"input": "a", "truncate_prompt_tokens": 129},
		"truncate_prompt_tokens is too low":        {"input": long, "truncate_prompt_tokens": 1},
		"truncation_side must be left or right":    {"input": "a", "truncation_side": "top"},
		"input or messages must be given":          {},
		"outside the vocabulary":                   {"input": []int{512}},
	} {
		wantRefusal(t, h.Post("/classify", body), `{"error":{"message":`, fault)
	}
	wantRefusal(t, solo(t).Post("/classify", obj{"input": "a"}), "needs a sequence classifier")
}

func wantRefusal(t *testing.T, r response, parts ...string) {
	t.Helper()
	testutil.Equal(t, r.Status, http.StatusBadRequest, parts...)
	testutil.Contains(t, string(r.Body), parts...)
}

func TestAPairIsScoredAsInTransformersOnEveryProtocol(t *testing.T) {
	c, h, pairs := fixture.Classifier(t, "bert-1"), classifier(t, "bert-1"), 0
	for i, texts := range c.Texts {
		if len(texts) != 2 {
			continue
		}
		pairs++
		score := h.logits(t, obj{"text": texts[0], "text_pair": texts[1]})[0]
		if !(math.Abs(score-float64(c.Logits[i][0])) <= 0.01) {
			t.Errorf("%q scores %v, want %v", texts, score, c.Logits[i])
		}
		reply := testutil.Must(penstockv1.NewInferenceClient(h.Conn).Predict(t.Context(), &penstockv1.PredictRequest{Instances: []*penstockv1.Instance{{Text: &texts[0], TextPair: &texts[1]}}}))
		v2 := parse[obj](t, h.Post("/v2/models/alias/generate", obj{"text_input": texts[0], "text_pair": texts[1]}))
		chat := h.predict(t, obj{"instances": []obj{talk(nil, "Hi", "Yes", texts[0], texts[1])}, "reward_input": "pair"})[0]
		testutil.Equal(t, []any{reply.GetPredictions()[0].GetScore(), float64(float32(v2["score"].(float64))), chat["score"]}, []any{score, score, score})
	}
	testutil.Equal(t, pairs > 0, true)
	cut := h.predictOne(t, obj{"text": "a", "text_pair": strings.Repeat("the ", 20)}, obj{"max_input_tokens": 9})
	testutil.Equal(t, []any{cut["input_tokens"], cut["partly_read"]}, []any{9.0, true})
}

func TestBadPairsAndReadings(t *testing.T) {
	h, generator := classifier(t, "bert-1"), solo(t)
	tensor := func(name string, data ...string) obj {
		return obj{"name": name, "datatype": "BYTES", "shape": []int{len(data)}, "data": data}
	}
	wantRefusal(t, h.Post(predictPath, obj{"instances": []obj{{"input_ids": []int{1}, "text_pair": "b"}}}), "text_pair needs text")
	wantRefusal(t, h.Post(predictPath, obj{"instances": []string{"a"}, "reward_input": "all"}), "reward_input must be conversation, pair or reply")
	wantRefusal(t, h.Post("/v2/models/alias/infer", obj{"inputs": []obj{tensor("text_input", "a", "b"), tensor("text_pair", "c")}}), "needs one for each of the 2")
	wantRefusal(t, generator.Post(predictPath, obj{"instances": []obj{{"text": "a", "text_pair": "b"}}}), "text_pair is for a sequence classifier")
	wantRefusal(t, generator.Post(predictPath, obj{"instances": []string{"a"}, "reward_input": "pair"}), "reward_input is for a sequence classifier")
	wantRefusal(t, generator.Post("/v2/models/alias/generate", obj{"text_input": "a", "text_pair": "b"}), "text_pair is for a sequence classifier")
}

// cutBestOfFive fits a long input to the generator. Its scorer still gets all of it.
var cutBestOfFive = with(bestOfFive, obj{"max_input_tokens": 50})

func TestEveryReadingScoresAlikeHereAndOnASharedScorer(t *testing.T) {
	for _, name := range []string{"bert-1", "llama2-2"} {
		dir, scorer := fixture.Classifier(t, name).Dir, classifier(t, name)
		for _, reading := range []formatter.Reading{formatter.ReadConversation, formatter.ReadPair, formatter.ReadReply} {
			options := engine.Options{Rewards: []engine.RewardOptions{{Dir: dir, MaxInputTokens: 40}}, NoPrefixCache: true}
			local := serveRanked(t, fixture.Tiny(t, "llama"), options, ranking{blend: []frontend.Part{{Name: "reward", Input: reading}}})
			remote := scoringAt(t, reward.Options{URL: scorer.URL, Input: reading, MaxInputTokens: new(int64(40))})
			for _, instance := range []obj{talk(nil, "Hi", "The water runs down", "Is it cold?"), {"text": strings.Repeat("the water ", 20)}} {
				got := remote.predictOne(t, instance, cutBestOfFive)
				if testutil.Equal(t, got, local.predictOne(t, instance, cutBestOfFive), name, string(reading)); got["reward"] == nil {
					t.Fatalf("nothing was scored: %v", got)
				}
			}
		}
	}
}

func TestASubmissionSetsItsClassifiersReading(t *testing.T) {
	h := listen(t)
	h.submission.RewardInput = formatter.ReadReply
	h.load(t, fixture.Classifier(t, "bert-1").Dir, engine.Options{})
	testutil.Equal(t, h.logits(t, talk(nil, "Hi", "Yes")), h.logits(t, obj{"text": "Yes"}))
}

func TestRankingThroughClassify(t *testing.T) {
	for name, label := range map[string]string{"bert-1": "", "bert-2": "", "bert-3": "2"} {
		scorer := classifier(t, name)
		h := scoringAt(t, reward.Options{URL: scorer.URL + "/classify", Label: label})
		instance := talk(nil, strings.Repeat("1 2 3 ", 60), "Yes", "Is it cold?") // which is too long for the scorer
		for _, candidate := range h.predictOne(t, instance, cutBestOfFive)["candidates"].([]any) {
			c := candidate.(obj)
			want := scorer.predict(t, obj{"instances": []obj{{"text": c["reward_input"]}}, "reward_label": label})[0]
			testutil.Equal(t, []any{c["reward"], c["partly_read"], strings.Contains(c["reward_input"].(string), strings.Repeat("1 2 3 ", 60))}, []any{want["score"], nil, false})
			testutil.Contains(t, c["reward_input"].(string), "Is it cold?", c["text"].(string))
		}
	}
}
