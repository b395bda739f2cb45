package server

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"net/http"
	"unicode/utf8"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/params"
	"github.com/penstock-llm/penstock/internal/text/formatter"
	"github.com/penstock-llm/penstock/internal/text/tokenizer"
)

type completionRequest struct {
	openAIRequest
	Prompts prompts `json:"prompt"`
}

func (d OpenAIDialect) completions(w *exchange, r *http.Request) error {
	body, err := w.readBody(r)
	if err != nil {
		return err
	}
	var request completionRequest
	m, err := d.readOpenAI(r.Context(), body, params.Completions, &request, &request.openAIRequest)
	if err != nil {
		return err
	}
	common, err := request.engineRequest(m)
	if err != nil {
		return err
	}
	if len(request.Prompts) == 0 {
		return invalid("prompt", "must have at least one text or token id")
	}
	common.PromptLogprobs = request.TopLogprobs != nil && isTrue(request.Echo)

	format := &completionFormat{request: &request, tokenizer: m.Engine.Tokenizer(), inputs: make([]formatter.Input, len(request.Prompts))}
	requests := make([]engine.Request, len(request.Prompts))
	reader := m.uncutReader(m.Engine.ReadLimit())
	for i, p := range request.Prompts {
		field := format.spell(engine.FieldPrompt, i)
		if format.inputs[i], err = request.readRaw(reader, p, field); err != nil {
			return err
		}
		requests[i] = common
		requests[i].Prompt = engine.IDs(format.inputs[i].IDs)
		requests[i].Source = p.source()
		if len(requests[i].Prompt) > m.info.Context { // nothing is read after a prompt that can't fit
			return respell(m.Engine.Check(requests[:i+1]...), &choiceWriter{choiceFormat: format}, len(requests) > 1)
		}
	}
	return d.answerOpenAI(w, r, m, &request.openAIRequest, requests, format)
}

// prompts is a string, a list of ids, or a list of strings and lists of ids.
type prompts []input

func (p *prompts) UnmarshalJSONFrom(dec *jsontext.Decoder) error {
	one := func() error {
		*p = append(*p, input{})
		switch last := &(*p)[len(*p)-1]; dec.PeekKind() {
		case jsontext.KindString:
			return json.UnmarshalDecode(dec, &last.text)
		case jsontext.KindBeginArray:
			return json.UnmarshalDecode(dec, &last.ids)
		}
		return refuseValue(dec, "must be a string or a list of token ids")
	}
	switch dec.PeekKind() {
	case jsontext.KindNull:
		return dec.SkipValue()
	case jsontext.KindBeginArray:
		if !startsWithNumber(dec.UnreadBuffer()) {
			return decodeList(dec, maxInputs, one)
		}
	}
	return one()
}

// startsWithNumber looks at the first item of the next list. A body is decoded from memory, so
// the decoder's unread bytes are all the rest of it.
func startsWithNumber(unread []byte) bool {
	_, items, _ := bytes.Cut(unread, []byte("["))
	return jsontext.Value(items).Kind() == jsontext.KindNumber
}

// completionFormat is the [choiceFormat] of the completions route.
type completionFormat struct {
	request   *completionRequest
	tokenizer *tokenizer.Tokenizer
	inputs    []formatter.Input
}

func (f *completionFormat) names() (idPrefix, whole, chunk string) {
	return "cmpl-", "text_completion", "text_completion"
}

func (f *completionFormat) spell(field engine.Field, index int) string {
	if field == engine.FieldPrompt && len(f.inputs) > 1 {
		return fmt.Sprintf("prompt[%d]", index)
	}
	return f.request.Spell(string(field))
}

func (f *completionFormat) hasLogprobs() bool { return f.request.TopLogprobs != nil }

func (f *completionFormat) opensEmpty() bool { return false }

func (f *completionFormat) appendContent(dst []byte, choice *choice, d *engine.Delta) ([]byte, error) {
	in, echo := &f.inputs[choice.prompt], ""
	if !choice.started && isTrue(f.request.Echo) {
		echo = in.Text
	}
	dst = appendString(append(dst, `"text":`...), echo+d.Text)
	if !f.hasLogprobs() {
		return append(dst, `,"logprobs":null`...), nil
	}

	logprobs := completionLogprobs{tokenizer: f.tokenizer}
	if !choice.started {
		choice.offsets = newOffsets(f.tokenizer, in.IDs, utf8.RuneCountInString(echo))
		choice.offsets.stream.ShowSpecial = !orTrue(f.request.SkipSpecialTokens)
		if isTrue(f.request.Echo) {
			logprobs.addPrompt(echo, in.IDs, choice.scores)
		}
	}
	for i := range d.Tokens {
		token := &d.Tokens[i]
		logprobs.add(token.Token, token, choice.offsets.next(token.Token))
	}
	return appendJSON(append(dst, `,"logprobs":`...), &logprobs)
}
