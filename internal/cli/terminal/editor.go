// Package terminal reads messages from a terminal, and makes control codes in a model's text harmless.
package terminal

import (
	"context"
	"errors"
	"io"
	"os"
	"os/signal"
	"sync/atomic"

	"golang.org/x/sys/unix"
	"golang.org/x/term"
)

// Editor reads messages with line editing and history. A paste is part of one message, whatever
// its length and its lines.
type Editor struct {
	input     *os.File
	line      *term.Terminal
	saved     unix.Termios
	resumed   chan os.Signal
	interrupt atomic.Pointer[context.CancelFunc]
}

// Open takes over the terminal until [Editor.Close], so that what is typed during a reply is
// neither echoed nor cut. The input ends with ctx.
func Open(ctx context.Context, input *os.File) (*Editor, error) {
	saved, err := unix.IoctlGetTermios(int(input.Fd()), getMode)
	if err != nil {
		return nil, err
	}
	screen := os.Stderr
	if !Is(screen) {
		screen = input
	}
	e := &Editor{input: input, saved: *saved, resumed: make(chan os.Signal, 1)}
	e.line = term.NewTerminal(struct {
		io.Reader
		io.Writer
	}{newKeyboard(ctx, input, e.onCtrlC), screen}, "> ")
	signal.Notify(e.resumed, unix.SIGCONT) // after Ctrl-Z, the shell leaves its own mode
	go func() {
		for range e.resumed {
			_ = e.takeOver()
		}
	}()
	return e, e.takeOver()
}

// takeOver differs from raw mode: newlines are written as usual, and Ctrl-Z works.
func (e *Editor) takeOver() error {
	mode := e.saved
	mode.Lflag &^= unix.ICANON | unix.ECHO | unix.IEXTEN
	mode.Iflag &^= unix.ICRNL
	mode.Cc[unix.VINTR], mode.Cc[unix.VMIN], mode.Cc[unix.VTIME] = noKey, 1, 0
	err := unix.IoctlSetTermios(int(e.input.Fd()), setMode, &mode)
	e.line.SetBracketedPasteMode(true)
	return err
}

// Close gives the terminal back as it was.
func (e *Editor) Close() error {
	signal.Stop(e.resumed)
	close(e.resumed)
	e.line.SetBracketedPasteMode(false)
	return unix.IoctlSetTermios(int(e.input.Fd()), setMode, &e.saved)
}

// ReadMessage returns [io.EOF] at Ctrl-D. Ctrl-C clears what has been typed.
func (e *Editor) ReadMessage() (string, error) {
	if width, height, err := term.GetSize(int(e.input.Fd())); err == nil && width > 0 {
		_ = e.line.SetSize(width, height) // it writes nothing between messages
	}
	line, err := e.line.ReadLine()
	if errors.Is(err, term.ErrPasteIndicator) {
		err = nil
	}
	return fromPictures.Replace(line), err
}

// UntilCtrlC gives a context that the next Ctrl-C ends.
func (e *Editor) UntilCtrlC(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	e.interrupt.Store(&cancel)
	return ctx, cancel
}

func (e *Editor) onCtrlC() {
	if cancel := e.interrupt.Load(); cancel != nil {
		(*cancel)()
	}
}
