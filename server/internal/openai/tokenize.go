package openai

import (
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"net/http"

	"github.com/penstock-llm/penstock/internal/params"
	"github.com/penstock-llm/penstock/internal/text/tokenizer"
	penstockv1 "github.com/penstock-llm/penstock/proto/penstock/v1"
	"github.com/penstock-llm/penstock/server/internal/httpserve"
	"github.com/penstock-llm/penstock/server/internal/serving"
	"github.com/penstock-llm/penstock/server/internal/wire"
)

func (d Dialect) tokenize(w *httpserve.Exchange, r *http.Request) error {
	body, err := w.ReadBody(r)
	if err != nil {
		return err
	}
	var form struct {
		Messages *jsontext.Value `json:"messages"`
	}
	if err := wire.DecodeJSON(body, &form); err != nil {
		return err
	}
	decode := d.decodeText
	if form.Messages != nil {
		decode = d.decodeChat
	}
	m, request, err := decode(r.Context(), body)
	if err != nil {
		return err
	}
	tokens, err := m.Tokenize(request)
	if err != nil {
		return err
	}
	request.NameIgnored(w)
	return w.WriteJSON(http.StatusOK, wire.Object[any]{{"tokens", tokens}, {"count", len(tokens)}})
}

func (d Dialect) decodeChat(ctx context.Context, body []byte) (*serving.Model, *serving.Request, error) {
	var request chatRequest
	m, err := d.readOpenAI(ctx, body, params.Chat, &request, &request.openAIRequest)
	if err != nil {
		return nil, nil, err
	}
	return m, &request.Request, request.readMessages(m)
}

type tokenizeRequest struct {
	openAIRequest
	// Prompt is the scenario, if it is beside the fields of a conversation.
	Prompt      *string            `json:"prompt"`
	BotName     *string            `json:"bot_name"`
	UserName    *string            `json:"user_name"`
	Memory      *string            `json:"memory"`
	ChatHistory []*penstockv1.Turn `json:"chat_history"`
}

func (d Dialect) decodeText(ctx context.Context, body []byte) (*serving.Model, *serving.Request, error) {
	var request tokenizeRequest
	m, err := d.readOpenAI(ctx, body, params.Completions, &request, &request.openAIRequest, wire.WithDecoders(json.UnmarshalFromFunc(serving.DecodeTurns)))
	if err != nil {
		return nil, nil, err
	}
	return m, &request.Request, request.readInput()
}

// readInput takes a text as the completions route would, and a conversation as the predict route would.
func (r *tokenizeRequest) readInput() error {
	instance := &penstockv1.Instance{BotName: r.BotName, UserName: r.UserName, Memory: r.Memory, ChatHistory: r.ChatHistory}
	switch {
	case r.Prompt == nil && !serving.IsConversation(instance):
		return wire.Invalid("prompt", "or messages or a conversation must be given, and only one of them")
	case !serving.IsConversation(instance):
		r.Inputs = []serving.Input{{Field: "prompt", Text: r.Prompt}}
		return nil
	case !wire.OrTrue(r.AddSpecialTokens):
		return wire.Invalid(r.FieldName("add_special_tokens"), "can't be false for a conversation; leave it out")
	}
	instance.Prompt = r.Prompt
	conversation, err := serving.ConversationOf(instance, "")
	r.Inputs, r.CutToDefault = []serving.Input{{Field: "the conversation", Conversation: conversation}}, true
	return err
}

func (d Dialect) detokenize(w *httpserve.Exchange, r *http.Request) error {
	body, err := w.ReadBody(r)
	if err != nil {
		return err
	}
	var request struct {
		openAIRequest
		Tokens []int64 `json:"tokens"`
	}
	m, err := d.readOpenAI(r.Context(), body, params.Completions, &request, &request.openAIRequest)
	if err != nil {
		return err
	}
	if request.Tokens == nil {
		return wire.Invalid("tokens", "is required")
	}
	tokens, err := m.Tokens(request.Tokens, "tokens")
	if err != nil {
		return err
	}
	request.NameIgnored(w)
	text := m.Encoder.Tokenizer.Decode(tokens, tokenizer.DecodeOptions{SkipSpecial: wire.IsTrue(request.SkipSpecialTokens)})
	return w.WriteJSON(http.StatusOK, map[string]string{"prompt": text})
}

// describeTokenizer gives what lm-eval needs to work through /tokenize, as vLLM does.
func (d Dialect) describeTokenizer(w *httpserve.Exchange, _ *http.Request) error {
	m, err := d.models.Accept(w.Call, "")
	if err != nil {
		return err
	}
	special, template := m.Encoder.Tokenizer.SpecialTokens(), ""
	if m.Encoder.Template != nil {
		template = m.Encoder.Template.Source()
	}
	orNull := func(text string) any {
		if text == "" {
			return nil
		}
		return text
	}
	return w.WriteJSON(http.StatusOK, wire.Object[any]{
		{"bos_token", orNull(special["bos_token"])}, {"eos_token", orNull(special["eos_token"])}, {"pad_token", orNull(special["pad_token"])},
		{"chat_template", orNull(template)}, {"model_max_length", m.Info.Context},
	})
}
