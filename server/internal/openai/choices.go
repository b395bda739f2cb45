package openai

import (
	"cmp"
	"fmt"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/params"
	"github.com/penstock-llm/penstock/internal/text/reasoning"
	"github.com/penstock-llm/penstock/internal/text/tokenizer"
	"github.com/penstock-llm/penstock/server/internal/httpserve"
	"github.com/penstock-llm/penstock/server/internal/serving"
	"github.com/penstock-llm/penstock/server/internal/wire"
)

// choiceFormat is what differs between the replies of the two OpenAI routes.
type choiceFormat struct {
	idPrefix             string
	wholeKind, chunkKind string // the "object" of a whole reply, and of a chunk
	hasLogprobs          bool
	opensEmpty           bool // a streamed choice starts with a chunk that has no token
	// appendContent appends the members that hold a delta's text and logprobs.
	appendContent func(cw *choiceWriter, dst []byte, choice *choice, d *engine.Delta) []byte
}

// choice is the state of one choice of a reply.
type choice struct {
	prompt         *serving.Prompt
	promptLogprobs []engine.Token // if they were asked for
	started        bool           // some of it is written
	offsets        *offsets       // for the completions route's logprobs
	outputTokens   int            // so far, if every chunk tells it
	whole          *engine.Delta  // when not streaming
}

// choiceWriter is the [serving.Sink] of the OpenAI routes. It appends JSON by hand,
// because a stream pays for it at every token, and sends a long reply as it encodes it.
type choiceWriter struct {
	choiceFormat
	w         *httpserve.Exchange
	request   *openAIRequest
	tokenizer *tokenizer.Tokenizer

	head       []byte // every chunk, and a whole reply, up to its first choice
	perPrompt  int
	choices    []choice             // by prompt, then by the engine's number
	reasons    bool                 // its usage counts tokens of reasoning
	finished   int                  // choices of a stream
	candidates []serving.Candidates // by prompt; nil without details
}

// eventBuffers are shared, since one of a stream's own would have left the processor's cache by its next token.
var eventBuffers = sync.Pool{New: func() any { return new([]byte) }}

// maxPooledBytes is about twice a token's event with all its logprobs. Any stream may hold a buffer, uncharged.
const maxPooledBytes = 4 << 10

// answer runs a request, and writes the reply or the stream.
func (d Dialect) answer(w *httpserve.Exchange, r *http.Request, m *serving.Model, request *openAIRequest, format choiceFormat) error {
	cw := newChoiceWriter(w, request, format, cmp.Or(request.Model, d.models.Names()[0]))
	cw.tokenizer = m.Encoder.Tokenizer
	cw.reasons = request.Inputs[0].Chat != nil && m.Info.Reasoning != reasoning.None
	if format.hasLogprobs || wire.IsTrue(request.ReturnTokenIDs) {
		request.KeptTokenBytes = engine.TokenBytes(int(params.Or(request.TopLogprobs, 0)))
	}
	request.ShowsScores = wire.IsTrue(request.Details)
	request.NameIgnored(w)
	if err := m.Run(r.Context(), &request.Request, cw); err != nil {
		return err
	}
	if wire.IsTrue(request.Stream) {
		return cw.endStream()
	}
	return cw.writeWhole()
}

func newChoiceWriter(w *httpserve.Exchange, request *openAIRequest, format choiceFormat, model string) *choiceWriter {
	cw := &choiceWriter{choiceFormat: format, w: w, request: request, perPrompt: request.ChoicesPerPrompt()}
	kind := format.wholeKind
	if wire.IsTrue(request.Stream) {
		cw.head, kind = []byte(httpserve.EventStart), format.chunkKind
	}
	reply := &w.Call.Reply
	reply.ID = format.idPrefix + reply.ID
	cw.head = fmt.Appendf(cw.head, `{"id":"%s","object":"%s","created":%d,"system_fingerprint":"%s"`, reply.ID, kind, time.Now().Unix(), reply.Version)
	if reply.Variant != "" {
		cw.head = appendMember(cw.head, "variant", reply.Variant)
	}
	cw.head = append(wire.AppendString(append(cw.head, `,"model":`...), model), `,"choices":[`...)
	return cw
}

func (cw *choiceWriter) Begin(prompts []serving.Prompt) {
	cw.choices = make([]choice, len(prompts)*cw.perPrompt)
	for i := range cw.choices {
		cw.choices[i].prompt = &prompts[i/cw.perPrompt]
	}
	if cw.request.ShowsScores {
		cw.candidates = make([]serving.Candidates, len(prompts))
	}
}

func (cw *choiceWriter) Deliver(prompt int, events []engine.Event) error {
	first := prompt * cw.perPrompt
	if logprobs := events[0].PromptLogprobs; logprobs != nil {
		for i := range cw.perPrompt {
			cw.choices[first+i].promptLogprobs = logprobs
		}
	}
	if err := cw.gather(prompt, events); err != nil {
		return err
	}
	if wire.IsTrue(cw.request.Stream) {
		return cw.stream(first, events)
	}
	return cw.keep(first, events)
}

