package formatter

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/text/unicode/norm"

	"github.com/penstock-llm/penstock/internal/text/tokenizer"
)

// Reading is how much of an exchange a reward model reads. Empty is [ReadConversation].
type Reading string

// The readings.
const (
	ReadConversation Reading = "conversation"
	ReadPair         Reading = "pair" // the last message and the reply, as a cross-encoder's two texts
	ReadReply        Reading = "reply"
)

// Check refuses an unknown reading. An error's text is meant to follow the key.
func (r Reading) Check() error {
	if !slices.Contains([]Reading{"", ReadConversation, ReadPair, ReadReply}, r) {
		return fmt.Errorf("must be %s, %s or %s, not %.40q", ReadConversation, ReadPair, ReadReply, r)
	}
	return nil
}

// WithReading returns a formatter that has another reading, unless r is empty.
func (f *Formatter) WithReading(r Reading) *Formatter {
	other := *f
	other.reading = cmp.Or(r, f.reading)
	return &other
}

// Pair is a classifier's input for two texts, whatever the formatter's reading. The first is raw text, and loses its
// start before the second loses its end.
func (f *Formatter) Pair(ctx context.Context, first, second string, budget int) (Input, error) {
	paired := f.WithReading(ReadPair)
	paired.step = new(0)
	return paired.newGroup(ctx, Source{Text: first}, budget).single(block{plainText, tokenizer.ValidText(second)})
}

// lastMessage is the first text of a pair.
func (s Source) lastMessage() block {
	if s.Conversation == nil {
		return rawDocument(s.Text).blocks[0]
	}
	_, last := s.Conversation.withoutLast()
	return block{plainText, tokenizer.ValidText(last)}
}

// withoutLast splits off the last message, which is empty if there is none.
func (c Conversation) withoutLast() (_ *Conversation, last string) {
	if n := len(c.History); n > 0 {
		c.History, last = c.History[:n-1], c.History[n-1].Text
	}
	return &c, last
}

// measurePair takes the last block of d for the second text, and the others for the first.
func (e *encoder) measurePair(d document) encoded {
	last := len(d.blocks) - 1
	first, second := e.measureWritten(d.with(d.blocks[:last])), e.measureWritten(d.with(d.blocks[last:]))
	size := len(e.pair.Before) + first.size + len(e.pair.Between) + second.size + len(e.pair.After)
	if len(first.IDs) != first.size || len(second.IDs) != second.size {
		return encoded{size: min(size, NoLimit)}
	}
	in := Input{
		IDs:  slices.Concat(e.pair.Before, first.IDs, e.pair.Between, second.IDs, e.pair.After),
		Text: first.Text + e.tokenizer.Decode(e.pair.Between, tokenizer.DecodeOptions{}) + second.Text,
	}
	if e.pair.Typed && e.forEncoder {
		in.Second = size - second.size - len(e.pair.After)
	}
	return encoded{Input: in, size: size}
}

// misses reports whether an input that was written with the whole of a reply still keeps some of it from the model.
func (g *group) misses(in Input, context outline, reply block) bool {
	return g.rendersChat && g.dropped(in, context, reply) || g.unknownLetters(in, reply.value)
}

// dropped reports whether the chat template left out more of a reply than white space, as some do its reasoning.
func (g *group) dropped(in Input, context outline, reply block) bool {
	if !g.shows(in.Text, reply.value) {
		return true
	}
	context[ending] = nil
	if !g.shows(g.document.with(context[:]...).values(), reply.value) {
		return false
	}
	// What was found may be the context's copy, so look for a reply that no turn has.
	reply.value += fmt.Sprintf(" %x", hashText(in.Text))
	context[ending] = []block{reply}
	return !g.shows(g.render(g.document.with(context[:]...)).values(), reply.value)
}

// shows is [Shows] within the meter.
func (e *encoder) shows(text, part string) bool {
	return strings.Contains(text, part) || e.spend((len(text)+len(part))*byteSteps) && Shows(text, part)
}

// Shows reports whether text contains part, white space aside.
func Shows(text, part string) bool {
	return strings.Contains(text, part) || strings.Contains(squeeze(text), squeeze(part))
}

func squeeze(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsSpace(r) {
			return -1
		}
		return r
	}, text)
}

// unknownLetters reports whether the tokenizer's unknown token stands for letters or digits of a reply. WordPiece makes
// one of a whole word that is very long, or that has a single character outside its vocabulary, and that word may start
// before the reply does.
func (e *encoder) unknownLetters(in Input, reply string) bool {
	if !slices.Contains(in.IDs, e.unknown) {
		return false
	}
	before := in.Text[:max(strings.LastIndex(in.Text, reply), 0)]
	before = before[strings.LastIndexByte(before, ' ')+1:]
	return e.lostLetters(before+reply) > e.lostLetters(before)
}

// legible puts a space between a word and an emoji, if the two would otherwise become one unknown token.
func (e *encoder) legible(reply string) string {
	if e.unknown < 0 || !strings.ContainsFunc(reply, isEmoji) || e.lostLetters(reply) == 0 {
		return reply
	}
	var spaced strings.Builder
	lastOfWord, lastOfEmoji := false, false
	for _, r := range reply {
		ofWord, ofEmoji := unicode.In(r, unicode.Letter, unicode.Digit), isEmoji(r)
		if ofWord && lastOfEmoji || ofEmoji && lastOfWord {
			spaced.WriteByte(' ')
		}
		if !unicode.In(r, unicode.Mark, unicode.Sk, unicode.Cf) { // accents, skin tones and joiners belong to what precedes them
			lastOfWord, lastOfEmoji = ofWord, ofEmoji
		}
		spaced.WriteRune(r)
	}
	return spaced.String()
}

func isEmoji(r rune) bool { return unicode.Is(unicode.So, r) }

// lostLetters counts those of text that no token spells.
func (e *encoder) lostLetters(text string) int {
	known := slices.DeleteFunc(e.encode(document{blocks: []block{{plainText, text}}}, len(text)).body, func(id int32) bool { return id == e.unknown })
	return countLetters(text) - countLetters(e.tokenizer.Decode(known, tokenizer.DecodeOptions{}))
}

// letterEmoji are the emoji that Unicode builds on a digit or a letter: keycaps, and the sign for information.
var letterEmoji = regexp.MustCompile(`[0-9]\x{FE0F}?\x{20E3}|\x{2139}\x{FE0F}`)

// countLetters decomposes them, as the tokenizer may have. Capitals in black squares or circles count, since they spell words.
func countLetters(text string) (n int) {
	for _, r := range norm.NFKD.String(letterEmoji.ReplaceAllString(text, "")) {
		if unicode.In(r, unicode.Letter, unicode.Digit, unicode.Other_Uppercase) {
			n++
		}
	}
	return n
}
