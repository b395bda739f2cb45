package formatter

import (
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/internal/text/tokenizer"
)

const (
	turnsBudget = 1400
	pageSize    = 32
)

// playTurns sends conversations of 40 turns, each of about 100 tokens, as a client that keeps its last 50 messages
// would. Over the requests that were cut, it returns the share of tokens in pages that a prefix cache would hold, and
// the most such tokens in any request after the first cut.
func playTurns(t *testing.T, tok *tokenizer.Tokenizer, config Config, conversations int, say func(writer) (user, bot string)) (share float64, most int) {
	f, w := testutil.Must(New(t.Context(), config, tok)), newWriter(t, 5)
	var cached, total, requests int
	for range conversations {
		c := chat(w.tokens(tok, 200), "")
		var history []Message
		var earlier [][]int32
		wasFull := false
		for range 40 {
			user, bot := say(w)
			history = append(history, Message{"user", user})
			c.History = history[max(len(history)-50, 0):]
			in := testutil.Must(f.Conversation(t.Context(), c, turnsBudget))
			if in.Truncated > 0 {
				hit := 0
				for _, ids := range earlier {
					hit = max(hit, commonPrefix(ids, in.IDs)/pageSize*pageSize)
				}
				cached, total, requests = cached+hit, total+len(in.IDs), requests+1
				if wasFull {
					most = max(most, hit)
				}
				wasFull = true
				if len(in.IDs) > turnsBudget || len(in.IDs) < turnsBudget-turnsBudget/3 {
					t.Fatalf("a request has %d tokens", len(in.IDs))
				}
			}
			earlier, history = append(earlier, in.IDs), append(history, Message{"B", bot})
		}
	}
	share = float64(cached) / float64(total)
	t.Logf("%.1f%% cached, of %d tokens a request", 100*share, total/requests)
	return share, most
}

func TestTurnsShareAPrefix(t *testing.T) {
	t.Run("tiny", func(t *testing.T) { testTurns(t, tiny(t, "llama")) })
	t.Run("llama3", func(t *testing.T) { testTurns(t, fullSize(t, "llama3")) })
}

func testTurns(t *testing.T, tok *tokenizer.Tokenizer) {
	// With their templates, the two messages make 100 tokens.
	usual := func(w writer) (user, bot string) {
		n := 10 + w.IntN(40)
		return w.tokens(tok, n), w.tokens(tok, 92-n)
	}
	repetitive := func(w writer) (user, bot string) { return "go on", w.tokens(tok, 90) }
	filling := DefaultConfig()
	filling.TruncationStep = new(0)
	for name, say := range map[string]func(writer) (string, string){"default": usual, "repeated messages": repetitive} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if share, _ := playTurns(t, tok, DefaultConfig(), 30, say); !(share >= 2.0/3) {
				t.Errorf("only %.1f%% of the tokens are cached", 100*share)
			}
		})
	}
	t.Run("step 0", func(t *testing.T) {
		if _, most := playTurns(t, tok, filling, 4, usual); most < 200-pageSize || most > 200+pageSize {
			t.Errorf("up to %d tokens are cached, want the persona's pages", most)
		}
	})
}

func TestTheCutIgnoresWhatTheClientLeftOut(t *testing.T) {
	tok := tiny(t, "llama2")
	f, w := testutil.Must(New(t.Context(), DefaultConfig(), tok)), newWriter(t, 6)
	for range 30 {
		all := chat(w.text(30), w.text(10))
		for range 80 {
			all.History = append(all.History, Message{"B", w.text(5 + w.IntN(20))})
		}
		recent := all
		recent.History = all.History[50:]
		testutil.Equal(t, testutil.Must(f.Conversation(t.Context(), recent, 400)).Text, testutil.Must(f.Conversation(t.Context(), all, 400)).Text)
	}
}

func TestACutInsideLongTextIsStable(t *testing.T) {
	tok := tiny(t, "llama")
	f, w := testutil.Must(New(t.Context(), DefaultConfig(), tok)), newWriter(t, 7)
	for name, c := range map[string]Conversation{"message": chat("m", "", w.tokens(tok, 900)), "scenario": chat("m", w.tokens(tok, 900))} {
		const turns = 20
		var previous []int32
		kept := 0
		for range turns {
			c.History = append(c.History, Message{"B", w.tokens(tok, 10)})
			ids := testutil.Must(f.Conversation(t.Context(), c, 600)).IDs
			if previous != nil && commonPrefix(previous, ids) >= len(previous)-4 {
				kept++
			}
			previous = ids
		}
		if kept < turns*2/3 {
			t.Errorf("the cut in a long %s survived only %d of %d turns", name, kept, turns)
		}
	}
}
