package main

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/prompt"
)

type generateCommand struct {
	Model  string  `arg:"" help:"${model}"`
	Prompt *string `arg:"" optional:"" help:"What to answer or continue. Without it, each line of input is a turn of a chat."`

	Raw    bool   `xor:"template" help:"Continue the prompt as it is, without the model's chat template."`
	System string `xor:"template" placeholder:"TEXT" help:"A system message."`

	deviceFlags
	MaxContext count `placeholder:"N" help:"Most tokens of prompt plus output (default: the model's)."`

	MaxTokens         *int64   `placeholder:"N" help:"Most tokens in a reply (default: what the context allows)."`
	Stop              []string `sep:"none" placeholder:"TEXT" help:"End a reply before this text; repeatable."`
	Seed              *int64   `placeholder:"N" help:"Makes a reply repeatable (default: random)."`
	Temperature       float64  `default:"1" help:"0 picks the likeliest token."`
	TopK              int64    `placeholder:"K" help:"Keep the K likeliest tokens."`
	TopP              float64  `default:"1" help:"Keep the likeliest tokens that add up to this probability."`
	MinP              float64  `placeholder:"P" help:"Drop tokens less than P times as likely as the best."`
	RepetitionPenalty float64  `default:"1" help:"Above 1, discourages the prompt's and the reply's tokens."`
	FrequencyPenalty  float64  `placeholder:"X" help:"Taken from a token's logit for each time it was generated."`
	PresencePenalty   float64  `placeholder:"X" help:"Taken from a token's logit once it has been generated."`
}

func (c *generateCommand) Run() (err error) {
	model, err := c.load(context.Background(), c.Model, engine.Options{MaxContext: int(c.MaxContext)}, os.Stderr)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, model.close()) }()

	templateErr := model.engine.TemplateErr()
	talk := &conversation{engine: model.engine, settings: c.request(), raw: c.Raw || errors.Is(templateErr, prompt.ErrNoTemplate)}
	if templateErr != nil && !talk.raw {
		return fmt.Errorf("%w, or add --raw to do without it", templateErr)
	}
	if c.System != "" {
		if talk.raw {
			return errors.New("--system needs a chat template, and the model has none; leave it out")
		}
		talk.system = []prompt.Message{{Role: "system", Content: c.System}}
	}
	if c.Prompt == nil {
		return talk.chat(os.Stdin)
	}
	return talk.answer(context.Background(), *c.Prompt)
}

func (c *generateCommand) request() engine.Request {
	return engine.Request{
		MaxTokens:         c.MaxTokens,
		Stop:              c.Stop,
		Seed:              c.Seed,
		Temperature:       &c.Temperature,
		TopK:              c.TopK,
		TopP:              &c.TopP,
		MinP:              c.MinP,
		RepetitionPenalty: &c.RepetitionPenalty,
		FrequencyPenalty:  c.FrequencyPenalty,
		PresencePenalty:   c.PresencePenalty,
		Stream:            true,
	}
}
