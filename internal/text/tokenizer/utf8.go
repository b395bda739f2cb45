package tokenizer

import "unicode/utf8"

// utf8Decoder turns a stream of bytes into valid UTF-8, with the same result however the stream is divided. Like Python
// and Rust, it writes one U+FFFD for each stray byte and for each incomplete character.
type utf8Decoder struct {
	pending    [utf8.UTFMax]byte // the start of a character
	n          int
	fromPrompt bool // all of pending came from the prompt, so the reply shows no U+FFFD if it stays incomplete
}

func (d *utf8Decoder) push(dst, data []byte) []byte {
	if d.n == 0 && utf8.Valid(data) {
		return append(dst, data...)
	}
	for _, b := range data {
		d.pending[d.n] = b
		if d.n > 0 && isBroken(d.pending[:d.n+1]) {
			dst = d.flush(dst)
			d.pending[0] = b
		}
		d.n++
		d.fromPrompt = false
		switch character := d.pending[:d.n]; {
		case isBroken(character):
			dst = d.flush(dst)
		case utf8.FullRune(character):
			dst, d.n = append(dst, character...), 0
		}
	}
	return dst
}

// flush gives up on the pending character, if there is one.
func (d *utf8Decoder) flush(dst []byte) []byte {
	if d.n > 0 && !d.fromPrompt {
		dst = append(dst, replacement...)
	}
	d.n = 0
	return dst
}

// isBroken reports whether start is invalid UTF-8, whatever bytes follow it.
func isBroken(start []byte) bool { return utf8.FullRune(start) && !utf8.Valid(start) }
