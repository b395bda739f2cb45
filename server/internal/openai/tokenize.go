package openai

import (
	"cmp"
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

// maxTokenized is the most tokens that /tokenize gives, unless the context is longer still.
const maxTokenized = 1 << 20

func tokenizeLimit(m *serving.Model) int { return max(maxTokenized, m.Engine.ReadLimit()) }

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
	tokenize := d.tokenizeText
	if form.Messages != nil {
		tokenize = d.tokenizeChat
	}
	tokens, settings, err := tokenize(r.Context(), body)
	if err != nil {
		return err
	}
	settings.NameIgnored(w)
	return w.WriteJSON(http.StatusOK, wire.Object[any]{{"tokens", tokens}, {"count", len(tokens)}})
}

func (d Dialect) tokenizeChat(ctx context.Context, body []byte) ([]int32, *serving.Settings, error) {
	var request chatRequest
	m, err := d.readOpenAI(ctx, body, params.Chat, &request, &request.openAIRequest)
	if err != nil {
		return nil, nil, err
	}
	if _, err := request.Settle(m.Defaults); err != nil {
		return nil, nil, err
	}
	tokens, _, err := request.prompt(m, tokenizeLimit(m))
	return tokens, &request.Settings, err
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

func (d Dialect) tokenizeText(ctx context.Context, body []byte) ([]int32, *serving.Settings, error) {
	var request tokenizeRequest
	m, err := d.readOpenAI(ctx, body, params.Completions, &request, &request.openAIRequest, wire.WithDecoders(json.UnmarshalFromFunc(serving.DecodeTurns)))
	if err != nil {
		return nil, nil, err
	}
	if _, err := request.Settle(m.Defaults); err != nil {
		return nil, nil, err
	}
	tokens, err := request.tokens(m)
	return tokens, &request.Settings, err
}

func (r *tokenizeRequest) tokens(m *serving.Model) ([]int32, error) {
	instance := &penstockv1.Instance{BotName: r.BotName, UserName: r.UserName, Memory: r.Memory, ChatHistory: r.ChatHistory}
	reader := m.UncutReader(tokenizeLimit(m))
	switch {
	case r.Prompt == nil && !serving.IsConversation(instance):
		return nil, wire.Invalid("prompt", "or messages or a conversation must be given, and only one of them")
	case !serving.IsConversation(instance):
		in, err := r.ReadRaw(reader, serving.Input{Text: r.Prompt}, "prompt")
		return in.IDs, err
	case !wire.OrTrue(r.AddSpecialTokens):
		return nil, wire.Invalid(r.Spell("add_special_tokens"), "can't be false for a conversation; leave it out")
	}
	instance.Prompt = r.Prompt
	conversation, err := serving.ConversationOf(instance, "")
	if err != nil {
		return nil, err
	}
	if err := reader.CutTo(cmp.Or(r.MaxInputTokens, m.Defaults.MaxInputTokens), "max_input_tokens"); err != nil {
		return nil, err
	}
	in, err := reader.Read(serving.Input{Conversation: conversation}, "the conversation")
	return in.IDs, err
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
	tokens, err := m.Narrow(request.Tokens, "tokens")
	if err != nil {
		return err
	}
	request.NameIgnored(w)
	text := m.Engine.Tokenizer().Decode(tokens, tokenizer.DecodeOptions{SkipSpecial: wire.IsTrue(request.SkipSpecialTokens)})
	return w.WriteJSON(http.StatusOK, map[string]string{"prompt": text})
}

// describeTokenizer gives what lm-eval needs to work through /tokenize, as vLLM does.
func (d Dialect) describeTokenizer(w *httpserve.Exchange, r *http.Request) error {
	m, err := d.models.Accept(w.Call, "")
	if err != nil {
		return err
	}
	special := m.Engine.Tokenizer().SpecialTokens()
	orNull := func(text string) any {
		if text == "" {
			return nil
		}
		return text
	}
	return w.WriteJSON(http.StatusOK, wire.Object[any]{
		{"bos_token", orNull(special["bos_token"])}, {"eos_token", orNull(special["eos_token"])}, {"pad_token", orNull(special["pad_token"])},
		{"chat_template", orNull(m.Engine.ChatTemplate())}, {"model_max_length", m.Info.Context},
	})
}
