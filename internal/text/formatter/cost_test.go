package formatter

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/internal/text/meter"
	"github.com/penstock-llm/penstock/internal/text/prompt"
)

// huge gives conversations of 16 MiB, by where the bulk is.
func huge(w writer) map[string]Conversation {
	message := w.text(50)
	repeats := 16 << 20 / len(message)
	bulk := strings.Repeat(message, repeats)
	return map[string]Conversation{
		"history":  chat("m", "p", slices.Repeat([]string{message}, repeats)...),
		"persona":  chat(bulk, "p", message),
		"scenario": chat("m", bulk, message),
		"message":  chat("m", "p", bulk),
		"one word": chat("m", "p", strings.Repeat("a", 16<<20), message),
		"spaces":   chat("m", "p", strings.Repeat(" ", 16<<20), message),
	}
}

// Tokenizing allocates several times its text, so memory shows the work without a clock.
func TestWorkFollowsTheBudget(t *testing.T) {
	const budget = 400
	tok := tiny(t, "llama")
	f := testutil.Must(New(t.Context(), DefaultConfig(), tok))
	for name, c := range huge(newWriter(t, 2)) {
		t.Run(name, func(t *testing.T) {
			var in Input
			allocated := testutil.AllocatedBy(func() {
				in = testutil.Must(f.Conversation(t.Context(), c, budget))
				checkInput(t, tok, in, budget, false)
				checkInput(t, tok, testutil.Must(f.Reward(t.Context(), Source{Conversation: &c}, []string{"a"}, budget))[0], budget, true)
			})
			if allocated > 16<<20 || in.Truncated < 1<<20 {
				t.Errorf("allocated %d bytes, and cut %d tokens", allocated, in.Truncated)
			}
		})
	}
}

// spent counts the steps that format takes.
func spent(t *testing.T, format func(context.Context)) int {
	ctx, m := meter.Of(t.Context(), 0)
	format(ctx)
	return m.Spent()
}

func TestWorkIsLinear(t *testing.T) {
	tok := tiny(t, "llama")
	f, w := testutil.Must(New(t.Context(), DefaultConfig(), tok)), newWriter(t, 10)
	perToken := func(scale int) []float64 {
		c, budget := chat(w.tokens(tok, 200*scale), w.tokens(tok, 50*scale)), 1400*scale
		for range 50 * scale {
			c.History = append(c.History, Message{"B", w.tokens(tok, 46)})
		}
		text := w.tokens(tok, 2*budget)
		of := func(format func(context.Context)) float64 { return float64(spent(t, format)) / float64(budget) }
		return []float64{
			of(func(ctx context.Context) { testutil.Must(f.Conversation(ctx, c, budget)) }),
			of(func(ctx context.Context) { testutil.Must(f.Text(ctx, text, budget)) }),
			of(func(ctx context.Context) {
				testutil.Must(f.Reward(ctx, Source{Conversation: &c}, []string{"a", "b c"}, budget))
			}),
		}
	}
	usual, tenfold := perToken(1), perToken(10)
	for i, kind := range []string{"a conversation", "text", "rewards"} {
		if tenfold[i] > 1.5*usual[i] {
			t.Errorf("%s: %.1f steps are taken for each token of the budget, and %.1f at ten times the size", kind, usual[i], tenfold[i])
		}
	}
}

func TestACallsInputsShareAnAllowance(t *testing.T) {
	f := testutil.Must(New(t.Context(), DefaultConfig(), letters(t)))
	text := strings.Repeat("a", 100_000)
	one := spent(t, func(ctx context.Context) { testutil.Must(f.Text(ctx, text, NoLimit)) })
	ctx := meter.WithLimit(one * 3 / 2).Attach(t.Context())
	testutil.Must(f.Text(ctx, text, NoLimit))
	if _, err := f.Text(ctx, text, NoLimit); !isLimit(err) {
		t.Errorf("got %v", err)
	}
}

func TestALargeCutIsEstimated(t *testing.T) {
	tok := tiny(t, "llama")
	text := newWriter(t, 3).text(30_000)
	in := testutil.Must(testutil.Must(New(t.Context(), bare(Config{}), tok)).Text(t.Context(), text, 100))
	if exact := len(encode(tok, text, true)) - len(in.IDs); in.Truncated < exact*97/100 || in.Truncated > exact*103/100 {
		t.Errorf("estimated %d tokens cut of %d", in.Truncated, exact)
	}
}

