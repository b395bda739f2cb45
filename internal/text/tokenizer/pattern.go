package tokenizer

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/penstock-llm/penstock/internal/text/meter"
	"github.com/penstock-llm/penstock/internal/text/regex"
)

// pattern calls yield with the byte range of each match in text, which is valid UTF-8. It stops at yield's first error.
type pattern func(m *meter.Meter, text string, yield func(start, end int) error) error

type patternSpec struct {
	String string `json:"String"`
	Regex  string `json:"Regex"`
}

func (s patternSpec) build() (pattern, error) {
	switch {
	case len(s.String) > maxTokenBytes:
		return nil, tooLarge("a pattern's String", maxTokenBytes, "bytes")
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
	return func(_ *meter.Meter, text string, yield func(start, end int) error) error {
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

func regexPattern(expression string) (pattern, error) {
	re, err := regex.Compile(expression)
	if err != nil {
		return nil, fmt.Errorf("the tokenizer's regular expression is not supported: %w", err)
	}
	return re.Find, nil
}

// replace returns text with content in place of each match.
func (p pattern) replace(m *meter.Meter, text, content string) (string, error) {
	var out strings.Builder
	out.Grow(len(text) + len(text)/2)
	done := 0
	err := p(m, text, func(start, end int) error {
		out.WriteString(text[done:start])
		out.WriteString(content)
		done = end
		return cmp.Or(checkGrowth(len(text), out.Len()), m.Spend(matchSteps+len(content)*copySteps))
	})
	out.WriteString(text[done:])
	return out.String(), cmp.Or(err, m.Spend(len(text)*copySteps))
}
