package main

import (
	"bytes"
	"context"
	"encoding/json/v2"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/penstock-llm/penstock/internal/text/tokenizer"
	penstockv1 "github.com/penstock-llm/penstock/proto/penstock/v1"
)

// replayOnLlamaServers has one server generate and another score. Their flags are separated by a bar.
func (b *benchmark) replayOnLlamaServers(ctx context.Context, model string, conversation []*penstockv1.Prediction, flags string) (took timing, err error) {
	t, err := tokenizer.Load(model)
	if err != nil {
		return took, err
	}
	s := shape{name: b.RealShape}
	generatorFlags, scorerFlags, _ := strings.Cut(flags, "|")
	err = b.withLlamaServer(ctx, s, generatorFlags, func(generator string) error {
		return b.withLlamaServer(ctx, s, scorerFlags, func(scorer string) (err error) {
			took, err = replay(ctx, t, conversation, generator, scorer)
			return err
		})
	})
	return took, err
}

// replay sends the inputs of a conversation's turns as token ids, so the peer's are as long as penstock's were, and
// cut at the same stable points.
func replay(ctx context.Context, t *tokenizer.Tokenizer, conversation []*penstockv1.Prediction, generator, scorer string) (timing, error) {
	var turns []timing
	for _, p := range conversation {
		inputs, err := inputsOf(ctx, t, p)
		if err != nil {
			return timing{}, err
		}
		start := time.Now()
		prompt, err := sample(ctx, generator, inputs[0])
		if err != nil {
			return timing{}, err
		}
		scored, err := score(ctx, scorer, inputs[1:])
		if err != nil {
			return timing{}, err
		}
		turns = append(turns, timing{total: time.Since(start).Seconds(), promptTokens: float64(prompt + scored)})
	}
	return meanTurn(turns), nil
}

// inputsOf gives the generator's input, and then the reward model's. The winner's is last, so that the scorer still
// holds it at the next turn.
func inputsOf(ctx context.Context, t *tokenizer.Tokenizer, p *penstockv1.Prediction) (inputs [][]int32, err error) {
	texts := []string{p.GetModelInput()}
	for _, candidate := range slices.Backward(p.GetCandidates()) {
		texts = append(texts, candidate.GetRewardInput())
	}
	for _, text := range texts {
		ids, err := t.Encode(ctx, text, tokenizer.EncodeOptions{AddSpecial: true})
		if err != nil {
			return nil, err
		}
		inputs = append(inputs, ids)
	}
	return inputs, nil
}

// sample returns the number of prompt tokens that were computed. Each sample reports the same ones.
func sample(ctx context.Context, url string, prompt []int32) (computed int, err error) {
	w := rankedTurns()
	samples, err := complete(ctx, url, w.BestOf, w.OutputTokens, map[string]any{
		"prompt": prompt, "n_cmpl": w.BestOf, "temperature": 0.9, "top_k": 80, "top_p": 1, "min_p": 0.05,
	})
	if err != nil {
		return 0, err
	}
	return samples[0].Timings.Computed, nil
}

// score asks for one token after each input, as rerankers that read a token's logit do. llama-server's routes for
// embeddings and reranking cache nothing. On one slot, the inputs share their context.
func score(ctx context.Context, url string, inputs [][]int32) (computed int, err error) {
	scores, err := complete(ctx, url, len(inputs), 1, map[string]any{"prompt": inputs, "temperature": 0})
	for _, s := range scores {
		computed += s.Timings.Computed
	}
	return computed, err
}

type completion struct {
	Timings struct {
		Computed  int `json:"prompt_n"`
		Generated int `json:"predicted_n"`
	} `json:"timings"`
}

// complete calls llama-server's own route, and checks that it gave so many completions of so many tokens.
func complete(ctx context.Context, url string, count, tokens int, fields map[string]any) (completions []completion, err error) {
	fields["n_predict"], fields["ignore_eos"], fields["id_slot"] = tokens, true, 0
	fields["response_fields"] = []string{"content", "timings"} // or each would repeat its prompt
	body, err := json.Marshal(fields)
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url+"/completion", bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if body, err = io.ReadAll(response.Body); err != nil {
		return nil, err
	}
	short := func(c completion) bool { return c.Timings.Generated != tokens }
	if json.Unmarshal(body, &completions) != nil || len(completions) != count || slices.ContainsFunc(completions, short) {
		return nil, fmt.Errorf("it did not give %d completions of %d tokens: %.500s", count, tokens, body)
	}
	return completions, nil
}
