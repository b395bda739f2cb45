package tokenizer

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"

	"golang.org/x/text/unicode/norm"
)

const fuseOnly = `{"type": "Fuse"}`

func TestModelOptions(t *testing.T) {
	tests := []struct {
		name       string
		merges     []string
		model      map[string]any
		text, want string
	}{
		{"lowest rank first", []string{"b c", "a b"}, nil, "abc", "a|bc"},
		{"leftmost first", []string{"a a"}, nil, "aaa", "aa|a"},
		{"merges as pairs", []string{"a b", "ab c"}, map[string]any{"merges": [][]string{{"a", "b"}, {"ab", "c"}}}, "abca", "abc|a"},
		{"one token", []string{"a b"}, nil, "ab", "ab"},
		{"merges decide", nil, nil, "cab", "c|a|b"},
		{"ignore_merges", nil, map[string]any{"ignore_merges": true}, "cab", "cab"},
		{"unknown dropped", []string{"a b"}, nil, "axb", "ab"},
		{"unknown token", nil, map[string]any{"unk_token": "?"}, "axyb", "a|?|?|b"},
		{"fuse_unk", nil, map[string]any{"unk_token": "?", "fuse_unk": true}, "xyaxy", "?|a|?"},
		{"byte_fallback", nil, map[string]any{"unk_token": "?", "byte_fallback": true}, "éaè", "<0xC3>|<0xA9>|a|?"},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			tokens := []string{"a", "b", "c", "cab", "?", "<0xC3>", "<0xA9>"}
			tok := sketch{tokens: tokens, merges: test.merges, model: test.model, decoder: fuseOnly}.build(t)
			for range 2 { // the model remembers words
				checkTokens(t, tok, test.text, test.want)
			}
		})
	}
}

func TestMissingUnknownTokenIsAnErrorOnlyWhenNeeded(t *testing.T) {
	tok := sketch{tokens: []string{"a"}, model: map[string]any{"unk_token": "<unk>"}, decoder: fuseOnly}.build(t)
	checkTokens(t, tok, "aa", "a|a")
	if _, err := tok.Encode(t.Context(), "ab", EncodeOptions{}); err == nil || !strings.Contains(err.Error(), "<unk>") {
		t.Errorf("got %v, want an error that names <unk>", err)
	}
}

func TestMergingMatchesNaiveBPE(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		pool := []string{"a", "b", "c"}
		s := sketch{tokens: slices.Clone(pool), decoder: fuseOnly}
		for range 25 {
			left, right := pool[random.IntN(len(pool))], pool[random.IntN(len(pool))]
			if !slices.Contains(s.merges, left+" "+right) {
				s.merges, pool = append(s.merges, left+" "+right), append(pool, left+right)
			}
		}
		random.Shuffle(len(s.merges), func(i, j int) { s.merges[i], s.merges[j] = s.merges[j], s.merges[i] })
		text := randomText(random, 60, pool...)
		checkTokens(t, s.build(t), text, naiveBPE(text, s.merges))
	}
}

func randomText(random *rand.Rand, limit int, parts ...string) string {
	var text strings.Builder
	for n := random.IntN(limit); text.Len() < n; {
		text.WriteString(parts[random.IntN(len(parts))])
	}
	return text.String()
}

func naiveBPE(text string, merges []string) string {
	symbols := strings.Split(text, "")
	for {
		best, at := len(merges), -1
		for i := 1; i < len(symbols); i++ {
			if rank := slices.Index(merges[:best], symbols[i-1]+" "+symbols[i]); rank >= 0 {
				best, at = rank, i
			}
		}
		if at < 0 {
			return strings.Join(symbols, "|")
		}
		symbols = slices.Replace(symbols, at-1, at+1, symbols[at-1]+symbols[at])
	}
}

