package terminal

import (
	"errors"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"
)

// openPTY gives the end that a person types into, and the program's.
func openPTY(t *testing.T) (keys, tty *os.File) {
	t.Helper()
	keys, tty, err := pty.Open()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = keys.Close(), tty.Close() })
	go func() { _, _ = io.Copy(io.Discard, keys) }()
	return keys, tty
}

func TestEditor(t *testing.T) {
	keys, tty := openPTY(t)
	before, _ := unix.IoctlGetTermios(int(tty.Fd()), getMode)
	e, err := Open(t.Context(), tty)
	if err != nil {
		t.Fatal(err)
	}
	long := strings.Repeat("né ", 5000)
	for _, c := range []struct{ name, typed, want string }{
		{"left", "ac\x1b[Db\r", "abc"},
		{"up", "\x1b[A!\r", "abc!"},
		{"up twice, in application mode", "\x1bOA\x1bOA\r", "abc"},
		{"home, end and backspace", "bx\x7f\x1b[1~a\x1b[4~c\r", "abc"},
		{"Ctrl-C in the middle of a line", "half typed\x1b[D\x03whole\r", "whole"},
		{"Esc", "a\x1b\x1b[Db\r", "ba"},
		{"a long unmarked paste", long + "\n", long},
		{"an unmarked paste of lines", "one\r\n\r\n\ttwo\r", "one\n\n\ttwo"},
		{"a marked paste in a line", "say " + pasteStart + long + "\r\uFFFD\r" + pasteEnd + "twice\r", "say " + long + "\n\uFFFD\ntwice"},
		{"a paste from history", "\x1b[A\r", "say " + long + "\n\uFFFD\ntwice"},
		{"keys inside a paste", pasteStart + "a\x1b[2J\x04" + pasteEnd + "\r", "a␛[2J␄"},
	} {
		go func() { _, _ = keys.WriteString(c.typed) }()
		if got, err := e.ReadMessage(); got != c.want || err != nil {
			t.Fatalf("%s: got %.80q of %d bytes, %v; want %.80q of %d", c.name, got, len(got), err, c.want, len(c.want))
		}
	}

	reply, stop := e.UntilCtrlC(t.Context())
	defer stop()
	_, _ = keys.WriteString("\x03\x04")
	<-reply.Done()
	if _, err := e.ReadMessage(); !errors.Is(err, io.EOF) {
		t.Errorf("Ctrl-D gave %v", err)
	}
	err = e.Close()
	if after, _ := unix.IoctlGetTermios(int(tty.Fd()), getMode); err != nil || *after != *before {
		t.Errorf("the mode was %+v, and is %+v: %v", before, after, err)
	}
}

func TestSafe(t *testing.T) {
	_, tty := openPTY(t)
	const text = "a\x1b]52;c;eA==\a\u009b2J\b\r\n\té"
	if got := Safe(tty, text); got != "a␛]52;c;eA==␇␦2J␈\n\té" {
		t.Errorf("a terminal gets %q", got)
	}
	file, err := os.Create(t.TempDir() + "/reply")
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	if got := Safe(file, text); got != text {
		t.Errorf("a file gets %q", got)
	}
}
