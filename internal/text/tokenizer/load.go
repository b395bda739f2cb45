package tokenizer

import (
	"bytes"
	"cmp"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/penstock-llm/penstock/internal/base/textfile"
	"github.com/penstock-llm/penstock/internal/text/meter"
)

// Load reads a model folder's tokenizer.json, or else BERT's vocab.txt, and the special and added tokens that the
// configuration files beside it declare.
func Load(dir string) (*Tokenizer, error) {
	path, read := filepath.Join(dir, "tokenizer.json"), parse
	data, err := textfile.Read(path)
	if errors.Is(err, fs.ErrNotExist) {
		path, read = filepath.Join(dir, "vocab.txt"), parseVocabulary
		data, err = textfile.Read(path)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s has no tokenizer.json or vocab.txt: copy the base model's, or %s", dir, writeTokenizer)
	}
	if err != nil {
		return nil, err
	}
	c, err := readConfig(dir)
	if err != nil {
		return nil, err
	}
	t, err := read(data, c)
	if err != nil {
		return nil, textfile.InFile(path, err)
	}
	return t, nil
}

const writeTokenizer = "write one with transformers: AutoTokenizer.from_pretrained(DIR).save_pretrained(DIR)"

// Bytes returns a tokenizer for a model that has none. Ids 0 to 255 are bytes, and larger ids decode to letters, so
// that whatever the model generates is text.
func Bytes() *Tokenizer {
	ids, spellings := make(map[string]int32, 256), make([]string, 256)
	t := &Tokenizer{eos: noToken, pieces: pieceTable{starts: []int32{0}, lettersBeyond: true}}
	for b := range int32(256) {
		spellings[b] = string(byteToChar(byte(b)))
		ids[spellings[b]] = b
		t.pieces.add([]byte{byte(b)}, kindText)
	}
	t.bpe = newBPE(modelSpec{Vocab: vocabulary{ids: ids, spellings: spellings}}, true)
	t.model = t.bpe
	return t
}

// file is tokenizer.json. Its truncation and padding are left out: transformers too applies them
// only when asked.
type file struct {
	AddedTokens   []addedToken `json:"added_tokens"`
	Normalizer    *stepSpec    `json:"normalizer"`
	PreTokenizer  *stepSpec    `json:"pre_tokenizer"`
	Model         modelSpec    `json:"model"`
	PostProcessor *stepSpec    `json:"post_processor"`
	Decoder       *stepSpec    `json:"decoder"`
}

func parse(data []byte, c config) (*Tokenizer, error) {
	var f file
	if err := unmarshal(data, &f); err != nil {
		return nil, explainUnreadable(data, err)
	}
	return f.build(c)
}

// parseVocabulary reads vocab.txt, which leaves the pipeline to the tokenizer's class.
func parseVocabulary(data []byte, c config) (*Tokenizer, error) {
	if c.class != bertClass {
		return nil, fmt.Errorf("only BertTokenizer is read from this file alone, and the folder names %q: add a tokenizer.json, or %s",
			cmp.Or(c.overrides.Class, c.model.Class, c.model.Type), writeTokenizer)
	}
	f := file{Model: modelSpec{Type: "WordPiece"}}
	if err := f.Model.Vocab.readLines(string(data)); err != nil {
		return nil, err
	}
	for _, role := range []string{"unk_token", "cls_token", "sep_token"} {
		if _, ok := f.Model.Vocab.ids[c.named[role]]; !ok {
			return nil, explainUnreadable(data, fmt.Errorf("no line is the %s %q", role, c.named[role]))
		}
	}
	return f.build(c)
}

func (f *file) build(c config) (*Tokenizer, error) {
	if err := f.Model.validate(); err != nil {
		return nil, err
	}
	added := c.addedTokens(f.AddedTokens, f.Model.Vocab.ids)
	c.overrides.apply(f, c.model)
	if c.class != nil {
		if err := c.class.apply(f, c, added); err != nil {
			return nil, err
		}
	}

	t := &Tokenizer{eos: noToken}
	if f.Decoder == nil {
		t.decoder = decoder{separator: " ", strip: " "}
	}
	var pre preTokenizerChain
	err := errors.Join(
		f.Normalizer.each(t.addNormalizer),
		f.PreTokenizer.each(pre.add),
		f.PostProcessor.each(t.addPostProcessor),
		f.Decoder.each(t.decoder.add),
	)
	if err != nil {
		return nil, err
	}
	t.preTokenizers, t.splitsAtSpaces = pre.stages, pre.splitsAtSpaces()
	if err = t.setModel(f.Model, pre.byteLevel); err != nil {
		return nil, err
	}
	t.lossy = t.lossy || pre.lossy || t.bpe == nil
	t.pair.Typed = t.pair.Typed && !c.bert.untyped()
	t.decoder.tidyText = c.overrides.CleanUp && t.bpe == nil
	t.named = c.spellings(added)
	if err = t.register(added, c); err != nil {
		return nil, err
	}
	if t.pieces, err = newPieceTable(f.Model.Vocab.spellings, added, t.decoder); err != nil {
		return nil, err
	}
	return t, nil
}

// register makes Encode look for the added tokens. It normalizes the content of those that are matched after normalization.
func (t *Tokenizer) register(added []addedToken, c config) (err error) {
	t.added = added
	m, size := meter.New(0), 0
	for i := range added {
		token := &added[i]
		token.spelling, token.control = token.Content, token.Special
		if token.Content == c.named["eos_token"] {
			t.eos = token.id
		}
		if token.Normalized {
			if token.Content, err = normalize(m, t.normalizers, token.Content); err != nil {
				return fmt.Errorf("the added token %.40q: %w", token.spelling, err)
			}
		}
		if size += max(len(token.Content), len(token.spelling)); size > maxAddedBytes {
			return tooLarge("the list of added tokens", maxAddedBytes, "bytes")
		}
	}
	t.indexAddedTokens()
	control := slices.Sorted(slices.Values(c.control))
	t.MarkControl(func(spelling string) bool {
		_, found := slices.BinarySearch(control, spelling)
		return found
	})
	return nil
}

// unmarshal keeps the last value of a repeated key, as Python does. That is also much faster than checking a vocabulary
// for repeats.
func unmarshal(data []byte, v any) error {
	return textfile.JSONError(data, json.Unmarshal(data, v, jsontext.AllowDuplicateNames(true)))
}

// explainUnreadable finds the likely reason why data does not have the shape of a tokenizer.json.
func explainUnreadable(data []byte, err error) error {
	if bytes.HasPrefix(data, []byte("version https://git-lfs")) {
		return errors.New("this is a Git LFS pointer, not the file: run `git lfs pull` in the folder")
	}
	var f struct {
		Model struct {
			Type string `json:"type"`
		} `json:"model"`
	}
	if unmarshal(data, &f) == nil && f.Model.Type != "" && !slices.Contains(modelKinds, f.Model.Type) {
		return unsupportedModel(f.Model.Type)
	}
	return damaged(err)
}

func damaged(err error) error {
	return fmt.Errorf("the file is damaged, so repair it or download it again: %w", err)
}

func unsupported(component, name, supported string) error {
	return fmt.Errorf("the tokenizer's %s %q is not supported: use a model whose tokenizer needs only %s",
		component, name, supported)
}
