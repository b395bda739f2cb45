package server

import (
	"cmp"
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"net/http"

	"github.com/penstock-llm/penstock/internal/params"
	"github.com/penstock-llm/penstock/internal/text/tokenizer"
	penstockv1 "github.com/penstock-llm/penstock/proto/penstock/v1"
)

// maxTokenized is the most tokens that /tokenize gives, unless the context is longer still.
const maxTokenized = 1 << 20

func tokenizeLimit(m *servedModel) int { return max(maxTokenized, m.Engine.ReadLimit()) }

func (d OpenAIDialect) tokenize(w *exchange, r *http.Request) error {
	body, err := w.readBody(r)
	if err != nil {
		return err
	}
	var form struct {
		Messages *jsontext.Value `json:"messages"`
	}
	if err := decodeJSON(body, &form); err != nil {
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
	settings.nameIgnored(w)
	return w.writeJSON(http.StatusOK, object[any]{{"tokens", tokens}, {"count", len(tokens)}})
}

func (d OpenAIDialect) tokenizeChat(ctx context.Context, body []byte) ([]int32, *settings, error) {
	var request chatRequest
	m, err := d.readOpenAI(ctx, body, params.Chat, &request, &request.openAIRequest)
	if err != nil {
		return nil, nil, err
	}
	if _, err := request.Settle(m.defaults); err != nil {
		return nil, nil, err
	}
	tokens, _, err := request.prompt(m, tokenizeLimit(m))
	return tokens, &request.settings, err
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

func (d OpenAIDialect) tokenizeText(ctx context.Context, body []byte) ([]int32, *settings, error) {
	var request tokenizeRequest
	m, err := d.readOpenAI(ctx, body, params.Completions, &request, &request.openAIRequest, withDecoders(json.UnmarshalFromFunc(decodeTurns)))
	if err != nil {
		return nil, nil, err
	}
	if _, err := request.Settle(m.defaults); err != nil {
		return nil, nil, err
	}
	tokens, err := request.tokens(m)
	return tokens, &request.settings, err
}

func (r *tokenizeRequest) tokens(m *servedModel) ([]int32, error) {
	instance := &penstockv1.Instance{BotName: r.BotName, UserName: r.UserName, Memory: r.Memory, ChatHistory: r.ChatHistory}
	reader := m.uncutReader(tokenizeLimit(m))
	switch {
	case r.Prompt == nil && !isConversation(instance):
		return nil, invalid("prompt", "or messages or a conversation must be given, and only one of them")
	case !isConversation(instance):
		in, err := r.readRaw(reader, input{text: r.Prompt}, "prompt")
		return in.IDs, err
	case !orTrue(r.AddSpecialTokens):
		return nil, invalid(r.Spell("add_special_tokens"), "can't be false for a conversation; leave it out")
	}
	instance.Prompt = r.Prompt
	conversation, err := conversationOf(instance, "")
	if err != nil {
		return nil, err
	}
	if err := reader.cutTo(cmp.Or(r.MaxInputTokens, m.defaults.MaxInputTokens), "max_input_tokens"); err != nil {
		return nil, err
	}
	in, err := reader.read(input{conversation: conversation}, "the conversation")
	return in.IDs, err
}

func (d OpenAIDialect) detokenize(w *exchange, r *http.Request) error {
	body, err := w.readBody(r)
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
		return invalid("tokens", "is required")
	}
	tokens, err := m.narrow(request.Tokens, "tokens")
	if err != nil {
		return err
	}
	request.nameIgnored(w)
	text := m.Engine.Tokenizer().Decode(tokens, tokenizer.DecodeOptions{SkipSpecial: isTrue(request.SkipSpecialTokens)})
	return w.writeJSON(http.StatusOK, map[string]string{"prompt": text})
}

// describeTokenizer gives what lm-eval needs to work through /tokenize, as vLLM does.
func (d OpenAIDialect) describeTokenizer(w *exchange, r *http.Request) error {
	m, err := d.models.accept(w.Call, "")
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
	return w.writeJSON(http.StatusOK, object[any]{
		{"bos_token", orNull(special["bos_token"])}, {"eos_token", orNull(special["eos_token"])}, {"pad_token", orNull(special["pad_token"])},
		{"chat_template", orNull(m.Engine.ChatTemplate())}, {"model_max_length", m.info.Context},
	})
}
