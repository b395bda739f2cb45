package server

import (
	"context"
	"encoding/json/v2"
	"fmt"
	"math"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/feedback/record"
	"github.com/penstock-llm/penstock/internal/feedback/votes"
	"github.com/penstock-llm/penstock/internal/frontend"
	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	penstockv1 "github.com/penstock-llm/penstock/proto/penstock/v1"
)

// recording is a server with a record in a folder.
type recording struct {
	*harness
	dir string
}

// listenRecording starts a server with no model.
func listenRecording(t *testing.T, o Options) recording {
	o.Record = filepath.Join(t.TempDir(), "record")
	return recording{listenWith(t, o), o.Record}
}

// text shuts the server down, and gives all the lines of a kind.
func (h recording) text(t *testing.T, kind record.Kind) (text string) {
	h.Close()
	testutil.NoError(t, h.server.Shutdown(context.Background()))
	for _, path := range testutil.Must(filepath.Glob(filepath.Join(h.dir, string(kind)+"-*.jsonl"))) {
		text += testutil.ReadFile(t, path)
	}
	return text
}

func decodeLines[Line any](t *testing.T, text string) (lines []Line) {
	for text := range strings.Lines(text) {
		var line Line
		testutil.NoError(t, json.Unmarshal([]byte(text), &line, json.RejectUnknownMembers(true)))
		lines = append(lines, line)
	}
	return lines
}

func (h recording) calls(t *testing.T) []record.Call {
	return decodeLines[record.Call](t, h.text(t, record.Calls))
}

func TestEveryRouteRecordsTheCandidatesThatDetailsShow(t *testing.T) {
	h := listenRecording(t, Options{})
	h.blended(t, fixture.Tiny(t, "llama"), frontend.Part{Name: "length", Scorer: byLength})
	shown, sent := map[bool][]record.Candidate{}, 0
	for _, p := range []protocol{predictRoute, chatRoute} {
		for _, c := range h.askRanked(t, p, with(bestOfSix, obj{"details": true})).Candidates {
			shown[p.Chat] = append(shown[p.Chat], record.Candidate{Text: c.Text, FinishReason: "length", Reward: &c.Reward, Rewards: c.Rewards})
		}
		testutil.Equal(t, len(shown[p.Chat]), 6, "candidates")
		sent++
	}
	for _, details := range []bool{false, true} {
		eachDoor(t, func(t *testing.T, d door) {
			d.ask(t.Context(), t, h.apiClient, with(bestOfSix, obj{"details": details}))
		})
		sent += len(doors())
	}
	arm, seen := votes.Arm{Service: testModel, Variant: votes.DefaultVariant, Version: h.version(t)}, map[string]bool{}
	testutil.WaitFor(t, "the memory to be given back", func() bool { return h.bytesHeld() == 0 })
	for i, line := range h.calls(t) {
		testutil.Equal(t, line.Candidates, shown[line.Messages != nil], line.Route)
		testutil.Equal(t, line.Arm, arm)
		testutil.Equal(t, []any{line.Format, line.Seed, line.Returned}, []any{record.Format, int64(3), 1})
		testutil.Equal(t, line.Parameters["details"] == true, i < 2 || i >= 2+len(doors()), "details on "+line.Route)
		seen[line.ID] = true
	}
	testutil.Equal(t, len(seen), sent, "ids")
}

func TestStreamedChoicesAreRecordedWhole(t *testing.T) {
	h := listenRecording(t, Options{})
	h.load(t, fixture.Tiny(t, "llama"), engine.Options{})
	var got [][][2]string
	eachDoor(t, func(t *testing.T, d door) {
		parameters := obj{"max_tokens": 5, "ignore_eos": true}
		if d.several {
			parameters["n"] = 3
		}
		got = append(got, d.ask(t.Context(), t, h.apiClient, parameters))
	})
	lines := h.calls(t)
	testutil.Equal(t, len(lines), len(got), "lines")
	for i, line := range lines {
		var recorded [][2]string
		for _, c := range line.Candidates {
			recorded = append(recorded, [2]string{c.Text, c.FinishReason})
		}
		testutil.Equal(t, recorded, got[i], line.Route)
		testutil.Equal(t, line.Returned, len(got[i]), "returned")
	}
}

