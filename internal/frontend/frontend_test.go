package frontend

import (
	"context"
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/submission"
	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/internal/text/formatter"
	"github.com/penstock-llm/penstock/internal/text/prompt"
	"github.com/penstock-llm/penstock/kernels/ref"
)

func open(t *testing.T, dir string, o engine.Options) *engine.Engine {
	t.Helper()
	o.PageSize = 8
	e := testutil.Must(engine.Open(ref.New(), dir, o))
	t.Cleanup(e.Close)
	return e
}

func wantInvalid(t *testing.T, err error, field, words string) {
	t.Helper()
	if e, ok := errors.AsType[*Error](err); !ok || e.Code != engine.CodeInvalidRequest || e.Field != field || !strings.Contains(e.Message, words) {
		t.Errorf("got %v, want the field %q and %q", err, field, words)
	}
}

func TestChat(t *testing.T) {
	hello := []prompt.Message{{Role: "user", Content: "hello"}}
	dir := fixture.Copy(t, fixture.Scripted(t, fixture.Script{Pieces: []string{"hi"}}))
	tokens, err := NewEncoder(open(t, dir, engine.Options{})).Chat(t.Context(), hello, prompt.RenderOptions{AddGenerationPrompt: true})
	if err != nil || tokens[0] != 1 || slices.Contains(tokens[1:], 1) {
		t.Errorf("got %v, %v; want one BOS", tokens, err)
	}

	wantRefusal := func(dir string, words string) {
		t.Helper()
		e := open(t, dir, engine.Options{})
		_, err := NewEncoder(e).Chat(t.Context(), hello, prompt.RenderOptions{})
		wantInvalid(t, err, "messages", words)
		events := testutil.Must(e.Submit(t.Context(), engine.Request{Prompt: []int32{1}, MaxOutputTokens: new(int64(2))}))[0].Next()
		testutil.NoError(t, events[len(events)-1].Summary.Err)
	}
	wantRefusal(fixture.Tiny(t, "gpt2"), "has none")
	for template, words := range map[string]string{"{{ raise_exception('no users') }}": "no users", "{% if %}": "unusable"} {
		testutil.WriteFile(t, filepath.Join(dir, "chat_template.jinja"), template)
		wantRefusal(dir, words)
	}
}

func TestOnlyExplainNamesFlagsAndFields(t *testing.T) {
	generator, classifier := fixture.Tiny(t, "llama"), fixture.Classifier(t, "llama-1").Dir
	for _, c := range []struct {
		dir           string
		pages, tokens int
		ending        string
	}{
		{generator, 8, 0, "input must have at least one token"},
		{generator, 8, 64, "ask for less output. This model's maximum context length is 64 tokens"},
		{generator, 3, 24, "ask for less, or start the server with more --kv-pages. This model's maximum context length is 24 tokens"},
		{classifier, 8, 65, "shorten it, or set max_input_tokens. This model's maximum context length is 64 tokens"},
		{classifier, 3, 25, "shorten it, or start the server with more --kv-pages"},
	} {
		_, err := open(t, c.dir, engine.Options{KVPages: c.pages}).Validate(engine.Request{Prompt: make([]int32, c.tokens)})
		if told := Explain(err, "input"); !strings.HasSuffix(told.Error(), c.ending) || strings.ContainsAny(err.Error(), "-_") {
			t.Errorf("the engine says %q, and its caller is told %q", err, told)
		}
	}
	testutil.ErrorContains(t, Explain(&engine.StallError{Timeout: time.Minute}, ""), "a step has not ended in the --stall-timeout of 1m0s")
	testutil.ErrorContains(t, Explain(&engine.Error{Fault: engine.LogitsNotFinite}, ""), "--kv-dtype fp8")
}

type scorerFunc func(ScoreRequest)

func (f scorerFunc) Score(_ context.Context, r ScoreRequest) ([]engine.Reward, engine.Summary) {
	f(r)
	return nil, engine.Summary{}
}

func TestAScorerReadsTokenIDsAsText(t *testing.T) {
	const bos, a = 1, 105
	e := open(t, fixture.Scripted(t, fixture.Script{Pieces: []string{"hi"}}), engine.Options{})
	request := engine.Request{Prompt: []int32{bos, a}}
	var got ScoreRequest
	NewBlend([]Part{{Scorer: scorerFunc(func(r ScoreRequest) { got = r })}}, "").ForCall(View{Details: true}).Attach(&request, nil, "")
	request.Score(t.Context(), e, []string{"b"})
	testutil.Equal(t, got.Source, formatter.Source{Text: "a"})
}

func TestARewardBudgetThatIsTooSmallIsNamed(t *testing.T) {
	e := open(t, fixture.Tiny(t, "llama"), engine.Options{Rewards: []engine.RewardOptions{{Dir: fixture.Classifier(t, "gpt2-1").Dir, MaxInputTokens: 1}}})
	request := ScoreRequest{Source: formatter.Source{Conversation: &formatter.Conversation{BotName: "Ada"}}, Candidates: []string{"a"}, Generator: e}
	_, summary := testutil.Must(NewLocalScorer(e, 0, submission.Reward{})).Score(t.Context(), request)
	wantInvalid(t, summary.Err, "", "reward_max_input_tokens is too low")
}

func TestTheContextStaysCachedWhenTheWinnerWasReadWithoutIt(t *testing.T) {
	e := open(t, fixture.Tiny(t, "llama"), engine.Options{Rewards: []engine.RewardOptions{{Dir: fixture.Classifier(t, "gpt2-1").Dir}}})
	scorer := testutil.Must(NewLocalScorer(e, 0, submission.Reward{}))
	scored := ScoreRequest{Source: formatter.Source{Text: "The water runs down to the mill, and then on."}, Candidates: []string{"", strings.Repeat(" long", 99)}, Generator: e}
	request := engine.Request{Prompt: []int32{1, 105}, Score: func(ctx context.Context, _ *engine.Engine, _ []string) ([]engine.Reward, engine.Summary) {
		_, summary := scorer.Score(ctx, scored)
		return []engine.Reward{{Score: 0}, {Score: 1}}, summary
	}}
	request.BestOf, request.MaxOutputTokens, request.Seed = new(int64(2)), new(int64(8)), new(int64(1))
	testutil.Must(e.Submit(t.Context(), request))[0].Next()

	scored.Candidates = []string{" Yes."}
	if _, summary := scorer.Score(t.Context(), scored); summary.Err != nil || summary.CachedTokens < 8 {
		t.Errorf("the next turn has %+v", summary)
	}
}
