//go:build browser

package server

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/feedback/record"
	"github.com/penstock-llm/penstock/internal/frontend"
	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/kernels"
)

func TestInABrowser(t *testing.T) {
	in := startBrowser(t)
	t.Run("a ranked chat and a preference reach the record", in.rankedChat)
	t.Run("a cut message is listed, even if the persona has its words", in.cut)
	t.Run("a reply streams, stops, and outlives its server", in.stream)
	t.Run("variants are chosen and compared", in.variants)
	t.Run("the keyboard alone gets past a wrong key to a preference", in.keyboard)
	t.Run("markup stays text, and fits a phone", in.markup)
	t.Run("vetoes, skipped scorers and classifiers are explained", in.explanations)
}

// saying is a model with room for the playground's persona.
func saying(t *testing.T, pieces ...string) string {
	return fixture.Scripted(t, fixture.Script{Pieces: pieces, Context: 1024})
}

// atDecodeStep picks the n'th step that feeds the model a token of its own.
func atDecodeStep(n int) func(*kernels.Batch) bool {
	return func(b *kernels.Batch) bool {
		if b.Groups[0].Branches[0].Rows == 1 {
			n--
		}
		return n == 0
	}
}

// sampleFour sets the page to ask for four short, different candidates.
func (b *tab) sampleFour() {
	for name, value := range map[string]string{"best_of": "4", "seed": "2", "max_output_tokens": "3", "temperature": "1000"} {
		b.fill("[name="+name+"]", value)
	}
}

func (in browser) rankedChat(t *testing.T) {
	h := listenRecording(t, Options{})
	h.blended(t, saying(t, "hi"), frontend.Part{Name: "length", Scorer: byLength}, frontend.Part{Name: "cheer", Scorer: always(0.25)})
	b := in.openPlayground(t, h.harness)
	b.sampleFour()
	b.chat("Hello")
	candidates, totals := b.texts(".candidate .text"), b.texts(".candidate .total dd")
	testutil.Equal(t, b.transcript(), []string{"Hello", candidates[0]})
	b.sees(".candidate .scores", "Total", "length", "cheer0.250")
	b.sees("#times", "Queue", "Prefill", "Decode", "Ranking")
	b.sees("#input", " 0% cached", "Ada keeps a dam", "You: Hello\nAda:")
	b.sees("#identity", "Seed2", h.version(t))

	b.click("#prefer-2")
	b.sees(".receipt", "Your choice was recorded")
	testutil.Equal(t, b.transcript(), []string{"Hello", candidates[2]})
	b.chat("Go on")
	if cached := b.texts(`#input [data-part="Cached"] dd`); cached[0] == "0" {
		t.Error("nothing of the second turn was cached")
	}
	b.fill("[name=max_input_tokens]", "40")
	b.click("#regenerate")
	b.sees(".cut", "did not fit", "Persona: Ada keeps", "You: Hello")
	testutil.Equal(t, len(b.transcript()), 4, "turns after regenerating")
	b.click("#new-chat")
	testutil.Equal(t, len(b.transcript())+len(b.texts(".candidate")), 0, "what a new chat has")

	calls, choices := h.calls(t), decodeLines[record.Choice](t, h.text(t, record.Feedback))
	testutil.Equal(t, []any{len(choices), choices[0].ID, *choices[0].Chosen}, []any{1, calls[0].ID, 2}, "the feedback")
	testutil.Equal(t, calls[1].Conversation.History[1].Message, candidates[2], "the reply that the chat went on with")
	for i, c := range calls[0].Candidates {
		testutil.Equal(t, []string{candidates[i], totals[i]}, []string{c.Text, fmt.Sprintf("%.3f", *c.Reward)}, "a candidate")
	}
}

func (in browser) cut(t *testing.T) {
	b := in.openPlayground(t, listen(t).load(t, saying(t, "keeps"), engine.Options{}))
	b.chat("Hello")
	b.fill("[name=max_input_tokens]", "100")
	b.chat(strings.Repeat("w", 34))
	b.sees("pre", "Ada keeps", "####\nYou: www")
	testutil.Equal(t, b.texts(".cut b"), []string{"Persona: ", "Scenario: ", "You: ", "Ada: "})
}

func (in browser) stream(t *testing.T) {
	dir := saying(t, "red", " fox", " runs")
	h := listen(t)
	b := in.openPlayground(t, h)
	b.sees("#notice", "still loading")
	h.load(t, dir, engine.Options{NoPrefixCache: true})
	b.sees("#model", testModel)

	h.gate.hold(atDecodeStep(2))
	b.send("One")
	b.sees(".running .text", "red fox")
	b.click("#stop")
	b.sees(".reply", "red fox", "Stopped")
	h.gate.open()
	h.waitIdle(t)

	h.gate.hold(atDecodeStep(2))
	b.send("Two")
	b.sees(".running .text", "red fox")
	testutil.NoError(t, h.server.http.Close())
	b.sees(".failure", "connection to the server was lost")
	h.gate.open()
	b.click("#retry")
	b.sees(".failure", "can’t be reached")
	b.sees("#model", "Not connected")
	b.click("#take-back")
	b.press(kb.Enter)
	b.sees(".failure", "can’t be reached")

	next := listen(t).load(t, dir, engine.Options{NoPrefixCache: true})
	b.server.Store(next)
	b.click("#retry")
	b.sees("#regenerate")
	want := []string{"One", "red fox", "Two", "red fox runs"}
	testutil.Equal(t, b.transcript(), want)
	b.sees("#model", testModel)

	next.gate.hold(atDecodeStep(1))
	b.click("#regenerate")
	b.sees(".running .text", "red")
	next.gate.openWith(errors.New("the device is on fire"))
	b.sees(".failure", "internal error")
	testutil.Equal(t, b.transcript(), append(want, "red"), "after a failure to regenerate")
}

