package tokenizer

import (
	"errors"
	"slices"
	"unicode/utf8"
)

// stepSpec is a normalizer, a pre-tokenizer, a post-processor or a decoder in tokenizer.json. Its type decides which
// of the other fields apply.
type stepSpec struct {
	Type string `json:"type"`

	// Sequence has one of these.
	Normalizers   []*stepSpec `json:"normalizers"`
	PreTokenizers []*stepSpec `json:"pretokenizers"`
	Processors    []*stepSpec `json:"processors"`
	Decoders      []*stepSpec `json:"decoders"`

	Pattern          patternSpec `json:"pattern"`    // Replace, Split
	Content          string      `json:"content"`    // Replace, and the decoder Strip
	Prepend          string      `json:"prepend"`    // Prepend
	StripLeft        bool        `json:"strip_left"` // the normalizer Strip
	StripRight       bool        `json:"strip_right"`
	Start            int         `json:"start"` // the decoder Strip
	Stop             int         `json:"stop"`
	Behavior         behavior    `json:"behavior"` // Split
	Invert           bool        `json:"invert"`
	IndividualDigits bool        `json:"individual_digits"` // Digits
	UseRegex         *bool       `json:"use_regex"`         // ByteLevel
	AddPrefixSpace   *bool       `json:"add_prefix_space"`  // ByteLevel, Metaspace
	Replacement      string      `json:"replacement"`       // Metaspace
	PrependScheme    string      `json:"prepend_scheme"`
	Split            *bool       `json:"split"`
	CharacterMap     []byte      `json:"precompiled_charsmap"` // Precompiled
	CLS              marker      `json:"cls"`                  // BertProcessing, RobertaProcessing
	SEP              marker      `json:"sep"`
	Prefix           string      `json:"prefix"` // the decoder WordPiece
	CleanUp          *bool       `json:"cleanup"`
	bertNormalizer
	templateProcessing
}

// flatten lists the steps in order, with each Sequence replaced by its members. s may be nil.
func (s *stepSpec) flatten() (steps []*stepSpec) {
	if s == nil {
		return nil
	}
	if s.Type != "Sequence" {
		return []*stepSpec{s}
	}
	for _, member := range slices.Concat(s.Normalizers, s.PreTokenizers, s.Processors, s.Decoders) {
		steps = append(steps, member.flatten()...)
	}
	return steps
}

// each calls add with every step, up to the first error.
func (s *stepSpec) each(add func(*stepSpec) error) error {
	steps := s.flatten()
	if len(steps) > maxSequence {
		return tooLarge("a Sequence", maxSequence, "members")
	}
	size := 0
	for _, step := range steps {
		if size += len(step.Pattern.Regex); size > maxRegexBytes {
			return tooLarge("the text of the regular expressions", maxRegexBytes, "bytes")
		}
		if err := add(step); err != nil {
			return err
		}
	}
	return nil
}

// find returns the first step of a type, or nil.
func (s *stepSpec) find(kind string) *stepSpec {
	for _, step := range s.flatten() {
		if step.Type == kind {
			return step
		}
	}
	return nil
}

// metaspaceScheme returns "always", "first" or "never": which segments gain a leading space.
func (s *stepSpec) metaspaceScheme() (string, error) {
	if utf8.RuneCountInString(s.Replacement) != 1 {
		return "", damaged(errors.New("a Metaspace has no replacement of one character"))
	}
	if !trueOrAbsent(s.AddPrefixSpace) {
		return "never", nil
	}
	switch s.PrependScheme {
	case "":
		return "always", nil
	case "always", "first", "never":
		return s.PrependScheme, nil
	}
	return "", unsupported("prepend_scheme", s.PrependScheme, "always, first or never")
}

func trueOrAbsent(b *bool) bool { return b == nil || *b }
