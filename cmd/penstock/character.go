package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/text/formatter"
	penstockv1 "github.com/penstock-llm/penstock/proto/penstock/v1"
	"github.com/penstock-llm/penstock/server"
)

// characterFlags are a conversation's fields on the predict route.
type characterFlags struct {
	BotName  string `xor:"input" placeholder:"NAME" help:"Chat with this character, through the formatter, as a conversation on the predict route."`
	UserName string `placeholder:"NAME" help:"With --bot-name: your name (default: You)."`
	Persona  string `placeholder:"TEXT" help:"With --bot-name: who the character is; a conversation's memory."`
	Scenario string `placeholder:"TEXT" help:"With --bot-name: the scene, or example dialogue; a conversation's prompt."`
}

func (f characterFlags) checkNames() error {
	switch {
	case f.BotName == "" && f != characterFlags{}:
		return errors.New("--user-name, --persona and --scenario need --bot-name, to say who replies")
	case f.BotName != "" && strings.EqualFold(f.BotName, f.user()):
		return errors.New("--bot-name and --user-name must differ")
	}
	return nil
}

func (f characterFlags) user() string { return cmp.Or(f.UserName, formatter.DefaultUserName) }

// character is a [speaker] that calls the predict route in process, so that it replies as the server would.
type character struct {
	characterFlags
	server  *server.Server
	budget  *int64 // max_input_tokens
	history []*penstockv1.Turn
	cut     bool // the conversation has been truncated, which is reported once
}

func (c *character) answer(ctx context.Context, message string) error {
	history := append(c.history, &penstockv1.Turn{Sender: c.user(), Message: message})
	request := &penstockv1.PredictRequest{
		Instances:  []*penstockv1.Instance{{BotName: &c.BotName, UserName: new(c.user()), Memory: &c.Persona, Prompt: &c.Scenario, ChatHistory: history}},
		Parameters: &penstockv1.Parameters{MaxInputTokens: c.budget},
	}
	var text strings.Builder
	var last *penstockv1.Prediction
	wasCut := c.cut
	err := c.server.Stream(ctx, request, func(piece *penstockv1.GenerateResponse) error {
		last = piece.GetPrediction()
		c.cut = c.cut || last.GetTruncatedTokens() > 0
		text.WriteString(piece.GetText())
		return show(piece.GetText())
	})
	if err != nil && text.Len() == 0 {
		return err
	}
	c.history = append(history, &penstockv1.Turn{Sender: c.BotName, Message: text.String()})
	err = cmp.Or(show("\n"), err)
	if last.GetFinishReason() == string(engine.FinishFiltered) {
		fmt.Fprintln(os.Stderr, vetoedNote)
	}
	if c.cut && !wasCut {
		fmt.Fprintf(os.Stderr, "(the input is now cut to %d tokens, from its oldest text)\n", *c.budget)
	}
	return err
}