// keep takes deltas that are whole choices. They are smaller than their JSON.
func (cw *choiceWriter) keep(first int, events []engine.Event) error {
	bytes := 0
	for _, event := range events {
		if d := event.Delta; d != nil && !d.Rejected {
			if !cw.request.ShowsScores {
				d.Reward = nil
			}
			if cw.request.KeptTokenBytes == 0 {
				d.Tokens = nil
			}
			cw.choices[first+d.Choice].whole = d
			bytes += d.Bytes()
		}
	}
	return cw.w.Call.Reservation.Charge(bytes)
}

func (cw *choiceWriter) stream(first int, events []engine.Event) error {
	buffer := eventBuffers.Get().(*[]byte)
	encoded := (*buffer)[:0]
	for _, event := range events {
		if d := event.Delta; d != nil && !d.Rejected && cw.isNews(first+d.Choice, d) && cw.w.Err() == nil {
			encoded = cw.spill(cw.appendChunk(encoded, first+d.Choice, d))
		}
	}
	err := cw.w.WriteEvents(encoded)
	if cap(encoded) <= maxPooledBytes {
		*buffer = encoded
	}
	eventBuffers.Put(buffer)
	return err
}

// isNews says whether a delta is worth a chunk.
func (cw *choiceWriter) isNews(index int, d *engine.Delta) bool {
	return d.Text != "" || d.Reasoning != "" || d.Finish != "" || !cw.choices[index].started ||
		cw.hasLogprobs || wire.IsTrue(cw.request.ReturnTokenIDs) || wire.IsTrue(cw.request.ContinuousUsage)
}

// spill sends what is encoded if there is much of it, and returns the rest.
func (cw *choiceWriter) spill(encoded []byte) []byte {
	if wire.IsTrue(cw.request.Stream) {
		return cw.w.SpillEvents(encoded)
	}
	return cw.w.SpillJSON(encoded)
}

// appendChunk appends a delta's event, after the choice's opening one if that is due.
func (cw *choiceWriter) appendChunk(dst []byte, index int, d *engine.Delta) []byte {
	choice, deltas := &cw.choices[index], []*engine.Delta{d}
	if !choice.started && cw.opensEmpty {
		deltas = []*engine.Delta{{}, d}
	}
	for _, d := range deltas {
		dst = append(cw.appendChoice(append(dst, cw.head...), index, d), ']')
		if wire.IsTrue(cw.request.ContinuousUsage) {
			choice.outputTokens += d.Generated()
			dst = append(appendCounts(dst, len(choice.prompt.IDs), choice.outputTokens), '}')
		}
		if d.Finish != "" {
			if cw.finished++; cw.finished == len(cw.choices) { // a chunk of their own would have no choice
				dst = cw.appendRanking(dst)
			}
		}
		dst = append(dst, "}"+httpserve.EventEnd...)
	}
	return dst
}

func (cw *choiceWriter) appendChoice(dst []byte, index int, d *engine.Delta) []byte {
	choice := &cw.choices[index]
	dst = strconv.AppendInt(append(dst, `{"index":`...), int64(index), 10)
	dst = cw.appendContent(cw, append(dst, ','), choice, d)
	choice.started = true
	if wire.IsTrue(cw.request.ReturnTokenIDs) {
		dst = wire.AppendIDs(append(dst, `,"token_ids":`...), d.Tokens)
	}
	if cw.request.ShowsScores {
		dst = appendReward(dst, d.Reward)
	}
	if d.Finish == "" {
		return append(dst, `,"finish_reason":null}`...)
	}
	return append(wire.AppendString(append(dst, `,"finish_reason":`...), string(d.Finish)), '}')
}

func (cw *choiceWriter) writeWhole() error {
	body := cw.head
	for i := 0; i < len(cw.choices) && cw.w.Err() == nil; i++ {
		if i > 0 {
			body = append(body, ',')
		}
		body = cw.spill(cw.appendChoice(body, i, cw.choices[i].whole))
	}
	return cw.w.WriteBody(http.StatusOK, httpserve.JSONType, cw.appendUsage(cw.appendRanking(append(body, ']'))))
}

// endStream sends the usage only on request: some clients fail on a chunk with no choices.
func (cw *choiceWriter) endStream() error {
	var events []byte
	if wire.IsTrue(cw.request.IncludeUsage) {
		events = append(cw.appendUsage(append(append(events, cw.head...), ']')), httpserve.EventEnd...)
	}
	return cw.w.WriteEvents(append(events, httpserve.EventStart+"[DONE]"+httpserve.EventEnd...))
}

// appendUsage closes the reply.
func (cw *choiceWriter) appendUsage(dst []byte) []byte {
	t := &cw.w.Call.Totals
	dst = fmt.Appendf(appendCounts(dst, t.PromptTokens, t.OutputTokens), `,"prompt_tokens_details":{"cached_tokens":%d}`, t.CachedTokens)
	if cw.reasons {
		dst = fmt.Appendf(dst, `,"completion_tokens_details":{"reasoning_tokens":%d}`, t.ReasoningTokens)
	}
	return append(dst, "}}"...)
}

// appendCounts leaves the usage open.
func appendCounts(dst []byte, prompt, output int) []byte {
	return fmt.Appendf(dst, `,"usage":{"prompt_tokens":%d,"completion_tokens":%d,"total_tokens":%d`, prompt, output, prompt+output)
}
