package terminal

import (
	"os"
	"strings"
	"unicode"

	"golang.org/x/term"
)

// Is reports whether the file is a terminal.
func Is(file *os.File) bool { return term.IsTerminal(int(file.Fd())) }

// Safe is text as it may be written to the file. A terminal would obey its control codes, which can
// rewrite the screen or fill the clipboard, so there they are shown. Any other file gets them as they are.
func Safe(file *os.File, text string) string {
	if !Is(file) {
		return text
	}
	return harmless(text)
}

func harmless(text string) string {
	return strings.Map(func(r rune) rune {
		switch {
		case r == '\n' || r == '\t' || !unicode.IsControl(r):
			return r
		case r == '\r':
			return -1
		case r < ' ':
			return '␀' + r
		}
		return '␦'
	}, text)
}
