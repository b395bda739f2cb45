package openai

import (
	"cmp"
	"context"
	"encoding/json/v2"
	"net/http"

	"github.com/penstock-llm/penstock/internal/params"
	"github.com/penstock-llm/penstock/internal/text/tokenizer"
	penstockv1 "github.com/penstock-llm/penstock/proto/penstock/v1"
	"github.com/penstock-llm/penstock/server/internal/httpserve"
	"github.com/penstock-llm/penstock/server/internal/serving"
	"github.com/penstock-llm/penstock/server/internal/wire"
)

// tokenizeRequest has one input: messages, a prompt or a conversation.
type tokenizeRequest struct {
	chatRequest
	// Prompt is the scenario, if it is beside the fields of a conversation.
	Prompt      *string            `json:"prompt"`
	BotName     *string            `json:"bot_name"`
	UserName    *string            `json:"user_name"`
	Memory      *string            `json:"memory"`
	ChatHistory []*penstockv1.Turn `json:"chat_history"`
}

func (d Dialect) tokenize(w *httpserve.Exchange, r *http.Request) error {
	var request tokenizeRequest
	if err := w.ReadJSON(r, &request, wire.WithDecoders(json.UnmarshalFromFunc(serving.DecodeTurns))); err != nil {
		return err
	}
	m, err := d.accept(r.Context(), request.route(), &request.openAIRequest)
	if err != nil {
		return err
	}
	if err := request.readInput(r.Context(), m); err != nil {
		return err
	}
	tokens, err := m.Tokenize(r.Context(), &request.Request)
	if err != nil {
		return err
	}
	if err := w.Call.Reservation.Admit(4 * cap(tokens)); err != nil {
		return err
	}
	request.NameIgnored(w)
	reply := wire.Object[any]{{"tokens", tokens}, {"count", len(tokens)}}
	if m.Variant != "" {
		reply = append(reply, versionMembers(m)...)
	}
	return w.WriteReply(reply)
}

// route is the one whose parameters go with the input, where messages are optional.
func (r *chatRequest) route() params.Route {
	if r.Messages != nil {
		return params.Chat
	}
	return params.Completions
}

// readInput takes messages as the chat route would, a text as completions would, and a conversation as predict would.
func (r *tokenizeRequest) readInput(ctx context.Context, m *serving.Model) error {
	instance := &penstockv1.Instance{BotName: r.BotName, UserName: r.UserName, Memory: r.Memory, ChatHistory: r.ChatHistory}
	otherText := cmp.Or(params.Or(r.Prompt, ""), instance.GetBotName(), instance.GetUserName(), instance.GetMemory())
	switch {
	case r.Messages != nil && (otherText != "" || len(r.ChatHistory) > 0):
		return wire.Invalid("messages", "can't be given with prompt, bot_name, user_name, memory or chat_history; send one input")
	case r.Messages != nil:
		return r.readMessages(ctx, m)
	case !params.Or(r.AddGenerationPrompt, true) || r.ContinueFinalMessage || params.Or(r.ReasoningEffort, "") != "" || len(r.Variables) > 0:
		return wire.Invalid("messages", "are needed for add_generation_prompt, continue_final_message, reasoning_effort and chat_template_kwargs")
	case r.Prompt == nil && !serving.IsConversation(instance):
		return wire.Invalid("prompt", "or messages or a conversation must be given, and only one of them")
	case !serving.IsConversation(instance):
		r.Inputs = []serving.Input{{Field: "prompt", Text: r.Prompt}}
		return nil
	case !params.Or(r.AddSpecialTokens, true):
		return wire.Invalid(r.FieldName("add_special_tokens"), "can't be false for a conversation; leave it out")
	}
	instance.Prompt = r.Prompt
	conversation, err := serving.ConversationOf(instance, "")
	r.Inputs, r.CutToDefault = []serving.Input{{Field: "the conversation", Conversation: conversation}}, true
	return err
}

func (d Dialect) detokenize(w *httpserve.Exchange, r *http.Request) error {
	var request struct {
		openAIRequest
		Tokens []int64 `json:"tokens"`
	}
	if err := w.ReadJSON(r, &request); err != nil {
		return err
	}
	m, err := d.accept(r.Context(), params.Completions, &request.openAIRequest)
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
	const copies = 3 // of the text: as it grows, as a string, and as JSON
	if err := w.Call.Reservation.Admit(copies * m.Encoder.Tokenizer.DecodedBytes(tokens)); err != nil {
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
