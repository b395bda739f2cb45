package tokenizer

import (
	"cmp"
	"encoding/binary"
	"errors"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/penstock-llm/penstock/internal/text/meter"
)

// characterMap is SentencePiece's Precompiled normalizer: a double-array trie, in the layout of the darts-clone
// library, from short texts to what replaces them.
type characterMap struct {
	units        []unit
	replacements string // each ends with a NUL
}

// unit is a node of the trie or, under a node that ends a key, the offset of its replacement.
type unit uint32

func (u unit) label() uint32  { return uint32(u & (1<<31 | 0xFF)) }
func (u unit) offset() uint32 { return uint32(u >> 10 << (u & (1 << 9) >> 6)) }
func (u unit) endsKey() bool  { return u&(1<<8) != 0 }
func (u unit) value() int     { return int(u &^ (1 << 31)) }

// maxClusterBytes is the longest grapheme cluster that the tokenizers library looks up whole.
const maxClusterBytes = 5

// newCharacterMap reads the trie's size in bytes, the trie, and the replacements.
func newCharacterMap(data []byte) (*characterMap, error) {
	if len(data) < 4 || int64(binary.LittleEndian.Uint32(data)) > int64(len(data)-4) {
		return nil, damaged(errors.New("the precompiled_charsmap is cut short"))
	}
	size := int(binary.LittleEndian.Uint32(data))
	c := &characterMap{units: make([]unit, size/4), replacements: string(data[4+size:])}
	for i := range c.units {
		c.units[i] = unit(binary.LittleEndian.Uint32(data[4+4*i:]))
	}
	if !utf8.ValidString(c.replacements) {
		return nil, damaged(errors.New("the precompiled_charsmap has text that is not UTF-8"))
	}
	return c, nil
}

// at returns a unit. Outside the array it is one that no byte leads to, and that has no replacement.
func (c *characterMap) at(index uint32) unit {
	if int(index) >= len(c.units) {
		return ^unit(0)
	}
	return c.units[index]
}

// shortest returns the size of the shortest key that text starts with, or 0, and the offset of its replacement.
func (c *characterMap) shortest(text string) (size, offset int) {
	index := c.at(0).offset()
	for i := 0; i < min(len(text), maxClusterBytes) && text[i] != 0; i++ {
		index ^= uint32(text[i])
		node := c.at(index)
		if node.label() != uint32(text[i]) {
			break
		}
		if index ^= node.offset(); !node.endsKey() {
			continue
		}
		if offset = c.at(index).value(); offset < len(c.replacements) && utf8.RuneStart(c.replacements[offset]) {
			return i + 1, offset
		}
	}
	return 0, 0
}

// normalize follows the tokenizers library, not SentencePiece: the shortest key that a short grapheme cluster starts
// with replaces all of the cluster, and everything else is replaced character by character.
func (c *characterMap) normalize(m *meter.Meter, text string) (string, error) {
	var out strings.Builder
	done := 0
	for at, r := range text {
		if err := m.Spend(trieSteps); err != nil {
			return "", err
		}
		key, offset := c.shortest(text[at:])
		if key == 0 || at < done {
			continue
		}
		size, steps := max(shortCluster(text, at), utf8.RuneLen(r)), 10*lookupSteps
		if key <= size {
			with, _, _ := strings.Cut(c.replacements[offset:], "\x00")
			out.WriteString(text[done:at])
			out.WriteString(with)
			done, steps = at+size, steps+len(with)*copySteps
		}
		if err := cmp.Or(checkGrowth(len(text), out.Len()), m.Spend(steps)); err != nil {
			return "", err
		}
	}
	return out.String() + text[done:], nil
}

// shortCluster returns the size of the grapheme cluster that starts at text[at]. It is 0 if none does, or if that is
// longer than maxClusterBytes.
func shortCluster(text string, at int) int {
	r, size := utf8.DecodeRuneInString(text[at:])
	if before, _ := utf8.DecodeLastRuneInString(text[:at]); at > 0 && sameCluster(before, r) {
		return 0
	}
	for _, next := range text[at+size:] {
		if !sameCluster(r, next) {
			break
		}
		if r, size = next, size+utf8.RuneLen(next); size > maxClusterBytes {
			return 0
		}
	}
	return size
}

// sameCluster has the rules of Unicode's annex 29 that can make a short cluster. Those for Hangul, flags, conjuncts and
// joined emoji are left out, since they join only longer ones.
func sameCluster(left, right rune) bool {
	switch {
	case left < utf8.RuneSelf && right < utf8.RuneSelf:
		return left == '\r' && right == '\n'
	case breaksClusters(left):
		return false
	}
	return extendsCluster(right) || opensCluster(left) && !breaksClusters(right)
}

func breaksClusters(r rune) bool {
	return unicode.In(r, unicode.Cc, unicode.Cf, unicode.Zl, unicode.Zp) && !extendsCluster(r) && !opensCluster(r)
}

func opensCluster(r rune) bool { return unicode.Is(unicode.Prepended_Concatenation_Mark, r) }

// separateMarks are the spacing marks of Myanmar and Tai Tham that annex 29 makes an exception for.
const separateMarks = "\u102b\u102c\u1038\u1062\u1063\u1064\u1067\u1068\u1069\u106a\u106b\u106c\u106d\u1083\u1087" +
	"\u1088\u1089\u108a\u108b\u108c\u108f\u109a\u109b\u109c\u1a61\u1a63\u1a64\uaa7b\uaa7d"

func extendsCluster(r rune) bool {
	const thaiAm, laoAm, firstSkinTone, lastSkinTone = 0x0E33, 0x0EB3, 0x1F3FB, 0x1F3FF
	return unicode.In(r, unicode.M, unicode.Other_Grapheme_Extend, unicode.Join_Control) && !strings.ContainsRune(separateMarks, r) ||
		r == thaiAm || r == laoAm || r >= firstSkinTone && r <= lastSkinTone
}
