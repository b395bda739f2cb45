package tokenizer

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"
)

// run pushes ids until a stop, and returns what each push gave, then what Flush gave. Stop words
// count from the token at index minTokens.
func run(s *Stream, ids []int32, minTokens int) (chunks []string, stopped bool) {
	for i, id := range ids {
		var chunk []byte
		chunk, stopped = s.Push(nil, id, i >= minTokens)
		if chunks = append(chunks, string(chunk)); stopped {
			break
		}
	}
	return append(chunks, string(s.Flush(nil))), stopped
}

func TestStream(t *testing.T) {
	tests := []struct {
		name           string
		prompt, script string // pieces, with bars between them
		stops          []string
		minTokens      int
		want           string // chunks, the last from Flush
		stopped        bool
	}{
		{name: "stop word across tokens", script: "red| fo|x r|uns", stops: []string{"fox"}, want: "red| ||", stopped: true},
		{name: "false start", script: " fo|g|o", stops: []string{"fox"}, want: " |fog|o|"},
		{name: "prefix at the end", script: "a fo", stops: []string{"fox"}, want: "a |fo"},
		{name: "word overlaps its own start", script: "a|a|a|b", stops: []string{"aab"}, want: "||a||", stopped: true},
		{name: "earliest word", script: "a red fox", stops: []string{"fox", "red"}, want: "a |", stopped: true},
		{name: "first to end", script: "abcd", stops: []string{"abcd", "bc"}, want: "a|", stopped: true},
		{name: "longest of a tie", script: "abc", stops: []string{"c", "bc"}, want: "a|", stopped: true},
		{name: "empty word", script: "a", stops: []string{""}, want: "a|"},
		{name: "word of half a character", script: "é", stops: []string{"\xa9"}, want: "é|"},
		{name: "prompt is not searched", prompt: "fo", script: "x", stops: []string{"fox"}, want: "x|"},
		{name: "too early to stop", script: "ab|a|b", stops: []string{"ab"}, minTokens: 2, want: "ab|||", stopped: true},

		{name: "character across tokens", script: "\xf0\x9f|\xa6|\x8a", want: "||🦊|"},
		{name: "cut character", script: "\xf0\x9f|\xa6", want: "||\uFFFD"},
		{name: "stray byte", script: "\x80|ok", want: "\uFFFD|ok|"},
		{name: "abandoned character", script: "\xf0\x9f|ok", want: "|\uFFFDok|"},
		{name: "surrogate", script: "\xed|\xa0|\x80", want: "|\uFFFD\uFFFD|\uFFFD|"},
		{name: "stop character across tokens", script: "a\xf0\x9f|\xa6\x8a", stops: []string{"🦊"}, want: "a||", stopped: true},
		{name: "prompt's character completed", prompt: "a\xf0|\x9f", script: "\xa6|\x8a", want: "|🦊|"},
		{name: "prompt's character abandoned", prompt: "a\xf0|\x9f", script: "ok", want: "ok|"},

		{name: "special token left out", script: "a|</s>|b", want: "a||b|"},
		{name: "special token as a word", script: "a<|</s>|b", stops: []string{"</s>"}, want: "a|<|", stopped: true},
		{name: "special spelling as text", script: "a</|s>", stops: []string{"</s>"}, want: "a||", stopped: true},
		{name: "special token too early", script: "</s>|b", stops: []string{"</s>"}, minTokens: 1, want: "|b|"},
		{name: "special token in a word", script: "a\n|<s>|user", stops: []string{"\n<s>user"}, want: "a|||", stopped: true},
		{name: "special token in a false start", script: "a\n|<s>|us|x", stops: []string{"\n<s>user"}, want: "a|||\nusx|"},
		{name: "special token withheld at the end", script: "<s>|us", stops: []string{"<s>user"}, want: "||us"},
		{name: "word inside a special token", script: "<s>|a", stops: []string{"s", ">a", "<s>user"}, want: "|a|"},
		{name: "word around a special token", script: "fo|<s>|x", stops: []string{"fox"}, want: "|||", stopped: true},
		{name: "cut character before a special stop", script: "\xf0|</s>", stops: []string{"</s>"}, want: "|\uFFFD|", stopped: true},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			prompt, script := strings.Split("hi|"+test.prompt, "|"), strings.Split(test.script, "|")
			prompt = slices.DeleteFunc(prompt, func(piece string) bool { return piece == "" })
			tok := byteLevelSketch(slices.Concat(prompt, script)...).build(t)
			stream := tok.NewStream(idsOf(t, tok, prompt...), NewStops(test.stops))
			chunks, stopped := run(stream, idsOf(t, tok, script...), test.minTokens)
			if got := strings.Join(chunks, "|"); got != test.want || stopped != test.stopped {
				t.Errorf("got %q, stopped %t; want %q, %t", got, stopped, test.want, test.stopped)
			}
			if more, still := stream.Push(nil, idsOf(t, tok, "hi")[0], true); stopped && (!still || len(more) > 0) {
				t.Errorf("after the stop, Push gives %q, %t", more, still)
			}
		})
	}
}