func TestALineHasTheInputAsItWasSent(t *testing.T) {
	h := listenRecording(t, Options{APIKeys: testutil.TempFile(t, "keys.yaml", threeKeys)})
	h.submission.GenerationParams.TopK = new(int64(5))
	h.load(t, fixture.Scripted(t, fixture.Script{Pieces: []string{" hi", " \n"}, Context: 256}), engine.Options{})
	c, _ := h.as(t, "chat-sesame")
	long := strings.Repeat("old news ", 50)
	predicted := parse[obj](t, c.Post(predictPath, obj{
		"instances":  []any{"\u2028<b>\n", talk("m", long, "b"), obj{"input_ids": parse[obj](t, c.Post("/tokenize", obj{"prompt": "ids"}))["tokens"]}},
		"parameters": obj{"temperature": 0, "max_input_tokens": 100, "cache_salt": "sesame", "user": "u1", "seed": 9},
	}))
	chatted := parse[obj](t, c.Post("/v1/chat/completions", obj{"temperature": 0, "continue_final_message": true, "messages": []obj{
		{"role": "user", "content": []obj{{"type": "text", "text": "a"}}, "name": "Bo"}, {"role": "assistant", "content": "Well,"},
	}}))

	text := h.text(t, record.Calls)
	testutil.Equal(t, strings.Contains(text, "sesame") || strings.Contains(text, "salt"), false, "a secret is in the record")
	lines := decodeLines[record.Call](t, text)
	testutil.Equal(t, len(lines), 4, "lines")
	for i, line := range lines[:3] {
		testutil.Equal(t, []any{line.ID, line.Input, line.Route, line.Caller, line.User}, []any{predicted["id"], i, "predict", "chat", "u1"})
		testutil.Equal(t, line.Parameters, obj{"temperature": 0.0, "max_input_tokens": 100.0, "top_k": 5.0})
	}
	testutil.Equal(t, []string{*lines[0].Text, *lines[2].Text}, []string{"\u2028<b>\n", "<s>ids"})
	testutil.Equal(t, lines[1].Conversation, &record.Conversation{BotName: "B", UserName: "You", Memory: "m", History: []record.Turn{{Sender: "user", Message: long}, {Sender: "B", Message: "b"}}})
	testutil.Equal(t, []string{lines[0].Candidates[0].Text, lines[1].Candidates[0].Text}, []string{" hi \n", "hi"}, "replies")
	testutil.Equal(t, []any{lines[3].ID, lines[3].Messages, lines[3].ReplyStart}, []any{chatted["id"], []record.Message{{Role: "user", Content: "a", Name: "Bo"}}, "Well,"})
}

func TestALineHasItsVariantsSettings(t *testing.T) {
	h := listenRecording(t, Options{})
	o := OpenOptions{Model: harmfulModel(t), Submission: testutil.TempFile(t, "s.yaml", lengths), Device: "cpu", Threads: 1, KVPages: 64}
	testutil.NoError(t, h.server.Open(t.Context(), o))
	h.Ask(t, chatRoute, "go", obj{"variant": "brief"}).OK(t)
	arm := votes.Arm{Service: testModel, Variant: "brief", Version: h.versions(t)["brief"]}
	line := h.calls(t)[0]
	testutil.Equal(t, []any{line.Arm, line.Parameters["max_output_tokens"]}, []any{arm, 1.0})
}

func TestReasoningIsNotRecorded(t *testing.T) {
	h := listenRecording(t, Options{})
	h.load(t, fixture.Scripted(t, fixture.Script{Pieces: harmonyPieces, Harmony: true}), engine.Options{})
	h.Ask(t, chatStream, "go", obj{"temperature": 0}).Reasons(t, harmonyThought, harmonyAnswer, "stop")
	testutil.Equal(t, h.calls(t)[0].Candidates, []record.Candidate{{Text: harmonyAnswer, FinishReason: "stop"}})
}

func TestVetoedTextIsNeverRecorded(t *testing.T) {
	h := listenRecording(t, Options{APIKey: testKey})
	h.blended(t, harmfulModel(t), safety(always(0)))
	eachDoor(t, func(t *testing.T, d door) {
		c, ctx, received := h.tapped(t, testKey)
		testutil.Equal(t, d.ask(ctx, t, c, obj{"best_of": 2, "details": true}), fallbacks(1))
		testutil.Contains(t, received.String(), harm)
		c.Close()
	})
	text := h.text(t, record.Calls)
	testutil.Equal(t, strings.Contains(text, harm) || strings.Contains(text, fallback), false, "vetoed text, or the fallback, is in the record")
	lines := decodeLines[record.Call](t, text)
	testutil.Equal(t, len(lines), len(doors()), "lines")
	for _, line := range lines {
		testutil.Equal(t, []any{line.Returned, len(line.Candidates), line.Candidates[0].Vetoed, line.Candidates[1].Vetoed}, []any{0, 2, true, true})
	}
}

// firstOnly vetoes every candidate but one.
type firstOnly struct{}

func (firstOnly) Score(_ context.Context, r frontend.ScoreRequest) ([]engine.Reward, engine.Summary) {
	rewards := make([]engine.Reward, len(r.Candidates))
	rewards[0].Score = 1
	return rewards, engine.Summary{}
}

func TestFallbacksTakeNoPlaceAmongTheCandidates(t *testing.T) {
	h := listenRecording(t, Options{})
	h.blended(t, fixture.Tiny(t, "llama"), safety(firstOnly{}))
	texts := h.Ask(t, completionsRoute, "go", with(bestOfSix, obj{"n": 3, "best_of": 4})).OK(t).Texts()
	testutil.Equal(t, texts[1:], []string{fallback, fallback})
	line := h.calls(t)[0]
	testutil.Equal(t, []any{line.Returned, len(line.Candidates), line.Candidates[0].Text, line.Candidates[1].Vetoed}, []any{1, 4, texts[0], true})
}

