package tokenizer

import (
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/penstock-llm/penstock/internal/text/meter"
)

// preTokenizer cuts a segment into smaller, non-empty ones, and may rewrite them.
type preTokenizer func(m *meter.Meter, s segment, emit func(segment) error) error

// preTokenizerChain gathers the stages of the file's pre-tokenizers.
type preTokenizerChain struct {
	stages    []preTokenizer
	byteLevel bool // the BPE model maps bytes to the ByteLevel alphabet itself, which saves a string for each word
	lossy     bool // a stage drops white space

	wordStages, numberStages int // how many stages split by a known pattern for words, and for numbers
}

func (c *preTokenizerChain) add(s *stepSpec) error {
	if c.byteLevel {
		return unsupported("pre-tokenizer", s.Type+" after ByteLevel", "ByteLevel as the last one")
	}
	switch s.Type {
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
	case "WhitespaceSplit":
		c.stages, c.lossy = append(c.stages, splitWords(func(rune) bool { return false })), true
		return nil
	case "BertPreTokenizer":
		c.stages, c.lossy = append(c.stages, splitWords(isBertPunctuation)), true
		return nil
	}
	return unsupported("pre-tokenizer", s.Type, "BertPreTokenizer, ByteLevel, Digits, Metaspace, Split or WhitespaceSplit")
}

// splitWords cuts at white space, which it drops, and around each character that stands alone.
func splitWords(alone func(rune) bool) preTokenizer {
	return func(m *meter.Meter, s segment, emit func(segment) error) error {
		start := 0
		cut := func(end int) (err error) {
			if start < end {
				err = emit(s.slice(start, end))
			}
			start = end
			return err
		}
		for at, r := range s.text {
			size := utf8.RuneLen(r)
			err := m.Spend(size * 2 * scanSteps)
			switch {
			case err != nil:
			case unicode.IsSpace(r):
				err, start = cut(at), at+size
			case alone(r):
				if err = cut(at); err == nil {
					err = cut(at + size)
				}
			}
			if err != nil {
				return err
			}
		}
		return cut(len(s.text))
	}
}

// splitsAtSpaces reports whether the stages are known to split between a letter and a space, and to split each side
// without regard to the other.
func (c *preTokenizerChain) splitsAtSpaces() bool {
	return c.wordStages == 1 && c.numberStages+1 == len(c.stages)
}

func (c *preTokenizerChain) addByteLevel(spec *stepSpec) error {
	c.byteLevel = true
	if trueOrAbsent(spec.AddPrefixSpace) {
		c.stages = append(c.stages, func(_ *meter.Meter, s segment, emit func(segment) error) error {
			s.text = withPrefix(s.text, " ")
			return emit(s)
		})
	}
	if !trueOrAbsent(spec.UseRegex) {
		return nil
	}
	return c.addSplit(patternSpec{Regex: byteLevelWords}, isolated, false)
}

func (c *preTokenizerChain) addMetaspace(spec *stepSpec) error {
	scheme, err := spec.metaspaceScheme()
	if err != nil {
		return err
	}
	spaces := literalPattern(" ")
	c.stages = append(c.stages, func(m *meter.Meter, s segment, emit func(segment) error) (err error) {
		if strings.Contains(s.text, " ") { // it has none after WhitespaceSplit
			s.text, err = spaces.replace(m, s.text, spec.Replacement)
		} else {
			err = m.Spend(len(s.text) * copySteps)
		}
		if err != nil {
			return err
		}
		if scheme == "always" || scheme == "first" && s.first {
			s.text = withPrefix(s.text, spec.Replacement)
		}
		return emit(s)
	})
	if trueOrAbsent(spec.Split) {
		c.stages = append(c.stages, splitBefore(spec.Replacement))
	}
	return nil
}

// splitBefore starts a word at each such character. Unlike a Split it allocates nothing, which matters when its
// segments are single words already.
func splitBefore(character string) preTokenizer {
	return func(m *meter.Meter, s segment, emit func(segment) error) (err error) {
		for start, end := 0, 0; start < len(s.text) && err == nil; start = end {
			end = len(s.text)
			if i := strings.Index(s.text[start+1:], character); i >= 0 {
				end = start + 1 + i
			}
			if err = m.Spend(matchSteps + (end-start)*scanSteps); err == nil {
				err = emit(s.slice(start, end))
			}
		}
		return err
	}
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

// joins reports whether two neighbouring spans stay in one word. left and right say whether each is a delimiter.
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
	c.stages = append(c.stages, func(m *meter.Meter, s segment, emit func(segment) error) error {
		cut := splitter{meter: m, segment: s, behavior: b, emit: emit}
		err := find(m, s.text, func(start, end int) error {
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

// splitter groups the consecutive spans of a segment into words.
type splitter struct {
	meter      *meter.Meter
	segment    segment
	behavior   behavior
	emit       func(segment) error
	start, end int  // the word so far
	delimiter  bool // the word's last span is a delimiter
}

func (c *splitter) span(end int, delimiter bool) (err error) {
	if err = c.meter.Spend(matchSteps + (end-c.end)*scanSteps); err == nil && !c.behavior.joins(c.delimiter, delimiter) {
		err = c.flush()
		c.start = c.end
	}
	c.end, c.delimiter = end, delimiter
	return err
}

func (c *splitter) flush() error {
	if c.start == c.end || c.delimiter && c.behavior == removed {
		return nil
	}
	return c.emit(c.segment.slice(c.start, c.end))
}
