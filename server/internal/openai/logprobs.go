package openai

import (
	"bytes"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/text/tokenizer"
	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/server/internal/serving"
	"github.com/penstock-llm/penstock/server/internal/wire"
)

type chatLogprobs struct {
	Content []chatToken `json:"content"`
}

type chatToken struct {
	chatCandidate
	TopLogprobs []chatCandidate `json:"top_logprobs"`
}

type chatCandidate struct {
	Token   string  `json:"token"`
	Logprob float32 `json:"logprob"`
	Bytes   []int   `json:"bytes"`
}

func newChatLogprobs(t *tokenizer.Tokenizer, tokens []engine.Token) chatLogprobs {
	describe := func(c kernels.Candidate) chatCandidate {
		piece := t.Piece(c.Token)
		described := chatCandidate{Token: serving.TokenName(piece), Logprob: c.Logprob, Bytes: make([]int, len(piece))}
		for i, b := range piece {
			described.Bytes[i] = int(b)
		}
		return described
	}
	content := make([]chatToken, len(tokens))
	for i, token := range tokens {
		content[i].chatCandidate = describe(token.Candidate)
		for _, top := range token.TopLogprobs {
			content[i].TopLogprobs = append(content[i].TopLogprobs, describe(top))
		}
	}
	return chatLogprobs{content}
}

// completionLogprobs has an entry for each token in each of its lists.
type completionLogprobs struct {
	Tokens      []string                `json:"tokens"`
	Logprobs    []*float32              `json:"token_logprobs"`
	TopLogprobs []*wire.Object[float32] `json:"top_logprobs"`
	Offsets     []int                   `json:"text_offset"`

	tokenizer *tokenizer.Tokenizer
}

// add appends a token. sampled has its logprobs, and is nil for a prompt's first.
func (l *completionLogprobs) add(id int32, sampled *engine.Token, offset int) {
	l.Tokens = append(l.Tokens, serving.TokenName(l.tokenizer.Piece(id)))
	l.Offsets = append(l.Offsets, offset)
	if sampled == nil {
		l.Logprobs, l.TopLogprobs = append(l.Logprobs, nil), append(l.TopLogprobs, nil)
		return
	}
	// Best first, then the token itself if it is not among them. Of two tokens with one name,
	// the likelier has the key.
	var top wire.Object[float32]
	for _, candidate := range append(slices.Clip(sampled.TopLogprobs), sampled.Candidate) {
		name := serving.TokenName(l.tokenizer.Piece(candidate.Token))
		if !slices.ContainsFunc(top, func(m wire.Member[float32]) bool { return m.Name == name }) {
			top = append(top, wire.Member[float32]{name, candidate.Logprob})
		}
	}
	l.Logprobs, l.TopLogprobs = append(l.Logprobs, &sampled.Logprob), append(l.TopLogprobs, &top)
}

// addPrompt appends the tokens of an echoed text. All but the first have logprobs.
func (l *completionLogprobs) addPrompt(text string, tokens []int32, logprobs []engine.Token) {
	offsets := newOffsets(l.tokenizer, nil, 0)
	offsets.spelled = text
	l.add(tokens[0], nil, offsets.next(tokens[0]))
	for i := range logprobs {
		l.add(logprobs[i].Token, &logprobs[i], offsets.next(logprobs[i].Token))
	}
}

// offsets finds where each token of a text starts, in characters.
type offsets struct {
	tokenizer *tokenizer.Tokenizer
	stream    *tokenizer.Stream
	position  int
	// spelled is the rest of a prompt's text which, unlike a reply, spells out special tokens.
	spelled string
	decoded []byte
}

func newOffsets(t *tokenizer.Tokenizer, prompt []int32, start int) *offsets {
	return &offsets{tokenizer: t, stream: t.NewStream(prompt, nil), position: start}
}

// next returns the offset of the next token. Parts of a character share that character's offset.
func (o *offsets) next(id int32) int {
	piece := o.tokenizer.Piece(id)
	whole := len(piece) > 0 && utf8.Valid(piece)
	o.decoded, _ = o.stream.Push(o.decoded[:0], id, false)
	if len(o.decoded) == 0 && whole && strings.HasPrefix(o.spelled, string(piece)) {
		o.decoded = append(o.decoded, piece...)
	}
	o.spelled = o.spelled[min(len(o.decoded), len(o.spelled)):]

	start := o.position
	o.position += utf8.RuneCount(o.decoded)
	if whole && bytes.HasSuffix(o.decoded, piece) { // it may follow a U+FFFD that it released
		return o.position - utf8.RuneCount(piece)
	}
	return start
}
