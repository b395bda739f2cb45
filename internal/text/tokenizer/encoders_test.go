package tokenizer

import (
	"context"
	"encoding/binary"
	"encoding/json/v2"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/internal/text/meter"
)

var bertTokens = strings.Fields("[PAD] [UNK] [CLS] [SEP] [MASK] a ab abc ##b ##c ##bcd ##a A é e . $ [ ] sep 漢 ' s")

// wordPieceSketch is like BERT's tokenizer. Its special tokens are the first five.
func wordPieceSketch(tokens ...string) sketch {
	return sketch{
		tokens: slices.Concat(bertTokens, tokens), added: specialTokens(bertTokens[:5]...),
		model: map[string]any{
			"type": "WordPiece", "merges": nil, "unk_token": "[UNK]", "continuing_subword_prefix": "##", "max_input_chars_per_word": 100,
		},
		normalizer: `{"type": "BertNormalizer"}`, preTokenizer: `{"type": "BertPreTokenizer"}`, decoder: `{"type": "WordPiece", "prefix": "##"}`,
		postProcessor: `{"type": "BertProcessing", "cls": ["[CLS]", 2], "sep": ["[SEP]", 3]}`,
	}
}

// unigramSketch is like XLM-RoBERTa's tokenizer. Each further token scores -1.
func unigramSketch(tokens ...string) sketch {
	const spaces = `{"type": "Metaspace", "replacement": "▁"}`
	vocab := [][]any{
		{"<s>", 0}, {"<pad>", 0}, {"</s>", 0}, {"<unk>", 0}, {"▁", -1}, {"a", -2}, {"b", -2}, {"c", -2}, {"aa", -3}, {"▁ab", -4}, {"bc", -1},
		{"<", -5}, {"/", -5}, {"s", -5}, {">", -5},
	}
	for _, token := range tokens {
		vocab = append(vocab, []any{token, -1})
	}
	return sketch{
		model: map[string]any{"type": "Unigram", "merges": nil, "vocab": vocab, "unk_id": 3},
		added: specialTokens("<s>", "<pad>", "</s>", "<unk>"), decoder: spaces,
		normalizer:    precompiled(map[string]string{"＜": "<", "\x01": "", "\u00a0": " ", "ª": "a", "c\u0301": "b", "㎮": "abc", "\r": "a"}),
		preTokenizer:  `{"type": "Sequence", "pretokenizers": [{"type": "WhitespaceSplit"}, ` + spaces + `]}`,
		postProcessor: `{"type": "RobertaProcessing", "cls": ["<s>", 0], "sep": ["</s>", 2]}`,
	}
}

func specialTokens(spellings ...string) string {
	return `[{"special": true, "content": "` + strings.Join(spellings, `"}, {"special": true, "content": "`) + `"}]`
}

// precompiled writes a normalizer in whose trie each node has a block of 256 units for its children.
func precompiled(replacements map[string]string) string {
	units, texts := make([]uint32, 256), ""
	addBlock := func(node uint32) {
		units[node] |= (node ^ uint32(len(units))) << 10
		units = append(units, make([]uint32, 256)...)
	}
	addBlock(0)
	for _, key := range slices.Sorted(maps.Keys(replacements)) {
		var node uint32
		for _, b := range []byte(key) {
			if node ^= units[node]>>10 ^ uint32(b); units[node] == 0 {
				units[node] = uint32(b)
				addBlock(node)
			}
		}
		units[node] |= 1 << 8
		units[node^units[node]>>10] = 1<<31 | uint32(len(texts))
		texts += replacements[key] + "\x00"
	}
	data := testutil.Must(binary.Append(binary.LittleEndian.AppendUint32(nil, uint32(4*len(units))), binary.LittleEndian, units))
	return fmt.Sprintf(`{"type": "Precompiled", "precompiled_charsmap": %s}`, testutil.Must(json.Marshal(append(data, texts...))))
}

func TestWordPiece(t *testing.T) {
	tok := wordPieceSketch().build(t)
	for text, want := range map[string]string{
		"abcb ABB":                        " abc|b| ab|b",
		"abcd a":                          " [UNK]| a", // the longest start is not given up for a, ##bcd
		"a.$漢字a":                          " a|.| $| 漢| [UNK]| a",
		"É\u00a0a\x00\u200b\ufffdb\t\r\n": " e| ab",
		"a[SEP]a [sep]":                   " a| [SEP]| a| [| sep| ]",
		strings.Repeat("á", 100):          " a" + strings.Repeat("|a", 99),
		strings.Repeat("a", 101):          " [UNK]",
	} {
		checkTokens(t, tok, text, want)
	}
	testutil.Equal(t, tok.Decode(encode(t, tok, "abb . a's[SEP]"), DecodeOptions{}), "abb. a ' s [SEP]")
}

