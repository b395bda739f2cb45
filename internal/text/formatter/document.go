package formatter

import (
	"slices"
	"unicode/utf8"

	"github.com/penstock-llm/penstock/internal/text/prompt"
	"github.com/penstock-llm/penstock/internal/text/tokenizer"
)

// block is a template and its own value: a persona, a scenario or a message.
type block struct {
	template *template
	value    string
}

// document is a text that has not been written out, so that a long one costs little to cut.
type document struct {
	botName, userName string
	openers           prompt.TurnPrefixes
	openingTokens     []string // the openers that are control tokens
	blocks            []block
}

// Templates that write their value alone: a prompt's text, or text that spells no special token.
var (
	rawText   = template{{placeholder: true, raw: true}}
	plainText = template{{placeholder: true}}
)

func rawDocument(text string) document {
	return document{blocks: []block{{&rawText, valid(text)}}}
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
		d.blocks[i].template = &plainText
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

func (d document) blockBytes(b block) (n int) {
	for _, e := range *b.template {
		n += len(d.fill(b, e).Text)
	}
	return n
}

func (d document) bytes() (n int) {
	for _, b := range d.blocks {
		n += d.blockBytes(b)
	}
	return n
}

// tail writes out the whole characters among the last n bytes.
func (d document) tail(n int) (parts []tokenizer.Part) {
	for i := len(d.blocks) - 1; i >= 0 && n > 0; i-- {
		for _, e := range slices.Backward(*d.blocks[i].template) {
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

// valid repairs text as the tokenizer would, so that lengths in bytes agree with it.
func valid(s string) string { return tokenizer.ValidText(s) }
