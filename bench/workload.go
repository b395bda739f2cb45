package bench

import (
	"fmt"
	"math/rand/v2"

	penstockv1 "github.com/penstock-llm/penstock/proto/penstock/v1"
)

// Workload describes the requests. Every output token is generated.
type Workload struct {
	// InputTokens is the length of a prompt of fresh random ids, or the most that a conversation keeps.
	InputTokens  int `json:"input_tokens"`
	OutputTokens int `json:"output_tokens"`
	BestOf       int `json:"best_of"`
	// Turns above zero makes each client play random conversations of this length.
	Turns int `json:"turns,omitzero"`
	// Ongoing makes those start with a full history. Each client's first turn fills the cache, and is not measured.
	Ongoing bool `json:"ongoing,omitzero"`
	// Ranked demands that a reward model choose each reply, which then joins its random conversation.
	Ranked bool `json:"ranked,omitzero"`
	Stream bool `json:"stream,omitzero"`
	// Greedy replaces sampling at temperature 0.9, top-k 80 and min-p 0.05.
	Greedy bool `json:"greedy,omitzero"`
}

// Chat7 is the headline workload: seven short replies to one long conversation.
func Chat7() Workload { return Workload{InputTokens: 1400, OutputTokens: 70, BestOf: 7} }

// NamedWorkload gives chat7, turns, ranked-turns, reward or flood, with the concurrency that suits it.
func NamedWorkload(name string) (w Workload, concurrency []int, err error) {
	switch w = Chat7(); name {
	case "chat7":
		return w, []int{1, 4, 8}, nil
	case "turns", "ranked-turns":
		w.Turns, w.Ranked = 40, name == "ranked-turns"
		return w, []int{1, 4, 8}, nil
	case "reward":
		return Workload{InputTokens: 512, OutputTokens: 1, BestOf: 1}, []int{1, 4, 16, 64, 195}, nil
	case "flood":
		return Workload{InputTokens: 128, OutputTokens: 1000, BestOf: 1, Stream: true, Greedy: true}, []int{900}, nil
	}
	return Workload{}, nil, fmt.Errorf("there is no workload %q; choose chat7, turns, ranked-turns, reward or flood", name)
}

// parameters overrides whatever in a server's own settings would change the amount of work.
func (w Workload) parameters() *penstockv1.Parameters {
	tokens := new(int64(w.OutputTokens))
	p := &penstockv1.Parameters{
		MaxInputTokens: new(int64(w.InputTokens)), BestOf: new(int64(w.BestOf)),
		MaxOutputTokens: tokens, MinOutputTokens: tokens, IgnoreEos: new(true), // stop words don't apply before the minimum
		Temperature: new(0.0),
	}
	if !w.Greedy {
		p.Temperature, p.TopK, p.TopP, p.MinP = new(0.9), new(int64(80)), new(1.0), new(0.05)
	}
	return p
}

// promptVocabulary bounds the random token ids. Every model has this many, so the server need not
// be asked for its own number.
const promptVocabulary = 256

// randomPrompt is one that no cache has seen, in this run or an earlier one.
func (w Workload) randomPrompt() *penstockv1.Instance {
	ids := make([]int64, w.InputTokens)
	for i := range ids {
		ids[i] = rand.Int64N(promptVocabulary)
	}
	return &penstockv1.Instance{InputIds: ids}
}

func requestFor(instance *penstockv1.Instance, p *penstockv1.Parameters) *penstockv1.PredictRequest {
	return &penstockv1.PredictRequest{Instances: []*penstockv1.Instance{instance}, Parameters: p}
}