func TestUnigram(t *testing.T) {
	tok := unigramSketch().build(t)
	for text, want := range map[string]string{
		"ab  abc":          " ab| |a|bc", // the best sum, not the longest start
		"aaa":              " |a|aa",     // of equals
		"a漢字b 漢":           " |a|<unk>|b| |<unk>",
		"a</s>a":           " |a|</s>| |a",
		"＜/s>":             " |<|/|s|>",
		"a\x01b\u00a0㎮":    " ab| |a|bc",
		"c\u0301":          " |b",
		"ª\u0301":          " |a",       // a short cluster is replaced whole
		"ª\u0301\u0301":    " |a|<unk>", // and a long one by character
		"c\u0301\u20d7":    " |c|<unk>",
		"\r\nb":            " ab",
		"\x01 \u00a0 \x01": "",
	} {
		checkTokens(t, tok, text, want)
	}
	checkTokens(t, tok, strings.Repeat("abc", latticeSums), " "+strings.Repeat("|a|bc", latticeSums))
	testutil.Equal(t, tok.Decode(encode(t, tok, "ab  c</s>"), DecodeOptions{}), "ab c</s>")
}

func TestUnigramFallsBackToBytes(t *testing.T) {
	s := unigramSketch("<0xC3>", "<0xA9>", "<0x78>")
	s.model["byte_fallback"] = true
	checkTokens(t, s.build(t), "éxa éy", " |<0xC3>|<0xA9>|<0x78>|a| |<unk>")
	delete(s.model, "unk_id")
	_, err := s.build(t).Encode(t.Context(), "y", EncodeOptions{})
	testutil.ErrorContains(t, err, "no unk_id")
}

func TestStripAccents(t *testing.T) {
	s := unigramSketch()
	s.normalizer = `{"type": "Sequence", "normalizers": [{"type": "NFKD"}, {"type": "StripAccents"}, {"type": "Lowercase"}]}`
	checkTokens(t, s.build(t), "Á\u093eＢ", " ab")
}

func TestOldFilesNameNoModel(t *testing.T) {
	for _, s := range []sketch{wordPieceSketch(), unigramSketch()} {
		want := encode(t, s.build(t), "abc ab")
		s.model["type"] = nil
		testutil.Equal(t, encode(t, s.build(t), "abc ab"), want)
	}
}

func TestPair(t *testing.T) {
	template := func(pair string) sketch {
		s := wordPieceSketch()
		items := strings.NewReplacer("c", `{"SpecialToken": {"id": "c"}}`, "s", `{"SpecialToken": {"id": "s"}}`, " ", ",",
			"0", `{"Sequence": {"type_id": 0}}`, "1", `{"Sequence": {"type_id": 1}}`)
		s.postProcessor = fmt.Sprintf(`{"type": "TemplateProcessing", "special_tokens": {"c": {"ids": [2]}, "s": {"ids": [3]}},
			"single": [%s], "pair": [%s]}`, items.Replace("c 0 s"), items.Replace(pair))
		return s
	}
	cls, sep := []int32{2}, []int32{3}
	for name, c := range map[string]struct {
		sketch
		want Pair
	}{
		"BERT":           {wordPieceSketch(), Pair{cls, sep, sep, true}},
		"RoBERTa":        {unigramSketch(), Pair{[]int32{0}, []int32{2, 2}, []int32{2}, false}},
		"typed template": {template("c 0 s 1 s"), Pair{cls, sep, sep, true}},
		"template":       {template("c 0 s c 0 s s"), Pair{cls, []int32{3, 2}, []int32{3, 3}, false}},
		"no template":    {template(""), Pair{cls, sep, sep, false}},
	} {
		testutil.Equal(t, c.build(t).Pair(), c.want, name)
	}
}

func TestTinyEncodersMatchTransformers(t *testing.T) {
	for _, name := range fixture.EncoderNames() {
		c := fixture.Classifier(t, name+"-3")
		tok := testutil.Must(Load(c.Dir))
		for i, texts := range c.Texts {
			switch p := tok.Pair(); len(texts) {
			case 1:
				testutil.Equal(t, testutil.Must(tok.Encode(t.Context(), texts[0], EncodeOptions{AddSpecial: true})), c.Inputs[i], name)
			case 2:
				testutil.Equal(t, slices.Concat(p.Before, encode(t, tok, texts[0]), p.Between, encode(t, tok, texts[1]), p.After), c.Inputs[i], name)
			}
		}
	}
}

