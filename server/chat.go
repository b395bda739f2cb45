package server

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"net/http"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/formatter"
	"github.com/penstock-llm/penstock/internal/prompt"
	"github.com/penstock-llm/penstock/internal/tokenizer"
)

type chatRequest struct {
	openAIRequest
	chatInput
	Logprobs    bool  `json:"logprobs"`
	TopLogprobs int64 `json:"top_logprobs"`
}

func (s *Server) chat(w http.ResponseWriter, r *http.Request) error {
	var request chatRequest
	if err := readJSON(w, r, &request); err != nil {
		return err
	}
	m, err := s.accept(callFrom(r.Context()), request.Model)
	if err != nil {
		return err
	}
	one, err := request.engineRequest(m)
	if err != nil {
		return err
	}
	if request.TopLogprobs != 0 && !request.Logprobs {
		return invalid("top_logprobs", "needs logprobs to be true, and is at most %d", engine.MaxTopLogprobs)
	}
	tokens, turns, err := request.render(m, m.Engine.ReadLimit())
	if err != nil {
		return err
	}
	one.Prompt, one.Source, one.TopLogprobs = engine.IDs(tokens), formatter.ChatSource(turns), request.TopLogprobs
	format := &chatFormat{request: &request, tokenizer: m.Engine.Tokenizer()}
	return s.answerOpenAI(w, r, m, &request.openAIRequest, []engine.Request{one}, format)
}

// chatInput is what a chat template is applied to.
type chatInput struct {
	Messages            messages       `json:"messages"`
	AddGenerationPrompt *bool          `json:"add_generation_prompt"`
	Variables           map[string]any `json:"chat_template_kwargs"`
}

func (in *chatInput) render(m *servedModel, limit int) ([]int32, []prompt.Message, error) {
	if len(in.Messages) == 0 {
		return nil, nil, invalid("messages", "must list at least one message")
	}
	turns := make([]prompt.Message, len(in.Messages))
	for i, message := range in.Messages {
		if message.Role == "" {
			return nil, nil, invalid(fmt.Sprintf("messages[%d].role", i), "is required")
		}
		if len(message.Others) > 0 {
			if err := message.Others.refuseUnsupported(fmt.Sprintf("messages[%d].", i)); err != nil {
				return nil, nil, err
			}
		}
		turns[i] = prompt.Message{Role: message.Role, Content: string(message.Content), Name: message.Name}
	}
	for name, value := range in.Variables {
		if !isSetting(value) {
			return nil, nil, invalid(fmt.Sprintf("chat_template_kwargs.%.100s", name),
				"must be true, false or a string of at most %d bytes", maxSettingBytes)
		}
	}
	options := prompt.RenderOptions{AddGenerationPrompt: orTrue(in.AddGenerationPrompt), Variables: in.Variables}
	tokens, err := m.Engine.ChatPromptWithin(turns, options, limit)
	return tokens, turns, err
}

const maxSettingBytes = 256

// isSetting keeps a template's variables small, since it may loop over one or repeat it for
// every message.
func isSetting(value any) bool {
	switch value := value.(type) {
	case nil, bool:
		return true
	case string:
		return len(value) <= maxSettingBytes
	}
	return false
}

type messages []message

type message struct {
	Role    string      `json:"role"`
	Content content     `json:"content"`
	Name    string      `json:"name"`
	Others  otherFields `json:",embed"`
}

func (m *messages) UnmarshalJSONFrom(dec *jsontext.Decoder) error {
	return decodeList(dec, maxMessages, func() error {
		*m = append(*m, message{})
		return json.UnmarshalDecode(dec, &(*m)[len(*m)-1])
	})
}

// content is a string, null, or a list of text parts.
type content string

func (c *content) UnmarshalJSONFrom(dec *jsontext.Decoder) error {
	if kind := dec.PeekKind(); kind == jsontext.KindString || kind == jsontext.KindNull {
		return json.UnmarshalDecode(dec, (*string)(c))
	} else if kind != jsontext.KindBeginArray {
		return refuseValue(dec, "must be a string or a list of text parts")
	}
	var texts []string
	err := decodeList(dec, maxMessages, func() error {
		var part struct {
			Type string  `json:"type"`
			Text *string `json:"text"`
		}
		if err := json.UnmarshalDecode(dec, &part); err != nil {
			return err
		}
		if part.Type != "text" {
			why := fmt.Sprintf(`has the type %.40q; only {"type": "text", "text": ...} parts are supported`, part.Type)
			return &json.SemanticError{JSONPointer: dec.StackPointer(), Err: complaint(why)}
		}
		if part.Text == nil {
			return &json.SemanticError{JSONPointer: dec.StackPointer().AppendToken("text"), Err: complaint("is required")}
		}
		texts = append(texts, *part.Text)
		return nil
	})
	*c = content(prompt.JoinParts(texts))
	return err
}

// chatFormat is the [choiceFormat] of the chat route.
type chatFormat struct {
	request   *chatRequest
	tokenizer *tokenizer.Tokenizer
}

func (f *chatFormat) names() (idPrefix, whole, chunk string) {
	return "chatcmpl-", "chat.completion", "chat.completion.chunk"
}

func (f *chatFormat) spell(field engine.Field, _ int) string {
	if field == engine.FieldPrompt {
		return "messages"
	}
	return f.request.spell(field)
}

func (f *chatFormat) hasLogprobs() bool { return f.request.Logprobs }

// opensEmpty is for OpenAI's Python client, which counts the logprobs of a choice's first chunk twice.
func (f *chatFormat) opensEmpty() bool { return f.hasLogprobs() }

func (f *chatFormat) appendContent(dst []byte, choice *choice, d *engine.Delta) ([]byte, error) {
	switch {
	case !f.request.Stream:
		dst = append(dst, `"message":{"role":"assistant","content":`...)
	case !choice.started:
		dst = append(dst, `"delta":{"role":"assistant","content":`...)
	default:
		dst = append(dst, `"delta":{"content":`...)
	}
	dst = append(appendString(dst, d.Text), `},"logprobs":`...)
	if !f.hasLogprobs() {
		return append(dst, "null"...), nil
	}
	return appendJSON(dst, newChatLogprobs(f.tokenizer, d.Tokens))
}
