package tokenizer

import (
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"slices"
)

// wordModel turns words into tokens.
type wordModel interface {
	// appendWords appends the tokens of text, using w as scratch space. It may stop once there are more than limit ids.
	appendWords(ids []int32, text string, w *word, limit int) ([]int32, error)
}

var modelKinds = []string{"BPE", "Unigram", "WordPiece"}

func unsupportedModel(kind string) error {
	return unsupported("model", kind, "BPE, Unigram or WordPiece")
}

type modelSpec struct {
	Type          string     `json:"type"` // absent in the oldest files; see kind
	Vocab         vocabulary `json:"vocab"`
	Unknown       string     `json:"unk_token"`                 // BPE, WordPiece
	SubwordPrefix string     `json:"continuing_subword_prefix"` // BPE, WordPiece
	ByteFallback  bool       `json:"byte_fallback"`             // BPE, Unigram
	UnknownID     *int32     `json:"unk_id"`                    // Unigram
	MaxCharacters int32      `json:"max_input_chars_per_word"`  // WordPiece

	// The rest is BPE's.
	Merges       jsontext.Value `json:"merges"`
	FuseUnknown  bool           `json:"fuse_unk"`
	IgnoreMerges bool           `json:"ignore_merges"`
	Dropout      float64        `json:"dropout"`
	WordSuffix   string         `json:"end_of_word_suffix"`
}

// kind is the model's type, or else the one that its keys imply.
func (s modelSpec) kind() string {
	switch {
	case s.Type != "":
		return s.Type
	case s.Vocab.scores != nil:
		return "Unigram"
	case s.MaxCharacters != 0 && s.Merges.Kind() != '[':
		return "WordPiece"
	}
	return "BPE"
}

func (s modelSpec) validate() error {
	switch kind := s.kind(); {
	case !slices.Contains(modelKinds, kind):
		return unsupportedModel(kind)
	case len(s.Unknown) > maxTokenBytes:
		return tooLarge("the unk_token", maxTokenBytes, "bytes")
	case len(s.Vocab.ids) == 0 || (kind == "Unigram") != (s.Vocab.scores != nil):
		return damaged(errors.New("the model lacks its vocab"))
	case kind == "BPE":
		return s.validateBPE()
	}
	return nil
}

// setModel builds the model of a valid spec.
func (t *Tokenizer) setModel(s modelSpec, byteLevel bool) (err error) {
	switch kind := s.kind(); {
	case kind == "BPE":
		t.bpe = newBPE(s, byteLevel)
		t.model, err = t.bpe, t.bpe.readMerges(s.Merges)
	case byteLevel:
		err = unsupported("pre-tokenizer", "ByteLevel before "+kind, "ByteLevel before BPE")
	case kind == "Unigram":
		t.model, err = newUnigram(s)
	default:
		t.model, err = newWordPiece(s)
	}
	return err
}

// fallbackTokens are the ids of <0x00> to <0xFF>, for characters outside the vocabulary.
func (s modelSpec) fallbackTokens() (ids [256]int32) {
	for b := range ids {
		id, ok := s.Vocab.ids[fmt.Sprintf("<0x%02X>", b)]
		if ids[b] = id; !ok || !s.ByteFallback {
			ids[b] = noToken
		}
	}
	return ids
}

// Unknown is the token that stands for text that the vocabulary can't spell, or -1 if there is none.
func (t *Tokenizer) Unknown() int32 {
	switch m := t.model.(type) {
	case *wordPiece:
		return m.unknown
	case *unigram:
		return m.unknown
	}
	if id, ok := t.bpe.ids[t.bpe.unknown]; ok && t.bpe.unknown != "" {
		return id
	}
	return noToken
}
