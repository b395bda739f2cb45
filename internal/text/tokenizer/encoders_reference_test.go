package tokenizer

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json/v2"
	"maps"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

const stringsPerDigest = 150

// publishedEncoder is what testdata/make_tokenizers.py recorded of transformers' AutoTokenizer.
type publishedEncoder struct {
	Empty   []int32             `json:"empty"`   // the special tokens around one text
	Digests map[string][]string `json:"digests"` // by kind of answer, one for each range of strings
}

// publishedEncoders gives them by org/name@revision.
func publishedEncoders(t testing.TB) (encoders map[string]publishedEncoder) {
	t.Helper()
	fixture.ReadJSON(t, fixture.Testdata(t, "reference", "tokenizers.json"), &encoders)
	return encoders
}

func shortName(model string) string {
	name, _, _ := strings.Cut(path.Base(model), "@")
	return name
}

func digests(rows [][]int32) (all []string) {
	for chunk := range slices.Chunk(rows, stringsPerDigest) {
		sum := sha256.Sum256(testutil.Must(json.Marshal(chunk)))
		all = append(all, hex.EncodeToString(sum[:8]))
	}
	return all
}

func bytesOf(text string) (row []int32) {
	for _, b := range []byte(text) {
		row = append(row, int32(b))
	}
	return row
}

// answers gives, by kind, a row for each text. A pair is of a text and the next.
func answers(t *testing.T, tok *Tokenizer, texts []string) map[string][][]int32 {
	t.Helper()
	rows, p := map[string][][]int32{}, tok.Pair()
	for i, text := range texts {
		ids := encode(t, tok, text)
		first := slices.Concat(p.Before, ids, p.Between)
		pair := slices.Concat(first, encode(t, tok, texts[(i+1)%len(texts)]), p.After)
		types := make([]int32, len(pair))
		for j := len(first); p.Typed && j < len(pair); j++ {
			types[j] = 1
		}
		for kind, row := range map[string][]int32{
			"strings": bytesOf(text), "ids": ids, "decodings": bytesOf(tok.Decode(ids, DecodeOptions{})), "pairs": pair, "types": types,
		} {
			rows[kind] = append(rows[kind], row)
		}
	}
	return rows
}

func TestRealModelTokenizersMatchTransformers(t *testing.T) {
	texts := readCases(t).Strings
	for model, want := range publishedEncoders(t) {
		t.Run(shortName(model), func(t *testing.T) {
			tok := testutil.Must(Load(fixture.RealTokenizer(t, model)))
			testutil.Equal(t, testutil.Must(tok.Encode(t.Context(), "", EncodeOptions{AddSpecial: true})), want.Empty)
			rows := answers(t, tok, texts)
			if !slices.Equal(digests(rows["strings"]), want.Digests["strings"]) {
				t.Fatal("the digests are of other strings than those of cases.json.gz: run testdata/make_tokenizers.py")
			}
			for _, kind := range slices.Sorted(maps.Keys(rows)) {
				for i, got := range digests(rows[kind]) {
					if start := i * stringsPerDigest; got != want.Digests[kind][i] {
						t.Errorf("the %s of strings %d to %d differ from transformers'", kind, start, min(start+stringsPerDigest, len(texts))-1)
					}
				}
			}
		})
	}
}

func BenchmarkEncoders(b *testing.B) {
	texts := map[string]string{"prose": readCases(b).Prose}
	for kind, unit := range map[string]string{"word": "ab", "spaces": " ", "han": "漢字、", "accents": "Été à Sète "} {
		texts["60kB-"+kind] = strings.Repeat(unit, 60_000/len(unit))
	}
	for _, model := range slices.Sorted(maps.Keys(publishedEncoders(b))) {
		b.Run(shortName(model), func(b *testing.B) {
			dir := fixture.RealTokenizer(b, model)
			tok := testutil.Must(Load(dir))
			b.Run("load", func(b *testing.B) {
				for b.Loop() {
					testutil.Must(Load(dir))
				}
			})
			benchmarkTexts(b, tok, texts)
		})
	}
}
