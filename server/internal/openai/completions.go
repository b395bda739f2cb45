package openai

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"net/http"
	"slices"
	"unicode/utf8"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/params"
	"github.com/penstock-llm/penstock/server/internal/httpserve"
	"github.com/penstock-llm/penstock/server/internal/serving"
	"github.com/penstock-llm/penstock/server/internal/wire"
)

type completionRequest struct {
	openAIRequest
	Prompts prompts `json:"prompt"`
}

func (d Dialect) completions(w *httpserve.Exchange, r *http.Request) error {
	var request completionRequest
	m, err := d.readGeneration(w, r, params.Completions, &request, &request.openAIRequest)
	if err != nil {
		return err
	}
	if len(request.Prompts) == 0 {
		return wire.Invalid("prompt", "must have at least one text or token id")
	}
	request.SetInputs("prompt", request.Prompts)
	request.PromptLogprobs = request.TopLogprobs != nil && wire.IsTrue(request.Echo)
	return d.answer(w, r, m, &request.openAIRequest, choiceFormat{
		idPrefix: "cmpl-", wholeKind: "text_completion", chunkKind: "text_completion",
		hasLogprobs: request.TopLogprobs != nil, appendContent: (*choiceWriter).appendText,
	})
}

// prompts is a string, a list of ids, or a list of strings and lists of ids.
type prompts []serving.Input

func (p *prompts) UnmarshalJSONFrom(dec *jsontext.Decoder) error {
	one := func() error {
		*p = append(*p, serving.Input{})
		switch last := &(*p)[len(*p)-1]; dec.PeekKind() {
		case jsontext.KindString:
			return json.UnmarshalDecode(dec, &last.Text)
		case jsontext.KindBeginArray:
			return json.UnmarshalDecode(dec, &last.IDs)
		}
		return wire.RefuseValue(dec, "must be a string or a list of token ids")
	}
	switch dec.PeekKind() {
	case jsontext.KindNull:
		return dec.SkipValue()
	case jsontext.KindBeginArray:
		if !startsWithNumber(dec.UnreadBuffer()) {
			return wire.DecodeList(dec, wire.MaxInputs, one)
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

func (cw *choiceWriter) appendText(dst []byte, choice *choice, d *engine.Delta) []byte {
	in, echoes, echo := choice.prompt, !choice.started && wire.IsTrue(cw.request.Echo), ""
	if echoes {
		echo = in.Text
	}
	dst = append(wire.AppendString(append(dst, `"text":`...), echo+d.Text), `,"logprobs":`...)
	if !cw.hasLogprobs {
		return append(dst, "null"...)
	}

	if !choice.started {
		choice.offsets = newOffsets(cw.tokenizer, in.IDs, utf8.RuneCountInString(echo))
		choice.offsets.stream.ShowSpecial = !params.Or(cw.request.SkipSpecialTokens, true)
	}
	tokens, echoed := d.Tokens, 0
	var inEcho *offsets
	if echoes {
		tokens, echoed = slices.Concat([]engine.Token{{Token: in.IDs[0]}}, choice.promptLogprobs, tokens), len(in.IDs)
		inEcho = newOffsets(cw.tokenizer, nil, 0)
		inEcho.spelled = echo
	}
	return cw.appendCompletionLogprobs(dst, tokens, echoed, func(i int) int {
		if i < echoed {
			return inEcho.next(tokens[i].Token)
		}
		return choice.offsets.next(tokens[i].Token)
	})
}
