package tokenizer

import (
	"compress/gzip"
	"encoding/json/v2"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// referenceCases holds what Python's tokenizers library makes of some strings, by tokenizer.
type referenceCases struct {
	Strings []string             `json:"strings"`
	IDs     map[string][][]int32 `json:"ids"`
	Decoded map[string][]string  `json:"dec"`
	Prose   string               `json:"text"`
}

func (c referenceCases) names() []string { return slices.Sorted(maps.Keys(c.IDs)) }

func readReference(t testing.TB, name string) []byte {
	t.Helper()
	dir := os.Getenv("PENSTOCK_TEST_DATA")
	if dir == "" {
		t.Skip("needs full-size tokenizers: set PENSTOCK_TEST_DATA to the folder that holds tokenizers/")
	}
	file, err := os.Open(filepath.Join(dir, "tokenizers", name+".json.gz"))
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	unzipped, err := gzip.NewReader(file)
	if err != nil {
		t.Fatal(err)
	}
	data, err := io.ReadAll(unzipped)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func readCases(t testing.TB) (cases referenceCases) {
	t.Helper()
	if err := json.Unmarshal(readReference(t, "cases"), &cases); err != nil || len(cases.Strings) == 0 || len(cases.IDs) == 0 {
		t.Fatalf("no cases: %v", err)
	}
	return cases
}

func parseReference(t testing.TB, name string) *Tokenizer {
	t.Helper()
	tok, err := parse(readReference(t, name), config{})
	if err != nil {
		t.Fatal(err)
	}
	return tok
}

func TestMatchesPython(t *testing.T) {
	cases := readCases(t)
	for _, name := range cases.names() {
		t.Run(name, func(t *testing.T) {
			tok := parseReference(t, name)
			cache := &Cache{}
			for i, text := range cases.Strings {
				ids := cases.IDs[name][i]
				checkCache(t, tok, cache, text+cases.Strings[i/2]+text)
				if got := encode(t, tok, text); !slices.Equal(got, ids) {
					t.Errorf("Encode(%q) = %v, want %v", text, got, ids)
				}
				if got, want := tok.Decode(ids, DecodeOptions{}), cases.Decoded[name][i]; got != want {
					t.Errorf("Decode(%v) = %q, want %q", ids, got, want)
				}
				chunks, _ := run(tok.NewStream(nil, nil), ids, 0)
				if got, want := strings.Join(chunks, ""), tok.Decode(ids, DecodeOptions{SkipSpecial: true}); got != want {
					t.Errorf("%v streams as %q, want %q", ids, got, want)
				}
			}
		})
	}
}

func BenchmarkParse(b *testing.B) {
	for _, name := range readCases(b).names() {
		b.Run(name, func(b *testing.B) {
			data := readReference(b, name)
			b.ReportAllocs()
			for b.Loop() {
				if _, err := parse(data, config{}); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

func BenchmarkEncode(b *testing.B) {
	cases := readCases(b)
	texts := map[string]string{"prose": cases.Prose}
	for kind, unit := range map[string]string{"word": "ab", "spaces": " ", "lines": " \n", "capitals": "A", "digits": "1", "han": "漢", "marks": "\u0301\u0323"} {
		texts["1MB-"+kind] = strings.Repeat(unit, 1<<20/len(unit))
	}
	for _, name := range cases.names() {
		b.Run(name, func(b *testing.B) {
			benchmarkTexts(b, parseReference(b, name), texts)
		})
	}
}

func benchmarkTexts(b *testing.B, tok *Tokenizer, texts map[string]string) {
	for _, kind := range slices.Sorted(maps.Keys(texts)) {
		b.Run(kind, func(b *testing.B) {
			b.ReportAllocs()
			b.SetBytes(int64(len(texts[kind])))
			for b.Loop() {
				encode(b, tok, texts[kind])
			}
		})
	}
}

func BenchmarkStreamPush(b *testing.B) {
	tok := parseReference(b, "llama3")
	ids := encode(b, tok, readCases(b).Prose)
	s := tok.NewStream(nil, NewStops([]string{"\nYou:", "User:", "<|eot_id|>"}))
	var out []byte
	b.ReportAllocs()
	for i := 0; b.Loop(); i++ {
		out, _ = s.Push(out[:0], ids[i%len(ids)], false)
	}
}
