package openai

import (
	"encoding/json/v2"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/frontend"
	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/internal/text/prompt"
	"github.com/penstock-llm/penstock/kernels/ref"
	"github.com/penstock-llm/penstock/server/internal/call"
	"github.com/penstock-llm/penstock/server/internal/httpserve"
	"github.com/penstock-llm/penstock/server/internal/serving"
)

// countingWriter discards a reply, and counts what reaches the connection.
type countingWriter struct {
	http.ResponseWriter
	writes, flushes int
}

func (w *countingWriter) Write(p []byte) (int, error) {
	w.writes++
	return len(p), nil
}

func (w *countingWriter) Flush() { w.flushes++ }

func chatStreamTo(w http.ResponseWriter) *choiceWriter {
	request := &chatRequest{}
	request.Stream = new(true)
	stream := newChoiceWriter(&httpserve.Exchange{ResponseWriter: w, Call: &call.Call{}}, &request.openAIRequest, chatFormat(false), "model")
	stream.Begin(make([]serving.Prompt, 1))
	return stream
}

func newChatStream() (*choiceWriter, *countingWriter, []engine.Event) {
	w := &countingWriter{ResponseWriter: httptest.NewRecorder()}
	token := engine.Event{Delta: &engine.Delta{Text: " token", Tokens: make([]engine.Token, 1)}}
	thought := engine.Event{Delta: &engine.Delta{Reasoning: " token", Tokens: make([]engine.Token, 1)}}
	return chatStreamTo(w), w, []engine.Event{token, thought, token}
}

func TestBatchOfEventsIsOneWriteAndNoAllocation(t *testing.T) {
	stream, w, events := newChatStream()
	const runs = 50
	// The least is taken because the race detector makes a pool drop some of its buffers.
	allocations := 1e9
	for range runs {
		allocations = min(allocations, testing.AllocsPerRun(1, func() { // which runs it twice
			if err := stream.Deliver(0, events); err != nil {
				t.Fatal(err)
			}
		}))
	}
	testutil.Equal(t, []int{int(allocations), w.writes, w.flushes}, []int{0, 2 * runs, 2 * runs}, "allocations, writes and flushes")
}

func BenchmarkChatChunk(b *testing.B) {
	stream, _, events := newChatStream()
	b.ReportAllocs()
	for b.Loop() {
		if err := stream.Deliver(0, events[:1]); err != nil {
			b.Fatal(err)
		}
	}
}

func TestChannelsComeApartWhereverChunksFall(t *testing.T) {
	pieces := []string{
		"<|channel|>", "analysis", "<|message|>", "Hm\n\xc3", "\xa9.", "<|end|>",
		"<|start|>", "assistant", "<|channel|>", "final", "<|message|>", "Yes", "\nNo", "<|return|>",
	}
	e := testutil.Must(engine.Open(ref.New(), fixture.Scripted(t, fixture.Script{Pieces: pieces, Harmony: true, EndTokens: []int32{7}}), engine.Options{KVPages: 32}))
	defer e.Close()
	tokens := testutil.Must(frontend.NewEncoder(e).Chat(t.Context(), []prompt.Message{{Role: "user"}}, prompt.RenderOptions{AddGenerationPrompt: true}))
	reply := testutil.Must(e.Submit(t.Context(), engine.Request{Prompt: tokens, Chat: true, Stream: true, Temperature: new(0.0)}))[0]
	var events []engine.Event
	for next := reply.Next(); next != nil; next = reply.Next() {
		events = append(events, next...)
	}
	events = events[:len(pieces)]

	// Each bit of cuts says whether a batch ends after that event. A body that was read before needs no second look.
	read := map[string]bool{}
	for cuts := 1 << (len(events) - 1); cuts < 1<<len(events); cuts++ {
		w := httptest.NewRecorder()
		stream, start := chatStreamTo(w), 0
		stream.head = []byte(httpserve.EventStart + `{"choices":[`) // without its random id
		for i := range events {
			if cuts>>i&1 == 1 {
				testutil.NoError(t, stream.Deliver(0, events[start:i+1]))
				start = i + 1
			}
		}
		testutil.NoError(t, stream.endStream())
		if body := w.Body.String(); !read[body] {
			read[body] = true
			testutil.Equal(t, joinChunks(t, body), []string{"Hm\né.", "Yes\nNo", "stop"}, "reasoning, answer and finish")
			testutil.Contains(t, body, `"delta":{"reasoning_content":"Hm\n","content":null}`) // the first token is a chunk of its own
		}
	}
}

// joinChunks gives the reasoning, the answer and the finish reason of a stream of one choice.
func joinChunks(t *testing.T, stream string) []string {
	t.Helper()
	events, ended := strings.CutSuffix(stream, "\n\ndata: [DONE]\n\n")
	testutil.Equal(t, ended, true, "the stream ends with [DONE]")
	var reasoning, answer, finish string
	for event := range strings.SplitSeq(events, "\n\n") {
		testutil.Equal(t, finish, "", "the finish reason before the last chunk")
		var chunk struct {
			Choices [1]struct {
				Delta  map[string]string `json:"delta"`
				Finish string            `json:"finish_reason"`
			} `json:"choices"`
		}
		testutil.NoError(t, json.Unmarshal([]byte(strings.TrimPrefix(event, "data: ")), &chunk))
		c := chunk.Choices[0]
		reasoning, answer, finish = reasoning+c.Delta["reasoning_content"], answer+c.Delta["content"], c.Finish
	}
	return []string{reasoning, answer, finish}
}