func BenchmarkFormat(b *testing.B) {
	for _, name := range []string{"smollm2-pipeline", "llama3", "tekken-pipeline", "llama2-metaspace"} {
		tok := fullSize(b, name)
		w := newWriter(b, 4)
		c := chat(w.tokens(tok, 200), w.tokens(tok, 50))
		for range 50 {
			c.History = append(c.History, Message{"B", w.tokens(tok, 46)})
		}
		fits, filling := c, DefaultConfig()
		fits.History, filling.TruncationStep = c.History[:22], new(0)
		stable, full, large := testutil.Must(New(b.Context(), DefaultConfig(), tok)), testutil.Must(New(b.Context(), filling, tok)), huge(w)
		candidates := strings.SplitN(w.tokens(tok, 70), " ", 7)
		run := func(kind string, call func()) {
			b.Run(name+"/"+kind, func(b *testing.B) {
				for b.Loop() {
					call()
				}
			})
		}
		run("fits", func() { testutil.Must(stable.Conversation(b.Context(), fits, 1400)) })
		run("stable cut", func() { testutil.Must(stable.Conversation(b.Context(), c, 1400)) })
		run("full cut", func() { testutil.Must(full.Conversation(b.Context(), c, 1400)) })
		run("16 MiB history", func() { testutil.Must(stable.Conversation(b.Context(), large["history"], 1400)) })
		run("16 MiB message", func() { testutil.Must(stable.Conversation(b.Context(), large["message"], 1400)) })
		run("16 MiB of spaces", func() { testutil.Must(stable.Conversation(b.Context(), large["spaces"], 1400)) })
		run("7 rewards", func() { testutil.Must(stable.Reward(b.Context(), Source{Conversation: &c}, candidates, 256)) })
	}
}

func TestCostlyConversationsStop(t *testing.T) {
	f := testutil.Must(New(t.Context(), DefaultConfig(), letters(t)))
	named := ChatSource(slices.Repeat([]prompt.Message{{Role: RoleBot, Name: strings.Repeat("B", 1<<20)}}, 100)).Conversation
	for name, c := range map[string]Conversation{
		"lines to sanitize": chat("", "", strings.Repeat("\né", 1<<20)),
		"a name to compare": *named,
		"cuts to hash":      chat("", "", strings.Repeat("a", 1<<20)),
	} {
		if _, err := f.Conversation(meter.WithLimit(50e6).Attach(t.Context()), c, 100_000); !isLimit(err) {
			t.Errorf("%s: got %v", name, err)
		}
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		if _, err := f.Reward(ctx, Source{Conversation: &c}, []string{"a"}, 100_000); !errors.Is(err, context.Canceled) {
			t.Errorf("%s, cancelled: got %v", name, err)
		}
	}
}

func TestALongTruncatedChatIsWithinTheLimit(t *testing.T) {
	const budget = 128 << 10
	tok, w := fullSize(t, "qwen2"), newWriter(t, 11)
	var messages []string
	for range 3000 { // of a script without spaces
		messages = append(messages, strings.Map(func(r rune) rune { return '一' + r*37 }, w.text(10)))
	}
	in := testutil.Must(testutil.Must(New(t.Context(), DefaultConfig(), tok)).Conversation(t.Context(), chat("m", "p", messages...), budget))
	if checkInput(t, tok, in, budget, false); in.Truncated == 0 || len(in.IDs) < budget*2/3 {
		t.Errorf("kept %d tokens, and cut %d", len(in.IDs), in.Truncated)
	}
}

func TestMergingTurnsTakesLinearMemory(t *testing.T) {
	messages := slices.Repeat([]prompt.Message{{Role: RoleUser, Content: strings.Repeat("a", 100)}}, 10_000)
	if n := testutil.AllocatedBy(func() { messages = alternate(messages, "B", true) }); n > 4<<20 || len(messages[0].Content) != 102*10_000-2 {
		t.Errorf("%d bytes took %d", len(messages[0].Content), n)
	}
}

func TestCandidatesPayForThemselves(t *testing.T) {
	f, long := testutil.Must(New(t.Context(), DefaultConfig(), letters(t))), strings.Repeat("a", 10_000)
	for text, candidate := range map[string]string{long: "b", "b": long} {
		reward := func(ctx context.Context, n int) {
			testutil.Must(f.Reward(ctx, Source{Text: text}, slices.Repeat([]string{candidate}, n), 32<<10))
		}
		one := spent(t, func(ctx context.Context) { reward(ctx, 1) })
		reward(meter.WithLimit(2*one).Attach(t.Context()), 128)
	}
}

func TestReadingTemplatesEndsWithTheCaller(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := New(ctx, bare(Config{MemoryTemplate: strings.Repeat("<", 65_000)}), letters(t)); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestCountingAChatLeavesTheLimitForCuttingIt(t *testing.T) {
	f, c := testutil.Must(New(t.Context(), DefaultConfig(), letters(t))), chat("m", "p", strings.Repeat("a", 200_000))
	format := func(ctx context.Context) { testutil.Must(f.Conversation(ctx, c, 100_000)) }
	format(meter.WithLimit(spent(t, format) * 9 / 10).Attach(t.Context()))
}
