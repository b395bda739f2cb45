package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/penstock-llm/penstock/internal/cli/terminal"
	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/frontend"
	"github.com/penstock-llm/penstock/internal/params"
	"github.com/penstock-llm/penstock/internal/text/formatter"
	"github.com/penstock-llm/penstock/internal/text/prompt"
	"github.com/penstock-llm/penstock/internal/text/tokenizer"
)

// conversation is a [speaker] that calls the engine, through the model's chat template unless it is raw.
type conversation struct {
	engine   *engine.Engine
	encoder  frontend.Encoder
	blend    *frontend.Blend // nil without a reward model
	settings params.Generation
	raw      bool // each message is continued alone, without a template
	system   []prompt.Message
	history  []prompt.Message // pairs of a message and its reply
}

func (c *conversation) answer(ctx context.Context, message string) error {
	asked := prompt.Message{Role: "user", Content: message}
	tokens, dropped, err := c.fit(ctx, asked)
	if err != nil {
		return err
	}
	request := engine.Request{Prompt: tokens, Generation: c.settings, Stream: true}
	var source *formatter.Source
	if !c.raw {
		request.Chat, request.TurnStarts = true, c.encoder.Template.TurnStarts()
		source = formatter.ChatSource(slices.Concat(c.system, c.history, []prompt.Message{asked}))
	}
	c.blend.ForCall(frontend.View{}).Attach(&request, source, "")
	replies, err := c.engine.Submit(ctx, request)
	if err != nil {
		return frontend.Explain(err, "prompt")
	}
	if dropped > 0 {
		fmt.Fprintf(os.Stderr, "(the context is full, so the %d oldest messages are forgotten)\n", dropped)
	}
	var text strings.Builder
	err = cmp.Or(stream(replies[0], &text), show("\n"))
	if !c.raw {
		c.history = append(c.history[dropped:], asked, prompt.Message{Role: "assistant", Content: text.String()})
	}
	return err
}

// fit builds the prompt, dropping the oldest messages until the context has space for a reply.
func (c *conversation) fit(ctx context.Context, asked prompt.Message) (tokens []int32, dropped int, err error) {
	if c.raw {
		tokens, err = c.encoder.Tokenizer.Encode(ctx, asked.Content, tokenizer.EncodeOptions{AddSpecial: true})
		return tokens, 0, err
	}
	budget := promptBudget(c.engine, c.settings.MaxOutputTokens)
	for ; ; dropped += 2 {
		messages := slices.Concat(c.system, c.history[dropped:], []prompt.Message{asked})
		tokens, err = c.encoder.Chat(ctx, messages, prompt.RenderOptions{AddGenerationPrompt: true})
		if err != nil || int64(len(tokens)) <= budget || dropped == len(c.history) {
			return tokens, dropped, err
		}
	}
}

// promptBudget is the context minus the tokens kept for a reply.
func promptBudget(e *engine.Engine, maxTokens *int64) int64 {
	limit := int64(e.Info().Context)
	return limit - *cmp.Or(maxTokens, new(min(limit/4, 512)))
}

// stream prints the answer and collects it in text. Reasoning goes to standard error, dimmed if that is a terminal.
func stream(reply *engine.Reply, text *strings.Builder) error {
	style, midThought := "%s", false
	if terminal.Is(os.Stderr) && os.Getenv("NO_COLOR") == "" {
		style = "\x1b[2m%s\x1b[0m"
	}
	for {
		for _, event := range reply.Next() {
			if event.Summary != nil {
				noteScoring(event.Summary)
				return frontend.Explain(event.Summary.Err, "prompt")
			}
			if event.Delta.Rejected {
				continue
			}
			if event.Delta.Reasoning != "" {
				fmt.Fprintf(os.Stderr, style, terminal.Safe(os.Stderr, event.Delta.Reasoning))
				midThought = true
			}
			if midThought && (event.Delta.Text != "" || event.Delta.Finish != "") {
				fmt.Fprint(os.Stderr, "\n\n")
				midThought = false
			}
			text.WriteString(event.Delta.Text)
			if err := show(event.Delta.Text); err != nil {
				return err
			}
		}
	}
}

// noteScoring says why a reply may not be the one that was expected.
func noteScoring(s *engine.Summary) {
	if s.Err != nil {
		return
	}
	if err := s.ScorerErr(); err != nil {
		noteScorerError(err)
	}
	if s.Candidates.Fallbacks > 0 {
		fmt.Fprint(os.Stderr, "\n"+vetoedNote)
	}
}

// noteScorerError starts a line, since it may follow a reply's text.
func noteScorerError(err error) {
	fmt.Fprintf(os.Stderr, "\n(%s)\n", terminal.Safe(os.Stderr, err.Error()))
}

const vetoedNote = "(every candidate was vetoed, so the reply is the fallback_reply)"
