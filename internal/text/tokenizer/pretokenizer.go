package tokenizer

import (
	"errors"
	"strings"
)

// preTokenizer cuts a segment into smaller, non-empty ones, and may rewrite them.
type preTokenizer func(s segment, emit func(segment) error) error

type preTokenizerSpec struct {
	Type             string              `json:"type"`
	PreTokenizers    []*preTokenizerSpec `json:"pretokenizers"`
	Pattern          patternSpec         `json:"pattern"`
	Behavior         behavior            `json:"behavior"`
	Invert           bool                `json:"invert"`
	IndividualDigits bool                `json:"individual_digits"`
	UseRegex         *bool               `json:"use_regex"`
	Split            *bool               `json:"split"`
	spacing
}

// spacing is how a pre-tokenizer, or the decoder that undoes it, treats spaces.
type spacing struct {
	Replacement    string `json:"replacement"`
	PrependScheme  string `json:"prepend_scheme"`
	AddPrefixSpace *bool  `json:"add_prefix_space"`
}

// metaspaceScheme returns "always", "first" or "never": which segments gain a leading space.
func (s spacing) metaspaceScheme() (string, error) {
	if s.Replacement == "" {
		return "", damaged(errors.New("a Metaspace has no replacement"))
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

// preTokenizerChain gathers the stages that a preTokenizerSpec describes.
type preTokenizerChain struct {
	stages    []preTokenizer
	byteLevel bool // the model respells each word's bytes as letters, which saves a string per word

	wordStages, numberStages int // those known to split off words, and numbers
}

func (c *preTokenizerChain) add(s *preTokenizerSpec) error {
	if s == nil {
		return nil
	}
	if c.byteLevel {
		return unsupported("pre-tokenizer", s.Type+" after ByteLevel", "ByteLevel as the last one")
	}
	switch s.Type {
	case "Sequence":
		for _, inner := range s.PreTokenizers {
			if err := c.add(inner); err != nil {
				return err
			}
		}
		return nil
	case "Split":
		return c.addSplit(s.Pattern, s.Behavior, s.Invert)
	case "Digits":
		if s.IndividualDigits {
			return c.addSplit(patternSpec{Regex: anyNumber}, isolated, false)
		}
		return c.addSplit(patternSpec{Regex: anyNumber}, contiguous, false)
	case "ByteLevel":
		return c.addByteLevel(s)
	case "Metaspace":
		return c.addMetaspace(s)
	}
	return unsupported("pre-tokenizer", s.Type, "ByteLevel, Digits, Metaspace or Split")
}

func (c *preTokenizerChain) addByteLevel(spec *preTokenizerSpec) error {
	c.byteLevel = true
	if trueOrAbsent(spec.AddPrefixSpace) {
		c.stages = append(c.stages, func(s segment, emit func(segment) error) error {
			s.text = withPrefix(s.text, " ")
			return emit(s)
		})
	}
	if !trueOrAbsent(spec.UseRegex) {
		return nil
	}
	return c.addSplit(patternSpec{Regex: byteLevelWords}, isolated, false)
}

func (c *preTokenizerChain) addMetaspace(spec *preTokenizerSpec) error {
	scheme, err := spec.metaspaceScheme()
	if err != nil {
		return err
	}
	c.stages = append(c.stages, func(s segment, emit func(segment) error) error {
		s.text = strings.ReplaceAll(s.text, " ", spec.Replacement)
		if scheme == "always" || scheme == "first" && s.first {
			s.text = withPrefix(s.text, spec.Replacement)
		}
		return emit(s)
	})
	if !trueOrAbsent(spec.Split) {
		return nil
	}
	return c.addSplit(patternSpec{String: spec.Replacement}, mergedWithNext, false)
}

func withPrefix(text, prefix string) string {
	if strings.HasPrefix(text, prefix) {
		return text
	}
	return prefix + text
}

// behavior says what a split does with its delimiters.
type behavior string

const (
	isolated           behavior = "Isolated"
	removed            behavior = "Removed"
	contiguous         behavior = "Contiguous"
	mergedWithPrevious behavior = "MergedWithPrevious"
	mergedWithNext     behavior = "MergedWithNext"
)

// joins tells whether two neighbouring spans stay together, given which of them are delimiters.
func (b behavior) joins(left, right bool) bool {
	switch b {
	case contiguous:
		return left == right
	case mergedWithPrevious:
		return !left && right
	case mergedWithNext:
		return left && !right
	}
	return false
}

// addSplit adds a stage whose delimiters are the pattern's matches or, inverted, the text between.
func (c *preTokenizerChain) addSplit(spec patternSpec, b behavior, invert bool) error {
	switch b {
	case isolated, removed, contiguous, mergedWithPrevious, mergedWithNext:
	default:
		return unsupported("split behavior", string(b), "Isolated, Removed, Contiguous, MergedWithPrevious or MergedWithNext")
	}
	if spec.String == "" && !invert {
		switch spec.Regex {
		case byteLevelWords, llama3Words, qwen2Words, tekkenWords, o200kWords:
			if b == isolated {
				c.wordStages++
			}
		case anyNumber:
			if b == isolated || b == contiguous {
				c.numberStages++
			}
		}
	}
	find, err := spec.build()
	if err != nil {
		return err
	}
	c.stages = append(c.stages, func(s segment, emit func(segment) error) error {
		cut := cutter{segment: s, behavior: b, emit: emit}
		err := find(s.text, func(start, end int) error {
			if start > cut.end {
				if err := cut.span(start, invert); err != nil {
					return err
				}
			}
			return cut.span(end, !invert)
		})
		if err == nil && cut.end < len(s.text) {
			err = cut.span(len(s.text), invert)
		}
		if err != nil {
			return err
		}
		return cut.flush()
	})
	return nil
}

// cutter groups the consecutive spans of a segment into words.
type cutter struct {
	segment    segment
	behavior   behavior
	emit       func(segment) error
	start, end int  // the word so far
	delimiter  bool // its last span is one
}

func (c *cutter) span(end int, delimiter bool) (err error) {
	if !c.behavior.joins(c.delimiter, delimiter) {
		err = c.flush()
		c.start = c.end
	}
	c.end, c.delimiter = end, delimiter
	return err
}

func (c *cutter) flush() error {
	if c.start == c.end || c.delimiter && c.behavior == removed {
		return nil
	}
	return c.emit(c.segment.slice(c.start, c.end))
}
