// Package processor loads what a model's folder says about text: its tokenizer, its chat template and
// its reasoning markers. They load together because the template adds control tokens to the tokenizer.
package processor

import (
	"slices"

	"github.com/penstock-llm/penstock/internal/text/prompt"
	"github.com/penstock-llm/penstock/internal/text/reasoning"
	"github.com/penstock-llm/penstock/internal/text/tokenizer"
)

// Processor is one model's. It is safe for concurrent use.
type Processor struct {
	Tokenizer *tokenizer.Tokenizer
	Markers   *reasoning.Markers
	Template  *prompt.Template
	// TemplateErr says why Template is nil: [prompt.ErrNoTemplate] if the model has none. It fails only
	// chat requests, since the model can serve the others.
	TemplateErr error
}

// Load reads a Hugging Face folder.
func Load(dir string) (*Processor, error) {
	t, err := tokenizer.Load(dir)
	if err != nil {
		return nil, err
	}
	template, err := prompt.LoadTemplate(dir, t)
	return &Processor{Tokenizer: t, Markers: reasoning.Find(t), Template: template, TemplateErr: err}, nil
}

// Bytes stands in for a model that has no such files. Each byte is a token.
func Bytes() *Processor {
	t := tokenizer.Bytes()
	return &Processor{Tokenizer: t, Markers: reasoning.Find(t), Template: prompt.Plain()}
}

// EndTokens are those that end a reply: the ones that the model declares, the tokenizer's EOS and
// harmony's. A chat's reply also ends where the template would end the turn.
func (p *Processor) EndTokens(declared []int32, vocabulary int, chat bool) []int32 {
	tokens := slices.Clone(declared)
	if eos, ok := p.Tokenizer.EOS(); ok {
		tokens = append(tokens, eos)
	}
	if chat && p.Template != nil {
		tokens = append(tokens, p.Template.EndTokens()...)
	}
	tokens = p.Markers.EndTokens(tokens)
	slices.Sort(tokens)
	return slices.DeleteFunc(slices.Compact(tokens), func(id int32) bool { return id < 0 || int(id) >= vocabulary })
}
