package server

import (
	"net/http"

	"github.com/penstock-llm/penstock/internal/tokenizer"
)

type tokenizeRequest struct {
	Model string `json:"model"`
	// Prompt is tokenized as on the other routes, unless AddSpecialTokens is false.
	Prompt           *string `json:"prompt"`
	AddSpecialTokens *bool   `json:"add_special_tokens"`
	chatInput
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
	var in input
	switch {
	case (request.Prompt == nil) == (request.Messages == nil):
		return invalid("prompt", "or messages must be given, and not both")
	case request.Prompt != nil:
		in, err = m.read(textOrIDs{text: request.Prompt}, "prompt", orTrue(request.AddSpecialTokens))
	default:
		in.tokens, err = request.tokens(m)
	}
	if err != nil {
		return err
	}
	return writeJSON(w, http.StatusOK, object[any]{{"tokens", in.tokens}, {"count", len(in.tokens)}})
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