func TestVocabularyAlone(t *testing.T) {
	const text = "A É é a漢 <new> [MASK]"
	lines := strings.Join(bertTokens, "\n")
	for name, c := range map[string]struct {
		files map[string]string
		want  string
	}{
		"defaults":        {nil, "a e e a 漢 [UNK] [UNK] [UNK] [MASK]"},
		"from Windows":    {map[string]string{"vocab.txt": "\ufeff" + strings.ReplaceAll(lines, "\n", "\r\n")}, "a e e a 漢 [UNK] [UNK] [UNK] [MASK]"},
		"cased":           {map[string]string{"tokenizer_config.json": `{"do_lower_case": false}`}, "A [UNK] é a 漢 [UNK] [UNK] [UNK] [MASK]"},
		"accents":         {map[string]string{"tokenizer_config.json": `{"strip_accents": false}`}, "a é é a 漢 [UNK] [UNK] [UNK] [MASK]"},
		"Chinese words":   {map[string]string{"tokenizer_config.json": `{"tokenize_chinese_chars": false}`}, "a e e [UNK] [UNK] [UNK] [UNK] [MASK]"},
		"added":           {map[string]string{"added_tokens.json": `{"<new>": 23}`}, "a e e a 漢 <new> [MASK]"},
		"another unknown": {map[string]string{"special_tokens_map.json": `{"unk_token": "[PAD]"}`}, "a e e a 漢 [PAD] [PAD] [PAD] [MASK]"},
	} {
		files := map[string]string{"config.json": `{"model_type": "distilbert"}`, "vocab.txt": lines + "\n"}
		maps.Copy(files, c.files)
		tok := testutil.Must(Load(folder(t, files)))
		testutil.Equal(t, tok.Decode(encode(t, tok, text), DecodeOptions{}), c.want, name)
		testutil.Equal(t, encode(t, tok, "[PAD]s"), []int32{0, 22}, name)
		testutil.Equal(t, tok.Pair(), Pair{[]int32{2}, []int32{3}, []int32{3}, true}, name)
	}
}

func TestClassesReplaceThePipeline(t *testing.T) {
	load := func(s sketch, modelType, settings string) *Tokenizer {
		s.postProcessor = ""
		return testutil.Must(Load(folder(t, map[string]string{
			"tokenizer.json": string(s.json(t)), "config.json": `{"model_type": "` + modelType + `"}`, "tokenizer_config.json": settings,
		})))
	}
	checkTokens(t, load(wordPieceSketch(), "bert", `{"do_lower_case": false}`), "A", " A")
	checkTokens(t, load(wordPieceSketch(), "bert", `{"do_lower_case": false, "tokenizer_class": "PreTrainedTokenizerFast"}`), "A", " a")
	checkTokens(t, load(wordPieceSketch(), "modernbert", `{"do_lower_case": false, "tokenizer_class": "BertTokenizer"}`), "A", " a")
	checkTokens(t, load(byteLevelSketch(), "roberta", `{"add_prefix_space": true}`), "hi", " hi")
	checkTokens(t, load(unigramSketch(), "bert", `{"tokenizer_class": "XLMRobertaTokenizerFast", "add_prefix_space": false}`), "ª b", "a|b")
	testutil.Equal(t, load(unigramSketch(), "xlm-roberta", "{}").Pair(), unigramSketch().build(t).Pair())
	testutil.Equal(t, load(wordPieceSketch(), "bert", `{"model_input_names": ["input_ids"]}`).Pair().Typed, false)

	tidy := load(wordPieceSketch(), "bert", `{"clean_up_tokenization_spaces": true}`)
	testutil.Equal(t, tidy.Decode(encode(t, tidy, "a's"), DecodeOptions{}), "a's")
}