func (in browser) variants(t *testing.T) {
	h := listenRecording(t, Options{})
	file := testutil.TempFile(t, "s.yaml", "variants: {long: , brief: {share: 0, generation_params: {max_output_tokens: 1}}}")
	testutil.NoError(t, h.server.Open(t.Context(), OpenOptions{Model: saying(t, "red", " fox"), Submission: file, Device: "cpu", Threads: 1, KVPages: 64}))
	b := in.openPlayground(t, h.harness)
	b.sees("#variant", "brief", "long")
	b.do(chromedp.SendKeys(chromedp.CSS("#variant"), "brief"))
	b.chat("One")
	b.sees("#identity", "Variantbrief")

	b.do(chromedp.SendKeys(chromedp.CSS("#rival"), "long"))
	b.chat("Two")
	testutil.Equal(t, b.transcript(), []string{"One", "red", "Two", "red", "red fox"})
	b.click("#vote-3-b")
	b.sees(".receipt", "Your choice was recorded")
	b.chat("Three")
	b.sees("#input", "You: Two\nAda: red fox\nYou: Three")

	variants := map[string]string{}
	for _, c := range h.calls(t) {
		variants[c.ID] = c.Variant
	}
	vote := decodeLines[record.Choice](t, h.text(t, record.Feedback))[0]
	testutil.Equal(t, []any{variants[vote.Winner], variants[vote.Loser], vote.Tie}, []any{"long", "brief", false})
}

func (in browser) keyboard(t *testing.T) {
	b := in.openPlayground(t, locked(t, saying(t, "hi")))
	b.sees("#key-form", "needs an API key")
	b.press("wrong" + kb.Enter)
	b.sees("#key-error", "The API key is wrong")
	if page := b.texts("body")[0]; strings.Contains(page, testModel) {
		t.Errorf("without a key the page has %q", page)
	}
	b.press(testKey + kb.Enter)
	b.sees("#model", testModel)
	testutil.Equal(t, evaluate[string](b, `JSON.stringify([localStorage, sessionStorage, document.cookie, location.search])`), `[{},{},"",""]`, "what is stored")

	shift := chromedp.KeyModifiers(kb.ModifierShift)
	b.press("a")
	b.press(kb.Enter, shift)
	_, err := chromedp.Call(b.ctx, input.ImeSetComposition, input.ImeSetCompositionParams{Text: "に", SelectionStart: 1, SelectionEnd: 1})
	testutil.NoError(t, err)
	b.press(kb.Enter)
	testutil.Equal(t, len(b.transcript()), 0, "turns after Shift+Enter, and Enter in a composition")

	b.tabTo("bot-name", shift)
	b.press(strings.Repeat(kb.Tab, 3) + "2")
	b.tabTo("send")
	b.press(kb.Enter)
	b.sees("#announcer", "Ada: hi")
	testutil.Contains(t, b.transcript()[0], "a\n")
	testutil.Equal(t, b.focused(), "message")
	b.tabTo("prefer-1")
	b.press(" ")
	b.sees("#announcer", "was not recorded", "start it with --record")
	testutil.Equal(t, b.focused(), "prefer-1")
}

func (in browser) markup(t *testing.T) {
	hostile := `<script>console.log(1)</script><img/src=x/onerror=console.log(2)>` + strings.Repeat("W", 60)
	h := listenWith(t, Options{Names: []string{hostile}})
	h.blended(t, saying(t, hostile), frontend.Part{Name: hostile, Scorer: always(-1234.5)})
	b := in.openPlayground(t, h)
	b.fill("#bot-name", hostile)
	b.fill("[name=best_of]", "2")
	b.chat(hostile)
	testutil.Equal(t, b.transcript(), []string{hostile, hostile})
	for _, selector := range []string{"#model", ".sender", ".candidate .text", ".scores", "pre"} {
		b.sees(selector, hostile)
	}
	b.fill("[name=best_of]", "1000")
	b.send("Again")
	b.sees(".failure", "best_of", "1000")
	testutil.Equal(t, evaluate[int](b, `document.querySelectorAll("main script, main img, aside script, aside img").length`), 0, "elements made of text")

	b.do(chromedp.EmulateViewport(360, 640))
	for _, pane := range []string{"setup", "inspector", "chat"} {
		b.click(".panes [value=" + pane + "]")
		b.sees("#" + pane)
		const overflowing = `[...document.querySelectorAll("html, .top, .pane, #scroller, .text, pre")].filter((e) => e.scrollWidth > e.clientWidth).map((e) => e.outerHTML)`
		testutil.Equal(t, evaluate[[]string](b, overflowing), []string{}, pane)
	}
}

func (in browser) explanations(t *testing.T) {
	partly := rule(func(string) engine.Reward { return engine.Reward{Score: 1, Partial: true} })
	down := frontend.Part{Name: "cheer", Optional: true, Scorer: remoteScorer(t, http.NotFoundHandler())}
	b := in.openPlayground(t, listen(t).blended(t, saying(t, harm), safety(partly), down))
	b.chat("Hello")
	b.sees(".reply", fallback, "Fallback reply")
	b.sees("#candidates", "Every candidate was vetoed", "Ranked without cheer")
	b.sees(".candidate", "Vetoed", "Partly read", "Only an admin key", "safety1.000")
	testutil.Equal(t, strings.Contains(b.texts("body")[0], harm), false, "vetoed text in the page")

	b.server.Store(listen(t).load(t, fixture.Classifier(t, "gpt2-1").Dir, engine.Options{}))
	b.do(chromedp.Reload())
	b.sees("#notice", "is a classifier")
	testutil.Equal(t, len(b.texts("#message")), 0, "composers")
}
