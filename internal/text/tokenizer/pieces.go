package tokenizer

import (
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/penstock-llm/penstock/internal/text/meter"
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
func newPieceTable(spellings []string, added []addedToken, d decoder) (pieceTable, error) {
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
		replaced, err := d.replace(spelling)
		if err != nil {
			return table, err
		}
		var k kind
		if piece, k = d.appendPiece(piece[:0], replaced); len(piece) > maxTokenBytes {
			return table, tooLarge(fmt.Sprintf("token %d", id), maxTokenBytes, "bytes")
		}
		if special[int32(id)] {
			k = kindSpecial
		}
		table.add(piece, k)
		if strings.Contains(spelling, metaspace) { // the input may hold ▁ itself, which is longer than a space
			table.longest = max(table.longest, len(spelling))
		}
	}
	return table, nil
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

// maxDecodedText is as much as a request can hold. A list of ids can stand for a hundred times its own size.
const maxDecodedText = 16 << 20

// DecodedBytes is the length of the ids' pieces together.
func (t *Tokenizer) DecodedBytes(ids []int32) (bytes int) {
	for _, id := range ids {
		bytes += len(t.Piece(id))
	}
	return bytes
}

// CheckDecodable returns a [meter.LimitError] for ids whose text is too long to be worth decoding.
func (t *Tokenizer) CheckDecodable(ids []int32) error {
	if t.DecodedBytes(ids) > maxDecodedText {
		return meter.LimitError(fmt.Sprintf("the tokens spell more than the limit of %d MiB of text", maxDecodedText>>20))
	}
	return nil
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
	whole := strings.TrimPrefix(string(text), t.decoder.strip)
	if t.decoder.tidyText {
		return tidy(whole)
	}
	return whole
}

// appendFallbackRun follows the ByteFallback decoder: if a run of bytes is invalid, every byte of it becomes U+FFFD.
func appendFallbackRun(text, run []byte) []byte {
	if utf8.Valid(run) {
		return append(text, run...)
	}
	return append(text, strings.Repeat(replacement, len(run))...)
}