func TestNormalizers(t *testing.T) {
	marks := strings.Repeat("\u0301", 40)
	tests := []struct{ spec, text, want string }{
		{`{"type": "NFC"}`, "e\u0301ﬁ", "éﬁ"},
		{`{"type": "NFD"}`, "éﬁ", "e\u0301ﬁ"},
		{`{"type": "NFKC"}`, "e\u0301ﬁ", "éfi"},
		{`{"type": "NFKD"}`, "éﬁ", "e\u0301fi"},
		{`{"type": "NFC"}`, "a" + marks + "\u0323e\u0301", "ạ" + marks + "é"},
		{`{"type": "NFD"}`, "a" + marks + "\u0323é", "a\u0323" + marks + "e\u0301"},
		{`{"type": "Lowercase"}`, "AİΣ", "ai\u0307σ"},
		{`{"type": "Strip", "strip_left": true}`, " \ta ", "a "},
		{`{"type": "Strip", "strip_right": true}`, " a\n ", " a"},
		{`{"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": "$0"}`, "é   b c", "é$0b c"},
		{`{"type": "Prepend", "prepend": "_"}`, "", ""},
		{`{"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": "_"},
			{"type": "Replace", "pattern": {"String": " "}, "content": "_"}]}`, "a b</s>c", "_a_b</s>_c"},
	}
	for _, test := range tests {
		s := byteLevelSketch()
		s.normalizer = test.spec
		tok := s.build(t)
		if got := tok.Decode(encode(t, tok, test.text), DecodeOptions{}); got != test.want {
			t.Errorf("%s of %+q = %+q, want %+q", test.spec, test.text, got, test.want)
		}
	}
}

func TestSlowNormalizationMatchesTheLibrary(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for range 5000 {
		text := randomText(random, 20, "a", "e", "â", "ậ", "한", "\u1112", "\u1161", "\u11AB", "\u0301", "\u0302", "\u0323", "\u0327", "\u0344", "\u212B")
		runes := decompose(text, norm.NFD)
		if got, want := string(runes), norm.NFD.String(text); got != want {
			t.Fatalf("decomposed %+q to %+q, want %+q", text, got, want)
		}
		if got, want := string(compose(runes)), norm.NFC.String(text); got != want {
			t.Fatalf("composed %+q to %+q, want %+q", text, got, want)
		}
	}
}

func TestPreTokenizers(t *testing.T) {
	split := func(behavior string, invert bool) string {
		return fmt.Sprintf(`{"type": "Split", "pattern": {"String": "-"}, "behavior": %q, "invert": %t}`, behavior, invert)
	}
	tests := []struct{ spec, text, want string }{
		{split("Isolated", false), "-a--b-", "-|a|-|-|b|-"},
		{split("Removed", false), "-a--b-", "a|b"},
		{split("Removed", true), "-a--b-", "-|-|-|-"},
		{split("Contiguous", false), "-a--b-", "-|a|--|b|-"},
		{split("MergedWithPrevious", false), "-a--b-", "-|a-|-|b-"},
		{split("MergedWithNext", false), "-a--b-", "-a|-|-b|-"},
		{`{"type": "Split", "pattern": {"Regex": "\\s+(?!\\S)"}, "behavior": "Isolated"}`, "é   ü", "é|  | ü"},
		{`{"type": "Digits", "individual_digits": true}`, "a12½b", "a|1|2|½|b"},
		{`{"type": "Digits", "individual_digits": false}`, "a12½b", "a|12½|b"},
		{metaspaceJSON, "a b</s>c", "▁a▁b|</s>|c"},
		{metaspaceJSON, "</s>c", "</s>|c"},
		{metaspaceJSON, " a", "▁a"},
		{`{"type": "Metaspace", "replacement": "▁", "prepend_scheme": "never"}`, "a  b", "a|▁|▁b"},
		{`{"type": "Metaspace", "replacement": "▁", "add_prefix_space": true}`, "a b</s>c", "▁a|▁b|</s>|▁c"},
		{byteLevelJSON, "I'm  42!\n", "I|'m|Ġ|Ġ42|!|Ċ"},
		{`{"type": "ByteLevel", "add_prefix_space": true, "use_regex": false}`, "é b</s> c", "ĠÃ©Ġb|</s>|Ġc"},
		{`{"type": "Sequence", "pretokenizers": [{"type": "Digits", "individual_digits": true}, ` + byteLevelJSON + `]}`, "a  12", "a|ĠĠ|1|2"},
	}
	for _, test := range tests {
		// Only the wanted words are in the vocabulary, so any other is lost.
		s := sketch{tokens: strings.Split(test.want, "|"), model: map[string]any{"ignore_merges": true},
			added: specialsJSON, preTokenizer: test.spec, decoder: fuseOnly}
		t.Run(test.spec, func(t *testing.T) { checkTokens(t, s.build(t), test.text, test.want) })
	}
}

