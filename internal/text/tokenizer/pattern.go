package tokenizer

import (
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/dlclark/regexp2/v2"
)

// pattern calls yield with the byte range of each match in text, which is valid UTF-8. It stops at yield's first error.
type pattern func(text string, yield func(start, end int) error) error

type patternSpec struct {
	String string `json:"String"`
	Regex  string `json:"Regex"`
}

func (s patternSpec) build() (pattern, error) {
	switch {
	case s.String != "":
		return literalPattern(s.String), nil
	case scanners[s.Regex] != nil:
		return scanners[s.Regex], nil
	case s.Regex != "":
		return regexPattern(s.Regex)
	}
	return nil, damaged(errors.New("a pattern has neither a String nor a Regex"))
}

func literalPattern(literal string) pattern {
	return func(text string, yield func(start, end int) error) error {
		for end := 0; ; {
			i := strings.Index(text[end:], literal)
			if i < 0 {
				return nil
			}
			end += i + len(literal)
			if err := yield(end-len(literal), end); err != nil {
				return err
			}
		}
	}
}

// regexPattern needs a backtracking engine, because the usual patterns look ahead.
func regexPattern(expression string) (pattern, error) {
	re, err := regexp2.Compile(expression, regexp2.Multiline) // as in Oniguruma, ^ and $ match at each line
	if err != nil {
		return nil, fmt.Errorf("the tokenizer's regular expression is not supported: %w", err)
	}
	return func(text string, yield func(start, end int) error) error {
		runes := []rune(text)
		index, offset := 0, 0 // the same place, in runes and in bytes
		advance := func(to int) int {
			for ; index < to; index++ {
				offset += utf8.RuneLen(runes[index])
			}
			return offset
		}
		var yieldErr error
		err := re.FindRunesMatches(runes, 0, func(match regexp2.MatchView) bool {
			start, length, _ := match.GroupRange(0)
			yieldErr = yield(advance(start), advance(start+length))
			return yieldErr == nil
		})
		return errors.Join(err, yieldErr)
	}, nil
}

// replace returns text with content in place of each match.
func (p pattern) replace(text, content string) (string, error) {
	var out strings.Builder
	out.Grow(len(text))
	done := 0
	err := p(text, func(start, end int) error {
		out.WriteString(text[done:start])
		out.WriteString(content)
		done = end
		return nil
	})
	out.WriteString(text[done:])
	return out.String(), err
}
