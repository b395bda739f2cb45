package tokenizer

import (
	"strings"
	"unicode/utf8"
)

type kind uint8

const (
	kindAbsent kind = iota // no token has this id
	kindText
	kindFallback // one byte, spelled like <0x0A>
	kindSpecial
)

// pieceTable holds the piece of every token, end to end. A piece is the bytes that the token decodes to.
type pieceTable struct {
	data    []byte
	starts  []int32 // by id, and one more for the end
	kinds   []kind
	longest int // an upper bound on the bytes of text that one token stands for

	lettersBeyond bool // an id past the table decodes to a letter; see [Bytes]
}

// newPieceTable decodes the vocabulary and the added tokens. It overwrites spellings with the latter.
func newPieceTable(spellings []string, added []addedToken, d decoder) pieceTable {
	special := map[int32]bool{}
	for _, token := range added {
		for len(spellings) <= int(token.id) {
			spellings = append(spellings, "")
		}
		spellings[token.id], special[token.id] = token.Content, token.Special
	}

	table := pieceTable{starts: make([]int32, 1, len(spellings)+1), kinds: make([]kind, 0, len(spellings))}
	var piece []byte
	for id, spelling := range spellings {
		if spelling == "" {
			table.add(nil, kindAbsent)
			continue
		}
		var k kind
		piece, k = d.appendPiece(piece[:0], spelling)
		if special[int32(id)] {
			k = kindSpecial
		}
		table.add(piece, k)
		if strings.Contains(spelling, metaspace) { // the input may hold ▁ itself, which is longer than a space
			table.longest = max(table.longest, len(spelling))
		}
	}
	return table
}

func (p *pieceTable) add(piece []byte, k kind) {
	p.data = append(p.data, piece...)
	p.starts = append(p.starts, int32(len(p.data)))
	p.kinds = append(p.kinds, k)
	p.longest = max(p.longest, len(piece))
}

func (p *pieceTable) get(id int32) ([]byte, kind) {
	if p.lettersBeyond && int(id) >= len(p.kinds) {
		id = 'a' + id%26
	}
	if id < 0 || int(id) >= len(p.kinds) || p.kinds[id] == kindAbsent {
		return nil, kindAbsent
	}
	start, end := p.starts[id], p.starts[id+1]
	return p.data[start:end:end], p.kinds[id]
}

// Piece returns the bytes that a token stands for in the middle of a text, which need not be whole characters. It
// returns a special token's spelling, and nil for an unknown id. The caller must not change the bytes.
func (t *Tokenizer) Piece(id int32) []byte {
	piece, _ := t.pieces.get(id)
	return piece
}

// DecodeOptions adjusts Decode.
type DecodeOptions struct {
	SkipSpecial bool // leave special tokens out
}

// Decode returns the text of ids as transformers does, skipping unknown ids. For generated tokens use a [Stream], which
// knows the prompt that they continue.
func (t *Tokenizer) Decode(ids []int32, o DecodeOptions) string {
	var text, fallback []byte
	first := true
	for _, id := range ids {
		piece, k := t.pieces.get(id)
		if k == kindAbsent || k == kindSpecial && o.SkipSpecial {
			continue
		}
		if first {
			piece, first = t.decoder.firstPiece(piece, k), false
		}
		if k == kindFallback {
			fallback = append(fallback, piece...)
			continue
		}
		text, fallback = appendFallbackRun(text, fallback), fallback[:0]
		text = append(text, piece...)
	}
	text = appendFallbackRun(text, fallback)
	if !utf8.Valid(text) {
		var characters utf8Decoder
		valid := characters.push(nil, text)
		text = characters.flush(valid)
	}
	return strings.TrimPrefix(string(text), t.decoder.strip)
}

// appendFallbackRun follows the ByteFallback decoder: if a run of bytes is invalid, every byte of it becomes U+FFFD.
func appendFallbackRun(text, run []byte) []byte {
	if utf8.Valid(run) {
		return append(text, run...)
	}
	return append(text, strings.Repeat(replacement, len(run))...)
}
