package terminal

import (
	"bytes"
	"context"
	"io"
	"regexp"
	"strings"
	"time"
	"unicode/utf8"
)

const (
	pasteStart, pasteEnd = "\x1b[200~", "\x1b[201~"
	ctrlC                = "\x03"
	clearLine            = "\x05\x15" // Ctrl-E, Ctrl-U

	// keyGap is shorter than any pause between typed keys. Not every terminal marks its pastes, so input that arrives
	// faster counts as one.
	keyGap = 15 * time.Millisecond
	// pasteGap is the longest wait for the rest of a marked paste, or of a character.
	pasteGap = 2 * time.Second
)

// keyboard gives x/term the keys in a form that it handles. Left alone it would drop typed text
// past 4096 characters, end a message at each line of a paste, and take Ctrl-C for the end of input.
type keyboard struct {
	ctx     context.Context
	keys    chan string
	pending strings.Reader
}

// newKeyboard reads at all times, which is how it tells a paste from lines that were typed ahead.
func newKeyboard(ctx context.Context, input io.Reader, onCtrlC func()) *keyboard {
	chunks, keys := make(chan []byte), make(chan string, 4096)
	go func() {
		defer close(chunks)
		for buffer := make([]byte, 4096); ; {
			n, err := input.Read(buffer)
			if err != nil {
				return
			}
			chunks <- bytes.Clone(buffer[:n])
		}
	}()
	go func() {
		defer close(keys)
		for first := range chunks {
			burst := gather(first, chunks)
			if strings.Contains(burst, ctrlC) {
				onCtrlC()
			}
			keys <- translate(burst)
		}
	}()
	return &keyboard{ctx: ctx, keys: keys}
}

func (k *keyboard) Read(p []byte) (int, error) {
	for k.pending.Len() == 0 {
		select {
		case <-k.ctx.Done():
			return 0, context.Cause(k.ctx)
		case keys, open := <-k.keys:
			if !open {
				return 0, io.EOF
			}
			k.pending.Reset(keys)
		}
	}
	return k.pending.Read(p)
}

// gather adds what follows without a pause.
func gather(burst []byte, chunks <-chan []byte) string {
	for {
		gap := keyGap
		last, size := utf8.DecodeLastRune(burst)
		if last == utf8.RuneError && size == 1 || bytes.LastIndex(burst, []byte(pasteStart)) > bytes.LastIndex(burst, []byte(pasteEnd)) {
			gap = pasteGap
		}
		select {
		case chunk, open := <-chunks:
			if !open {
				return string(burst)
			}
			burst = append(burst, chunk...)
		case <-time.After(gap):
			return string(burst)
		}
	}
}

var (
	// token is a marked paste, a key's escape sequence, or text with any line ends inside it.
	token = regexp.MustCompile(`(?s)\x1b\[200~.*?(\x1b\[201~|$)|\x1b(\[[0-?]*[ -/]*[@-~]|O?[!-~])?|[\t\P{Cc}]([\t\r\n\P{Cc}]*[\t\P{Cc}])?`)

	// The line shows pictures of the characters that x/term can't hold.
	toPictures   = strings.NewReplacer(pasteStart, "", pasteEnd, "", "\r\n", "␤", "\r", "␤", "\n", "␤", "\t", "␉", "\uFFFD", "␦")
	fromPictures = strings.NewReplacer("␤", "\n", "␉", "\t", "␦", "\uFFFD")

	// otherKeys are spelled as x/term knows them.
	otherKeys = strings.NewReplacer("\x1bO", "\x1b[", "[1~", "[H", "[4~", "[F", "[1;5", "[1;3", "\x1bb", "\x1b[1;3D", "\x1bf", "\x1b[1;3C")
)

func translate(burst string) string {
	return strings.ReplaceAll(token.ReplaceAllStringFunc(strings.ToValidUTF8(burst, "\uFFFD"), func(t string) string {
		if t[0] != '\x1b' || strings.HasPrefix(t, pasteStart) {
			return pasteStart + harmless(toPictures.Replace(t)) + pasteEnd // x/term sets no limit on a paste
		}
		if t = otherKeys.Replace(t); len(t) > 2 {
			return t
		}
		return "" // Esc would swallow the keys that follow it
	}), ctrlC, clearLine)
}
