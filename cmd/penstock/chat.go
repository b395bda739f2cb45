package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/penstock-llm/penstock/internal/base/textfile"
	"github.com/penstock-llm/penstock/internal/cli"
	"github.com/penstock-llm/penstock/internal/cli/terminal"
	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/frontend"
)

// speaker streams its answer to a message, and remembers both. One that is interrupted stays in
// the history as far as it got.
type speaker interface {
	answer(ctx context.Context, message string) error
}

// chat answers messages until the input ends. One that fails is reported, and the chat goes on.
type chat struct {
	speaker
	engine *engine.Engine
	failed int
}

func (c *chat) overLines(input io.Reader) error {
	for line, err := range textfile.Lines(input) {
		if err != nil {
			return textfile.InFile(standardInput, err)
		}
		for message := range strings.SplitSeq(line, "\r") { // which alone ends a line on old Macs
			if err := c.turn(context.Background(), message); err != nil {
				return err
			}
		}
	}
	if c.failed > 0 {
		return fmt.Errorf("%d of the messages got no reply", c.failed)
	}
	return nil
}

func (c *chat) onTerminal(input *os.File) (err error) {
	ctx := cli.UntilSignal()
	editor, err := terminal.Open(ctx, input)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, editor.Close()) }()
	fmt.Fprintln(os.Stderr, "Type a message. Ctrl-C stops a reply or clears the line, and Ctrl-D ends the chat.")
	for {
		message, err := editor.ReadMessage()
		if err != nil {
			fmt.Fprintln(os.Stderr)
			return context.Cause(ctx) // nil at the end of the input
		}
		reply, stop := editor.UntilCtrlC(ctx)
		err = c.turn(reply, strings.TrimRight(message, "\n"))
		if stop(); err != nil {
			return err
		}
	}
}

// turn fails only if no later message could be answered either.
func (c *chat) turn(ctx context.Context, message string) error {
	if strings.TrimSpace(message) == "" {
		return nil
	}
	if err := c.answer(ctx, message); err != nil && ctx.Err() == nil && cli.Stdout.Err() == nil {
		fmt.Fprintln(os.Stderr, "penstock:", terminal.Safe(os.Stderr, err.Error()))
		c.failed++
	}
	return errors.Join(frontend.Explain(c.engine.Err(), ""), cli.Stdout.Err())
}

// show writes a model's text to standard output.
func show(text string) error {
	_, err := io.WriteString(cli.Stdout, terminal.Safe(os.Stdout, text))
	return err
}
