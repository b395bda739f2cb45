//go:build clients

package clients_test

import (
	"encoding/json/v2"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

const (
	outputTokens = 8
	seed         = 7
	badTopP      = "top_p must be from 0 to 1, not 2"
)

// target is some servers, and the answers that every client must get. target.py reads it.
type target struct {
	Generator  server `json:"generator"`
	Classifier server `json:"classifier"`
	Reasoner   server `json:"reasoner"` // scripted to think "Hm, so." and answer "Yes."

	Prompt       string `json:"prompt"`
	PromptTokens int    `json:"prompt_tokens"`
	OutputTokens int    `json:"output_tokens"`
	Greedy       string `json:"greedy"` // transformers' continuation
	Seed         int    `json:"seed"`
	Seeded       string `json:"seeded"` // plain HTTP's, at temperature 1

	Messages   []map[string]string `json:"messages"`
	ChatTokens int                 `json:"chat_tokens"`
	ChatReply  string              `json:"chat_reply"` // greedy, from the ids that transformers gives Messages

	Scored  []string  `json:"scored"`
	Scores  []float32 `json:"scores"` // transformers'
	BadTopP string    `json:"bad_top_p"`
}

func TestClients(t *testing.T) {
	for name, secured := range map[string]bool{"plain": false, "secured": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			target := newTarget(t, secured)
			t.Run("openai-go", func(t *testing.T) { testOpenAI(t, target) })
			t.Run("grpcurl", func(t *testing.T) { testGRPCurl(t, target) })
			// A process each, because KServe's and Triton's generated code claim the same protobuf names.
			for _, client := range []string{"openai", "kserve", "triton"} {
				t.Run(client, func(t *testing.T) {
					pytest := command(t, tool(t, "clients/bin/pytest"), "-q", "--tb=short", "-p", "no:cacheprovider", "test_"+client+".py")
					pytest.Env = append(pytest.Env, "TARGET="+string(testutil.Must(json.Marshal(target))))
					t.Log(mustRun(t, pytest))
				})
			}
		})
	}
}

func newTarget(t *testing.T, secured bool) target {
	ref, classified := fixture.ReadReference(t, "tiny-llama"), fixture.Classifier(t, "llama-1")
	generator := serve(t, fixture.Tiny(t, "llama"), "org/tiny", secured, "--kv-pages=256")
	spell := func(ids []int32) string {
		var reply struct {
			Prompt string `json:"prompt"`
		}
		generator.post(t, "/detokenize", object{"tokens": ids, "skip_special_tokens": true}, &reply)
		return reply.Prompt
	}
	complete := func(ids []int32, temperature float64) string {
		var reply struct {
			Choices []struct {
				Text string `json:"text"`
			} `json:"choices"`
		}
		generator.post(t, "/v1/completions", object{"prompt": ids, "max_tokens": outputTokens, "temperature": temperature, "seed": seed}, &reply)
		return reply.Choices[0].Text
	}
	prompt, continuation := ref.Tokens[:ref.PromptLength], ref.Tokens[ref.PromptLength:][:outputTokens]
	harmony := fixture.Scripted(t, fixture.Script{Harmony: true, Pieces: []string{
		"<|channel|>", "analysis", "<|message|>", "Hm,", " so.", "<|end|>",
		"<|start|>", "assistant", "<|channel|>", "final", "<|message|>", "Yes.", "<|return|>",
	}})
	result := target{
		Generator: generator, Classifier: serve(t, classified.Dir, "scorer", secured, "--kv-pages=256"),
		Reasoner: serve(t, harmony, "reasoner", secured, "--kv-pages=256"),
		Prompt:   spell(prompt), PromptTokens: len(prompt), OutputTokens: outputTokens,
		Greedy: spell(continuation), Seed: seed, Seeded: complete(prompt, 1),
		Messages: ref.Chat, ChatTokens: len(ref.ChatTokens), ChatReply: complete(ref.ChatTokens, 0),
		BadTopP: badTopP,
	}
	for _, i := range []int{3, 4} { // the inputs that are plain text
		result.Scored = append(result.Scored, spell(classified.Inputs[i]))
		result.Scores = append(result.Scores, classified.Logits[i][0])
	}
	if result.Seeded == result.Greedy || result.ChatReply == "" {
		t.Fatalf("these answers would not tell a lost parameter or reply: %+v", result)
	}
	return result
}
