package oip

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"net/http"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/params"
	"github.com/penstock-llm/penstock/internal/text/tokenizer"
	"github.com/penstock-llm/penstock/server/internal/httpserve"
	"github.com/penstock-llm/penstock/server/internal/serving"
	"github.com/penstock-llm/penstock/server/internal/wire"
)

func (d Dialect) generateWhole(w *httpserve.Exchange, r *http.Request) error {
	request, err := d.readGenerate(w, r)
	if err != nil {
		return err
	}
	return d.infer(r.Context(), request, func(reply *sink) error {
		reply.request.NameIgnored(w)
		return w.WriteReply(flatten(request, reply))
	})
}

func (d Dialect) generateStream(w *httpserve.Exchange, r *http.Request) error {
	request, err := d.readGenerate(w, r)
	if err != nil {
		return err
	}
	request.canStream, request.streamByDefault = true, true
	begun := false
	return d.infer(r.Context(), request, func(reply *sink) error {
		if !begun {
			begun = true
			reply.request.NameIgnored(w)
		}
		event, err := wire.AppendJSON(append(make([]byte, 0, 256), httpserve.EventStart...), flatten(request, reply))
		if err != nil {
			return err
		}
		return w.WriteEvents(append(event, httpserve.EventEnd...))
	})
}

// readGenerate reads a body in which, as in Triton, a setting may be among the parameters or beside them.
func (d Dialect) readGenerate(w *httpserve.Exchange, r *http.Request) (*inferRequest, error) {
	var known struct {
		ID         string          `json:"id"`
		Text       *string         `json:"text_input"`
		TextPair   *string         `json:"text_pair"`
		Parameters parameterObject `json:"parameters"`
		Sampling   *jsontext.Value `json:"sampling_parameters"`
		Others     params.Members  `json:",embed"`
	}
	if err := w.ReadJSON(r, &known); err != nil {
		return nil, err
	}
	if len(known.Others) > maxParameters {
		return nil, wire.Invalid("body", "%s", wire.TooMany(maxParameters))
	}
	if sampling, given := known.Parameters[samplingParameters]; given && sampling.Kind() != jsontext.KindNull {
		known.Sampling = &sampling
		delete(known.Parameters, samplingParameters)
	}
	request := &inferRequest{target: d.targetOf(r), id: known.ID, parameters: []params.Members{known.Others, known.Parameters}}
	addText := func(name, text string) {
		request.inputs = append(request.inputs, inputTensor{tensor: tensor{tensorSpec{name, typeBytes, shape{1}}, elements{text}}})
	}
	if known.Text != nil {
		addText(textInput, *known.Text)
	}
	if known.TextPair != nil {
		addText(textPair, *known.TextPair)
	}
	if known.Sampling != nil {
		var text string
		if json.Unmarshal(*known.Sampling, &text, jsontext.AllowInvalidUTF8(true)) != nil {
			text = string(*known.Sampling) // the object itself, rather than its text
		}
		addText(samplingParameters, text)
	}
	return request, nil
}

// flatten makes each output a member: its one element, or else a list of them. Skipped scorers are always a list.
func flatten(request *inferRequest, reply *sink) (body wire.Object[any]) {
	if request.id != "" {
		body = wire.Object[any]{{"id", request.id}}
	}
	body = append(body, wire.Object[any]{{"model_name", request.name}, {"model_version", modelVersion}}...)
	body = append(body, reply.parameters()...)
	add := func(name string, data elements) {
		if len(data) == 1 && name != skippedOutput {
			body = append(body, wire.Member[any]{name, data[0]})
		} else {
			body = append(body, wire.Member[any]{name, data})
		}
	}
	for _, t := range reply.tensors {
		add(t.Name, t.Data)
	}
	if reply.details != nil {
		add("details", reply.details)
	}
	return body
}

// generateDetails are the protocol's own, which Triton lacks.
type generateDetails struct {
	FinishReason string        `json:"finish_reason,omitzero"`
	Tokens       []detailToken `json:"logprobs"`
	// Latest is for a stream, where the protocol expects one token in each event.
	Latest *detailToken `json:"token,omitzero"`
}

type detailToken struct {
	ID      int32   `json:"id"`
	Text    string  `json:"text"`
	Logprob float32 `json:"logprob"`
	Special bool    `json:"special"`
}

func (s *sink) detailsOf(c *choice) any {
	t := s.model.Engine.Tokenizer()
	var d generateDetails
	for _, token := range yielding(s.ctx, c.tokens) {
		d.Tokens = append(d.Tokens, detailToken{token.Token, serving.TokenName(t.Piece(token.Token)), token.Logprob, isSpecial(t, token.Token)})
	}
	if wire.IsTrue(s.request.Stream) && len(d.Tokens) > 0 {
		d.Latest = &d.Tokens[len(d.Tokens)-1]
	}
	switch {
	case c.finish != engine.FinishStop:
		d.FinishReason = string(c.finish)
	case isSpecial(t, c.lastToken):
		d.FinishReason = "eos_token"
	default:
		d.FinishReason = "stop_sequence"
	}
	return d
}

func isSpecial(t *tokenizer.Tokenizer, id int32) bool {
	return t.Decode([]int32{id}, tokenizer.DecodeOptions{SkipSpecial: true}) != t.Decode([]int32{id}, tokenizer.DecodeOptions{})
}