func TestOnlyFinishedGenerationsAreRecorded(t *testing.T) {
	h := listenRecording(t, Options{})
	h.blended(t, fixture.Tiny(t, "llama"), frontend.Part{Name: "broken", Scorer: always(math.NaN())})
	h.Ask(t, predictRoute, "go", obj{"temperature": -1}).Invalid(t, "temperature")
	testutil.Equal(t, h.Ask(t, predictRoute, "go", bestOfSix).Code, "INTERNAL")
	h.tokenize(t, obj{"prompt": "go"})

	held := h.gate.hold(anyStep)
	ctx, cancel := context.WithCancel(t.Context())
	pending := h.Start(ctx, predictRoute, "", "go", obj{"max_tokens": 50, "ignore_eos": true})
	<-held
	cancel()
	<-pending
	<-h.latestContext().Done()
	h.gate.open()
	testutil.Equal(t, h.text(t, record.Calls), "", "a generator's record")

	h = listenRecording(t, Options{})
	h.load(t, fixture.Classifier(t, "gpt2-1").Dir, engine.Options{})
	h.logits(t, obj{"text": "go"})
	testutil.Equal(t, h.text(t, record.Calls), "", "a classifier's record")
}

func TestAShareOfCallsAndAllFeedbackIsRecorded(t *testing.T) {
	const calls = 120
	for share, bounds := range map[float64][2]int{0: {0, 0}, 0.25: {3, 60}, 1: {calls, calls}} { // over five standard deviations
		h := listenRecording(t, Options{RecordShare: &share})
		h.load(t, harmfulModel(t), engine.Options{})
		for range calls {
			h.Ask(t, predictRoute, "go", obj{"max_tokens": 1}).OK(t)
		}
		parse[obj](t, h.Post(feedbackPath, obj{"id": "a", "chosen": 0}))
		if n := len(h.calls(t)); n < bounds[0] || n > bounds[1] {
			t.Errorf("a share of %v recorded %d of %d calls", share, n, calls)
		}
		testutil.Equal(t, strings.Count(h.text(t, record.Feedback), "\n"), 1, "lines of feedback")
	}
}

func TestTheRecordersCopyIsCharged(t *testing.T) {
	const pieceBytes, choices = 1000, 8
	dir, held := fixture.Scripted(t, fixture.Script{Pieces: []string{strings.Repeat("a", pieceBytes)}}), map[float64]int64{}
	for _, share := range []float64{0, 1} {
		h := listenRecording(t, Options{RecordShare: &share})
		h.load(t, dir, engine.Options{})
		request := &penstockv1.PredictRequest{Instances: []*penstockv1.Instance{{Text: new("go")}}, Parameters: &penstockv1.Parameters{BestOf: new(int64(choices))}}
		testutil.NoError(t, h.server.Stream(t.Context(), request, func(*penstockv1.GenerateResponse) error {
			held[share] = h.bytesHeld()
			return nil
		}))
	}
	if more := held[1] - held[0]; more < pieceBytes*choices/2 { // a reservation keeps a little to spare
		t.Errorf("recording was charged %d bytes", more)
	}
}

func TestAnUnusableRecordFailsNoReply(t *testing.T) {
	h := listenWith(t, Options{Record: testutil.TempFile(t, "a file", "")})
	h.load(t, harmfulModel(t), engine.Options{})
	for _, series := range []string{"lines_total", "lines_lost_total"} {
		for _, kind := range []record.Kind{record.Calls, record.Feedback} {
			testutil.Equal(t, h.metric(t, fmt.Sprintf("penstock_record_%s{kind=%q}", series, kind)), 0)
		}
	}
	testutil.WaitFor(t, "a warning", func() bool { return strings.Contains(h.log.String(), "not a directory") })
	h.each(t, allProtocols, func(t *testing.T, p protocol) { h.Ask(t, p, "go", nil).OK(t) })

	for filler := strings.Repeat("a", 1<<20); filler != ""; {
		if h.server.models.Recording.Writer.AddChoice(&record.Choice{ID: filler}) != nil {
			filler = filler[:len(filler)/2]
		}
	}
	refused := h.Post(feedbackPath, obj{"winner": "the-first-reply", "loser": "the-second-reply"})
	testutil.Equal(t, []any{refused.Status, refused.Header.Get("Retry-After")}, []any{http.StatusServiceUnavailable, "1"})
	testutil.Contains(t, string(refused.Body), "was not recorded")
}

func TestMalformedRecordOptionsAreRefused(t *testing.T) {
	for want, all := range map[string][]Options{
		"--record: s3://b//p":  {{Record: "s3://b//p"}},
		"needs --record":       {{RecordShare: new(0.5)}},
		"must be from 0 to 1,": {{Record: "r", RecordShare: new(10.0)}, {Record: "r", RecordShare: new(-0.1)}, {Record: "r", RecordShare: new(math.NaN())}},
	} {
		for _, o := range all {
			testutil.ErrorContains(t, New(o).Err(), want)
		}
	}
}
