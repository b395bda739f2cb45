package formatter

import (
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/penstock-llm/penstock/internal/text/meter"
	"github.com/penstock-llm/penstock/internal/text/prompt"
	"github.com/penstock-llm/penstock/internal/text/tokenizer"
)

// block is a template and the value that fills it: a persona, a scenario or a message.
type block struct {
	template *template
	value    string
}

// document is a text as a list of blocks. It is written out only on demand, so that a long one is cheap to cut.
type document struct {
	meter             *meter.Meter
	botName, userName string
	prefixes          prompt.TurnPrefixes
	turnTokens        []string // the control tokens that open or close a turn
	blocks            []block
}

// These templates write only their value. A raw value may spell control tokens, and a plain one may not.
var (
	rawText   = &template{elements: []element{{placeholder: true, raw: true}}}
	plainText = &template{elements: []element{{placeholder: true}}}
)

func rawDocument(text string) document {
	return document{blocks: []block{{rawText, tokenizer.ValidText(text)}}}
}

// with returns a document of the same speakers and other blocks.
func (d document) with(blocks ...[]block) document {
	d.blocks = slices.Concat(blocks...)
	return d
}

// valuesAlone leaves out the templates.
func (d document) valuesAlone() document {
	d = d.with(d.blocks)
	for i := range d.blocks {
		d.blocks[i].template = plainText
	}
	return d
}

func (d document) fill(b block, e element) tokenizer.Part {
	switch {
	case !e.placeholder:
		return tokenizer.Part{Text: e.text}
	case e.text == botName:
		return tokenizer.Part{Text: d.botName, Plain: true}
	case e.text == userName:
		return tokenizer.Part{Text: d.userName, Plain: true}
	}
	return tokenizer.Part{Text: b.value, Plain: !e.raw}
}

func (d document) valueBytes() (n int) {
	for _, b := range d.blocks {
		n += len(b.value)
	}
	return n
}

// values joins the blocks' values.
func (d document) values() string {
	var text strings.Builder
	for _, b := range d.blocks {
		text.WriteString(b.value)
	}
	return text.String()
}

// tail writes out the whole characters among the last n bytes. It gives up past maxParts.
func (d document) tail(n int) (parts []tokenizer.Part) {
	for i := len(d.blocks) - 1; i >= 0 && n > 0 && len(parts) <= maxParts; i-- {
		for _, e := range slices.Backward(d.blocks[i].template.elements) {
			part := d.fill(d.blocks[i], e)
			part.Text, n = suffix(part.Text, n), max(n-len(part.Text), 0)
			if part.Text != "" {
				parts = append(parts, part)
			}
		}
	}
	slices.Reverse(parts)
	return parts
}

// prefix returns the whole characters among the first n bytes of s.
func prefix(s string, n int) string {
	n = min(n, len(s))
	for n < len(s) && !utf8.RuneStart(s[n]) {
		n--
	}
	return s[:n]
}

// suffix returns the whole characters among the last n bytes of s.
func suffix(s string, n int) string {
	s = s[max(len(s)-n, 0):]
	for s != "" && !utf8.RuneStart(s[0]) {
		s = s[1:]
	}
	return s
}