func TestDamagedEncodersAreRefused(t *testing.T) {
	edited := func(s sketch, key string, value any) map[string]string {
		s.model[key] = value
		return map[string]string{"tokenizer.json": string(s.json(t))}
	}
	vocabulary := func(text, settings string) map[string]string {
		return map[string]string{"vocab.txt": text, "config.json": `{"model_type": "bert"}`, "tokenizer_config.json": settings}
	}
	lines, short, byteLevel := strings.Join(bertTokens, "\n"), unigramSketch(), unigramSketch()
	short.normalizer, byteLevel.preTokenizer = `{"type": "Precompiled", "precompiled_charsmap": "CAAAAAAA"}`, byteLevelJSON
	for want, files := range map[string]map[string]string{
		`lacks the unk_token "?"`:       edited(wordPieceSketch(), "unk_token", "?"),
		"max_input_chars_per_word":      edited(wordPieceSketch(), "max_input_chars_per_word", 0),
		"lacks its vocab":               edited(wordPieceSketch(), "type", "Unigram"),
		"unk_id 99":                     edited(unigramSketch(), "unk_id", 99),
		"not a spelling and a score":    edited(unigramSketch(), "vocab", [][]any{{"a"}}),
		"limit of 1024 bytes":           edited(unigramSketch(strings.Repeat("▁", 400)), "unk_id", 3),
		"charsmap is cut short":         edited(short, "unk_id", 3),
		"ByteLevel before Unigram":      edited(byteLevel, "unk_id", 3),
		`no line is the unk_token "[UN`: vocabulary("a\nb\n", "{}"),
		"Git LFS":                       vocabulary("version https://git-lfs.github.com/spec/v1\n", "{}"),
		"BertJapaneseTokenizer":         vocabulary(lines, `{"tokenizer_class": "BertJapaneseTokenizer"}`),
		"do_lower_case":                 vocabulary(lines, `{"do_lower_case": "no"}`),
	} {
		_, err := Load(folder(t, files))
		testutil.ErrorContains(t, err, want)
	}
}

// encoderSketches have special tokens that a normalizer, or the model alone, could make of users' text.
func encoderSketches() (sketches []sketch) {
	unsplit := wordPieceSketch()
	unsplit.normalizer, unsplit.preTokenizer = "", `{"type": "WhitespaceSplit"}`
	for _, s := range []sketch{wordPieceSketch(), unsplit, unigramSketch()} {
		normalized := s
		normalized.added = strings.ReplaceAll(s.added, "true", `true, "normalized": true`)
		sketches = append(sketches, s, normalized)
	}
	return sketches
}

func TestEncodersLimitCountsTokensNotBytes(t *testing.T) {
	for _, s := range []sketch{wordPieceSketch(), unigramSketch()} {
		tok := s.build(t)
		for _, unit := range []string{" ", "\x01", "z", "a ", "a" + strings.Repeat("\x01", 700)} {
			text := "a " + strings.Repeat(unit, 200_000/len(unit)) + " a"
			want := encode(t, tok, text)
			if got, err := tok.Encode(t.Context(), text, EncodeOptions{Limit: len(want), Cache: &Cache{}}); err != nil || !slices.Equal(got, want) {
				t.Errorf("%.9q, at the limit: got %d tokens and %v, want %d", unit, len(got), err, len(want))
			}
			if _, err := tok.Encode(t.Context(), text, EncodeOptions{Limit: len(want) - 1}); !errors.Is(err, ErrTooLong) {
				t.Errorf("%.9q, past the limit: got %v", unit, err)
			}
		}
	}
}

func TestEncodersWorkIsLinearAndMetered(t *testing.T) {
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	for _, s := range []sketch{wordPieceSketch(), unigramSketch()} {
		tok := s.build(t)
		steps := func(text string) int {
			ctx, m := meter.Of(t.Context(), 0)
			testutil.Must(tok.Encode(ctx, text, EncodeOptions{}))
			return m.Spent()
		}
		for _, unit := range []string{"a", "ab ", " ", "\x01", "漢", "ª\u0301", "."} {
			text := strings.Repeat(unit, 20_000/len(unit))
			tenfold := strings.Repeat(text, 10)
			if few, many := steps(text), steps(tenfold); few < 10*len(text) || many > 15*few {
				t.Errorf("%q takes %d steps, and ten times as much %d", unit, few, many)
			}
			if _, err := tok.Encode(cancelled, text, EncodeOptions{}); !errors.Is(err, context.Canceled) {
				t.Errorf("%q, cancelled: got %v", unit, err)
			}
		}
	}
}

func TestSearchesOfALongTokenAreMetered(t *testing.T) {
	long := strings.Repeat("a", 1000) + "b"
	pieces := wordPieceSketch("##" + long)
	pieces.model["max_input_chars_per_word"] = 1 << 20
	for _, s := range []sketch{pieces, unigramSketch(long)} {
		_, err := s.build(t).Encode(meter.WithLimit(20e6).Attach(t.Context()), strings.Repeat("a", 50_000), EncodeOptions{})
		testutil.ErrorContains(t, err, "limit of 20 million steps")
	}
}
