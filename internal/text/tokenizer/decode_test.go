package tokenizer

import (
	"math"
	"slices"
	"testing"
)

func TestDecode(t *testing.T) {
	byteLevel, sentencePiece := byteLevelSketch().build(t), sentencePieceSketch().build(t)
	withDecoder := func(spec string) *Tokenizer {
		s := sentencePieceSketch()
		s.decoder = spec
		return s.build(t)
	}
	tests := []struct {
		name          string
		tok           *Tokenizer
		pieces        []string
		want, skipped string
	}{
		{"byte-level", byteLevel, []string{"<s>", " hi", "\x00", "\xc3", "\xa9", "</s>"}, "<s> hi\x00é</s>", " hi\x00é"},
		{"cut and stray bytes", byteLevel, []string{"\xf0", "\x9f", "hi", "\x80", "\x80"}, "\uFFFDhi\uFFFD\uFFFD", "\uFFFDhi\uFFFD\uFFFD"},
		{"leading space", sentencePiece, []string{"<s>", " hi", " hi"}, "<s> hi hi", "hi hi"},
		{"only one leading space", sentencePiece, []string{" ", " hi"}, " hi", " hi"},
		{"fallback bytes", sentencePiece, []string{"\xc3", "\xa9", "hi"}, "éhi", "éhi"},
		{"a bad byte spoils its run", sentencePiece, []string{"a", "\xc3", "hi"}, "\uFFFD\uFFFDhi", "\uFFFD\uFFFDhi"},
		{"Metaspace", withDecoder(metaspaceJSON), []string{"<s>", " hi", " hi"}, "<s> hi hi", "hi hi"},
		{"no decoder", withDecoder(""), []string{" <s>", " h", " i"}, "<s> h i", "h i"},
	}
	for _, test := range tests {
		ids := slices.Concat([]int32{-1}, idsOf(t, test.tok, test.pieces...), []int32{int32(size(test.tok))})
		if got := test.tok.Decode(ids, DecodeOptions{}); got != test.want {
			t.Errorf("%s: got %q, want %q", test.name, got, test.want)
		}
		if got := test.tok.Decode(ids, DecodeOptions{SkipSpecial: true}); got != test.skipped {
			t.Errorf("%s, skipping special tokens: got %q, want %q", test.name, got, test.skipped)
		}
	}
}

func TestAddedTokenOutsideTheByteAlphabet(t *testing.T) {
	s := byteLevelSketch()
	s.added = `[{"content": "<é｜x>"}]`
	checkTokens(t, s.build(t), "a<é｜x>", "a|<é｜x>")
}

func TestAlphabet(t *testing.T) {
	if got, want := spell("\x00\n !~\x7f\xa0\xa1\xad\xff"), "ĀĊĠ!~ġł¡Ńÿ"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	letters := 0
	for r := range rune(2 * alphabetEnd) {
		if b, ok := charToByte(r); ok {
			letters++
			if byteToChar(b) != r {
				t.Errorf("%q stands for %#x, which is spelled %q", r, b, byteToChar(b))
			}
		}
	}
	if letters != 256 {
		t.Errorf("the alphabet has %d letters", letters)
	}
}

func TestBytes(t *testing.T) {
	tok := Bytes()
	ids, err := tok.Encode(t.Context(), "a é", EncodeOptions{AddSpecial: true})
	if err != nil || !slices.Equal(ids, []int32{'a', ' ', 0xC3, 0xA9}) || tok.Decode(ids, DecodeOptions{}) != "a é" {
		t.Errorf("got %v, %v", ids, err)
	}
	if _, ok := tok.EOS(); ok {
		t.Error("the stand-in has an EOS")
	}
	for _, id := range []int32{256, 49151, math.MaxInt32} {
		if text, _ := tok.NewStream(nil, nil).Push(nil, id, true); len(text) != 1 || text[0] < 'a' || text[0] > 'z' {
			t.Errorf("id %d gives %q, want a letter", id, text)
		}
	}
}
