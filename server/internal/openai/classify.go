package openai

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"time"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/model"
	"github.com/penstock-llm/penstock/internal/params"
	"github.com/penstock-llm/penstock/internal/text/formatter"
	"github.com/penstock-llm/penstock/server/internal/httpserve"
	"github.com/penstock-llm/penstock/server/internal/serving"
	"github.com/penstock-llm/penstock/server/internal/wire"
)

// classifyRequest is the body of vLLM's /classify. It has an input or messages.
type classifyRequest struct {
	chatRequest
	Input          *prompts     `json:"input"`
	TruncateTo     *int64       `json:"truncate_prompt_tokens"`
	TruncationSide serving.Side `json:"truncation_side"`
	// These are one setting, as vLLM's releases have named it.
	UseActivation *bool `json:"use_activation"`
	Activation    *bool `json:"activation"`
	Softmax       *bool `json:"softmax"`
}

func (d Dialect) classify(w *httpserve.Exchange, r *http.Request) error {
	var request classifyRequest
	if err := w.ReadJSON(r, &request); err != nil {
		return err
	}
	m, err := d.accept(r.Context(), request.route(), &request.openAIRequest)
	if err != nil {
		return err
	}
	if !m.Classifies() {
		return wire.Invalid("model", "generates text, and /classify needs a sequence classifier; serve one, or use /v1/completions")
	}
	if err := cmp.Or(request.readInputs(r.Context(), m), request.readTruncation(m.Info.Context)); err != nil {
		return err
	}
	request.NameIgnored(w)
	s := &classSink{labels: m.Info.Labels, activates: params.Or(cmp.Or(request.UseActivation, request.Activation, request.Softmax), true)}
	if len(request.Inputs) > 0 {
		if err := m.Run(r.Context(), &request.Request, s); err != nil {
			return err
		}
	}
	w.Call.Reply.ID = "classify-" + w.Call.Reply.ID
	return w.WriteReply(append(wire.Object[any]{
		{"id", w.Call.Reply.ID}, {"object", "list"}, {"created", time.Now().Unix()}, {"model", cmp.Or(request.Model, d.models.Names()[0])},
		{"data", s.data}, {"labels", m.Info.Labels.Names},
		{"usage", wire.Object[any]{{"prompt_tokens", s.tokens}, {"total_tokens", s.tokens}, {"completion_tokens", 0}, {"prompt_tokens_details", nil}}},
	}, versionMembers(m)...))
}

// readInputs has the chat template write messages, if that is how the model reads a conversation.
func (r *classifyRequest) readInputs(ctx context.Context, m *serving.Model) error {
	switch {
	case (r.Input == nil) == (r.Messages == nil):
		return wire.Invalid("input", "or messages must be given, and only one of them")
	case r.Input != nil:
		r.SetInputs("input", *r.Input)
		return nil
	}
	r.AddGenerationPrompt = cmp.Or(r.AddGenerationPrompt, new(false))
	if err := r.readMessages(ctx, m); err != nil {
		return err
	}
	if whole := cmp.Or(m.Format.Reading, formatter.ReadConversation) == formatter.ReadConversation; !whole || m.Format.Custom || m.Info.Encoder || m.Encoder.Template == nil {
		r.Inputs[0] = serving.Input{Field: "messages", Conversation: formatter.ChatSource(r.Inputs[0].Chat.Messages).Conversation}
	}
	return nil
}

// readTruncation follows vLLM, where -1 is the context, and a tokenizer cuts on the right unless it is told otherwise.
func (r *classifyRequest) readTruncation(context int) error {
	side := cmp.Or(r.TruncationSide, serving.Right)
	switch tokens := params.Or(r.TruncateTo, 0); {
	case side != serving.Left && side != serving.Right:
		return wire.Invalid("truncation_side", "must be left or right, not %.40q", side)
	case r.TruncateTo == nil:
	case r.MaxInputTokens != nil:
		return wire.Invalid("truncate_prompt_tokens", "can't be given with max_input_tokens; send only one")
	case tokens == -1:
		r.MaxInputTokens, r.Truncation = new(int64(context)), side
	case tokens < 1 || tokens > int64(context):
		return wire.Invalid("truncate_prompt_tokens", "must be from 1 to the model's context of %d, or -1 for all of it, not %d", context, tokens)
	default:
		r.MaxInputTokens, r.Truncation = &tokens, side
	}
	return nil
}

// classSink is the [serving.Sink] of /classify.
type classSink struct {
	labels    model.Labels
	activates bool // or else it gives logits
	data      []class
	tokens    int
}

type class struct {
	Index   int       `json:"index"`
	Label   string    `json:"label"`
	Probs   []float64 `json:"probs"`
	Classes int       `json:"num_classes"`
}

func (s *classSink) Begin(prompts []serving.Prompt) {
	s.data = make([]class, len(prompts))
	for _, p := range prompts {
		s.tokens += len(p.IDs)
	}
}

func (s *classSink) Deliver(index int, events []engine.Event) error {
	logits := events[0].Logits[0]
	probs := s.labels.Activated(logits)
	for i := 0; i < len(probs) && !s.activates; i++ {
		probs[i] = float64(logits[i])
	}
	s.data[index] = class{index, s.labels.Names[slices.Index(logits, slices.Max(logits))], probs, len(probs)}
	return nil
}