func TestAddedTokens(t *testing.T) {
	tests := []struct{ name, added, text, want string }{
		{"leftmost, then longest", `{"content": "ab"}, {"content": "abc"}, {"content": "bcde"}`, "abcdeab", "abc|d|e|ab"},
		{"spaces kept", `{"content": "<x>"}`, "a <x> b", "a| |<x>| |b"},
		{"lstrip", `{"content": "<x>", "lstrip": true}`, "a \n<x> b", "a|<x>| |b"},
		{"rstrip", `{"content": "<x>", "rstrip": true}`, "a <x> \nb", "a| |<x>|b"},
		{"both strips meet", `{"content": "<x>", "lstrip": true, "rstrip": true}`, " <x>  <x> ", "<x>|<x>"},
		{"single_word", `{"content": "ab", "single_word": true}`, "ab_ cab ab", "a|b|_| |c|a|b| |ab"},
		{"raw", `{"content": "AB"}`, "AB Ab", "AB| |a|b"},
		{"normalized", `{"content": "AB", "normalized": true}`, "AB Ab", "ab| |ab"},
		{"empty", `{"content": ""}`, "ab", "a|b"},
	}
	for _, test := range tests {
		s := byteLevelSketch()
		s.added, s.normalizer = "["+test.added+"]", `{"type": "Lowercase"}`
		t.Run(test.name, func(t *testing.T) { checkTokens(t, s.build(t), test.text, test.want) })
	}
}

func TestPostProcessors(t *testing.T) {
	const eosTemplate = `{"type": "TemplateProcessing", "special_tokens": {"end": {"ids": [1]}},
		"single": [{"Sequence": {"id": "A"}}, {"SpecialToken": {"id": "end"}}]}`
	for spec, want := range map[string]string{
		"":            "hi",
		byteLevelJSON: "hi",
		bosTemplate:   "<s>|hi",
		eosTemplate:   "hi|</s>",
		`{"type": "Sequence", "processors": [` + byteLevelJSON + "," + bosTemplate + `]}`: "<s>|hi",
	} {
		s := byteLevelSketch()
		s.postProcessor = spec
		tok := s.build(t)
		checkTokens(t, tok, "hi", "hi")
		ids, err := tok.Encode(t.Context(), "hi", EncodeOptions{AddSpecial: true})
		if got := show(tok, ids); err != nil || got != want {
			t.Errorf("%s gives %q, %v; want %q", spec, got, err, want)
		}
		if id, ok := tok.BOS(); ok != strings.HasPrefix(want, "<s>") || ok && id != 0 {
			t.Errorf("%s has BOS %d, %t", spec, id, ok)
		}
	}
}

func TestInvalidUTF8IsReplaced(t *testing.T) {
	for _, tok := range []*Tokenizer{byteLevelSketch().build(t), sentencePieceSketch().build(t)} {
		if got, want := encode(t, tok, "a\xff\xf0\x9fb"), encode(t, tok, "a\uFFFDb"); !slices.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
	}
}

// Quadratic work would keep this test from ever finishing.
func TestMegabyteRuns(t *testing.T) {
	s := byteLevelSketch()
	s.added = `[{"content": "<s>", "lstrip": true, "rstrip": true}]`
	for _, tok := range []*Tokenizer{s.build(t), sentencePieceSketch().build(t)} {
		for _, unit := range []string{"hi", " "} {
			text := "x" + strings.Repeat(unit, 1<<20/len(unit))
			if tok.Decode(encode(t, tok, text), DecodeOptions{}) != text {
				t.Errorf("a run of %q did not survive encoding and decoding", unit)
			}
		}
	}
}

func TestConcurrentEncoding(t *testing.T) {
	tok := byteLevelSketch().build(t)
	var group sync.WaitGroup
	for n := range 8 {
		group.Go(func() {
			text := strings.Repeat(fmt.Sprint("hi é<s> ", n), 200)
			if ids, err := tok.Encode(t.Context(), text, EncodeOptions{}); err != nil || tok.Decode(ids, DecodeOptions{}) != text {
				t.Errorf("text %d did not survive encoding and decoding: %v", n, err)
			}
		})
	}
	group.Wait()
}

func TestSentencePieceMergesMayCrossSpaces(t *testing.T) {
	s := sentencePieceSketch()
	s.merges = append(s.merges, "▁ ▁")
	checkTokens(t, s.build(t), "hi   hi h", " hi|  | hi| |h")
	s.merges = append(s.merges, "▁hi ▁hi")
	checkTokens(t, s.build(t), "hi hi h", " hi hi| |h")
}
