package tokenizer

import "unicode/utf8"

// assembler turns bytes into valid UTF-8, with the same result however they are divided. Like
// Python and Rust, it writes one U+FFFD for each stray byte and each character cut short.
type assembler struct {
	pending   [utf8.UTFMax]byte // the start of a character
	n         int
	inherited bool // all of pending came from the prompt, so its loss is not the reply's to report
}

func (a *assembler) push(dst, data []byte) []byte {
	if a.n == 0 && utf8.Valid(data) {
		return append(dst, data...)
	}
	for _, b := range data {
		a.pending[a.n] = b
		if a.n > 0 && isBroken(a.pending[:a.n+1]) {
			dst = a.flush(dst)
			a.pending[0] = b
		}
		a.n++
		a.inherited = false
		switch character := a.pending[:a.n]; {
		case isBroken(character):
			dst = a.flush(dst)
		case utf8.FullRune(character):
			dst, a.n = append(dst, character...), 0
		}
	}
	return dst
}

// flush gives up on the pending character, if there is one.
func (a *assembler) flush(dst []byte) []byte {
	if a.n > 0 && !a.inherited {
		dst = append(dst, replacement...)
	}
	a.n = 0
	return dst
}

// isBroken tells whether no further byte could make start a character.
func isBroken(start []byte) bool { return utf8.FullRune(start) && !utf8.Valid(start) }