func TestStreamContinuesASentencePiecePrompt(t *testing.T) {
	tok := sentencePieceSketch("▁one", "▁two", "▁six").build(t)
	for prompt, want := range map[string]string{
		"<s>hi":     " one| two| six|",
		"<s>hi</s>": " one| two| six|",
		"<s>":       "one| two| six|", // the space belongs to no text
	} {
		chunks, _ := run(tok.NewStream(encode(t, tok, prompt), nil), idsOf(t, tok, " one", " two", " six"), 0)
		if got := strings.Join(chunks, "|"); got != want {
			t.Errorf("after %q: got %q, want %q", prompt, got, want)
		}
	}
}

func TestStreamStopsAtANormalizedSpecialToken(t *testing.T) {
	s := sentencePieceSketch()
	s.added, s.normalizer = `[{"content": "</s>", "special": true, "normalized": true}]`, `{"type": "Prepend", "prepend": "▁"}`
	if text, stopped := s.build(t).NewStream(nil, NewStops([]string{"</s>"})).Push(nil, 1, true); !stopped || len(text) > 0 {
		t.Errorf("got %q, stopped %t", text, stopped)
	}
}

func TestIDPastTheTokenizerIsEmpty(t *testing.T) {
	tok := byteLevelSketch().build(t)
	ids := slices.Insert(idsOf(t, tok, "\xc3", "\xa9"), 1, 505)
	chunks, _ := run(tok.NewStream([]int32{505}, NewStops([]string{"x"})), ids, 0)
	if got := strings.Join(chunks, "|"); got != "||é|" || tok.Piece(505) != nil || tok.Decode(ids, DecodeOptions{}) != "é" {
		t.Errorf("id 505 has text: chunks %q, piece %q", got, tok.Piece(505))
	}
}

func TestStreamDoesNotAllocateOrGrow(t *testing.T) {
	script := []string{"red fo", "\xf0\x9f", "\xa6\x8a", "<s>", "\x80", "</s>", " hi"}
	tok := byteLevelSketch(script...).build(t)
	ids, out := idsOf(t, tok, script...), make([]byte, 0, 64)
	s := tok.NewStream(nil, NewStops([]string{"fox", "<s>user"}))
	allocations := testing.AllocsPerRun(1000, func() {
		for _, id := range ids {
			out, _ = s.Push(out[:0], id, true)
		}
	})
	if allocations != 0 || cap(s.held) > 64 || s.stopped {
		t.Errorf("%v allocations a round; holding %d bytes; stopped %t", allocations, cap(s.held), s.stopped)
	}
}

func TestStreamMatchesNaiveDecoding(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 6))
	var tokens []string
	for range 150 {
		tokens = append(tokens, "a"[:random.IntN(2)]+randomText(random, 4, "a", "b", "é", "\xc3", "\xa9", "\xf0\x9f", "\xa6", "\xed", "\xe0"))
	}
	tokens = slices.DeleteFunc(tokens, func(token string) bool { return token == "" })
	tok := byteLevelSketch(tokens...).build(t)
	choices := append(idsOf(t, tok, tokens...), 0, 1, 1000)
	stops := 0
	const rounds = 4000
	for range rounds {
		ids := make([]int32, random.IntN(12))
		for i := range ids {
			ids[i] = choices[random.IntN(len(choices))]
		}
		words := make([]string, random.IntN(4))
		for i := range words {
			words[i] = randomText(random, 5, "a", "a", "b", "é", replacement) + "ab"[i%2:][:1]
		}
		minTokens := random.IntN(4)
		got, stopped := run(tok.NewStream(nil, NewStops(words)), ids, minTokens)
		want, wantStopped := naiveStream(tok, ids, words, minTokens)
		if !slices.Equal(got, want) || stopped != wantStopped {
			t.Fatalf("%q with stops %q from token %d: got %q, %t; want %q, %t", show(tok, ids), words, minTokens, got, stopped, want, wantStopped)
		}
		if stopped {
			stops++
		}
	}
	if stops < rounds/10 || stops > rounds*9/10 {
		t.Errorf("%d of %d rounds stopped, so one outcome is barely tested", stops, rounds)
	}
}

// naiveStream is run, done by decoding and searching the whole reply again for each token.
func naiveStream(tok *Tokenizer, ids []int32, words []string, minTokens int) (chunks []string, stopped bool) {
	var raw, text, cut string
	shown := 0
	for i, id := range ids {
		if id > 1 { // not special
			raw += string(tok.Piece(id))
		}
		searched := len(text)
		text, cut = naiveUTF8(raw)
		for end := searched + 1; end <= len(text) && i >= minTokens; end++ {
			for start := range end {
				if slices.Contains(words, text[start:end]) {
					return append(chunks, text[shown:start], ""), true
				}
			}
		}
		safe := 0
		for safe < len(text) && !slices.ContainsFunc(words, func(w string) bool { return strings.HasPrefix(w[:len(w)-1], text[safe:]) }) {
			safe++
		}
		chunks, shown = append(chunks, text[shown:safe]), safe
	}
	return append(chunks, text[shown:]+cut), false
}

// naiveUTF8 replaces each longest stretch that could have started a character. One at the very end
// is returned apart.
func naiveUTF8(raw string) (text, cut string) {
	for raw != "" {
		r, size := utf8.DecodeRuneInString(raw)
		if !utf8.FullRuneInString(raw) {
			return text, replacement
		}
		for r == utf8.RuneError && size < len(raw) && !utf8.FullRuneInString(raw[:size+1]) {
			size++
		}
		text, raw = text+string(r), raw[size:]
	}
	return text, ""
}
