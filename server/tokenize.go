package server

import (
	"cmp"
	"net/http"

	"github.com/penstock-llm/penstock/internal/tokenizer"
	penstockv1 "github.com/penstock-llm/penstock/proto/penstock/v1"
)

// maxTokenized is the most tokens that /tokenize gives, unless the context is longer still.
const maxTokenized = 1 << 20

type tokenizeRequest struct {
	Model string `json:"model"`
	// Prompt is tokenized as on the other routes, unless AddSpecialTokens is false. Beside the fields
	// of a conversation, it is the scenario.
	Prompt           *string `json:"prompt"`
	AddSpecialTokens *bool   `json:"add_special_tokens"`
	chatInput

	BotName        *string            `json:"bot_name"`
	UserName       *string            `json:"user_name"`
	Memory         *string            `json:"memory"`
	ChatHistory    []*penstockv1.Turn `json:"chat_history"`
	MaxInputTokens *int64             `json:"max_input_tokens"`
}

func (s *Server) tokenize(w http.ResponseWriter, r *http.Request) error {
	var request tokenizeRequest
	if err := readJSON(w, r, &request); err != nil {
		return err
	}
	m, err := s.accept(callFrom(r.Context()), request.Model)
	if err != nil {
		return err
	}
	tokens, err := request.tokens(m)
	if err != nil {
		return err
	}
	return writeJSON(w, http.StatusOK, object[any]{{"tokens", tokens}, {"count", len(tokens)}})
}

func (r *tokenizeRequest) tokens(m *servedModel) ([]int32, error) {
	instance := &penstockv1.Instance{BotName: r.BotName, UserName: r.UserName, Memory: r.Memory, ChatHistory: r.ChatHistory}
	reader := m.uncutReader(max(maxTokenized, m.Engine.ReadLimit()))
	switch {
	case (r.Prompt != nil || isConversation(instance)) == (r.Messages != nil):
		return nil, invalid("prompt", "or messages or a conversation must be given, and only one of them")
	case r.Messages != nil:
		tokens, _, err := r.render(m, reader.limit)
		return tokens, err
	case !isConversation(instance):
		in, err := reader.readRaw(input{text: r.Prompt}, "prompt", orTrue(r.AddSpecialTokens))
		return in.IDs, err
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

type detokenizeRequest struct {
	Model             string  `json:"model"`
	Tokens            []int64 `json:"tokens"`
	SkipSpecialTokens bool    `json:"skip_special_tokens"`
}

func (s *Server) detokenize(w http.ResponseWriter, r *http.Request) error {
	var request detokenizeRequest
	if err := readJSON(w, r, &request); err != nil {
		return err
	}
	m, err := s.accept(callFrom(r.Context()), request.Model)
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
	text := m.Engine.Tokenizer().Decode(tokens, tokenizer.DecodeOptions{SkipSpecial: request.SkipSpecialTokens})
	return writeJSON(w, http.StatusOK, map[string]string{"prompt": text})
}
