// Package corpus reads the text that a model is measured or calibrated on: prose, or JSON that holds
// conversations and texts.
package corpus

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"os"
	"slices"
	"strings"

	"github.com/penstock-llm/penstock/internal/text/conversations"
	"github.com/penstock-llm/penstock/internal/text/formatter"
	"github.com/penstock-llm/penstock/internal/text/prompt"
	"github.com/penstock-llm/penstock/internal/text/tokenizer"
	penstockv1 "github.com/penstock-llm/penstock/proto/penstock/v1"
)

// Corpus is documents that a model reads one by one. Prose is a single one.
type Corpus struct {
	path      string
	documents []conversations.Conversation // one that has a Text is prose
	opened    *os.File
	rest      *file // nil unless the file may have more documents, which only [Corpus.Head] reads
}

// Of is a corpus of one text, or an empty one if the text is blank.
func Of(text string) Corpus {
	return newCorpus("", []conversations.Conversation{{Instance: &penstockv1.Instance{Text: &text}}})
}

func newCorpus(path string, entries []conversations.Conversation) Corpus {
	isBlank := func(d conversations.Conversation) bool { return d.Text != nil && strings.TrimSpace(*d.Text) == "" }
	return Corpus{path: path, documents: slices.DeleteFunc(entries, isBlank)}
}

// Empty says whether there is nothing to read.
func (c Corpus) Empty() bool { return len(c.documents) == 0 }

// Head keeps about the first size bytes of text, and reads the file no further than that takes. whole says that
// nothing was left out.
func (c Corpus) Head(size int) (head Corpus, whole bool, err error) {
	for {
		head, whole = c.head(size)
		if !whole || c.rest == nil {
			return head, whole, nil
		}
		if c, err = c.rest.read(size); err != nil {
			return Corpus{}, false, err
		}
	}
}

// head is Head for the documents that have been read.
func (c Corpus) head(size int) (_ Corpus, whole bool) {
	head := Corpus{path: c.path}
	for _, d := range c.documents {
		if len(d.GetText()) > size {
			d.Instance = &penstockv1.Instance{Text: new(d.GetText()[:size])}
		}
		head.documents = append(head.documents, d)
		size -= len(d.GetText()) + len(d.GetMemory()) + len(d.GetPrompt())
		for _, turn := range d.ChatHistory {
			size -= len(turn.Message)
		}
		if size <= 0 {
			return head, false
		}
	}
	return head, true
}

// Tokens gives each document of a [Corpus.Head] as the model in dir reads it, whose tokenizer is t. A text follows the
// tokens in start. A conversation is written by the chat template or, without one, the default formatter.
func (c Corpus) Tokens(ctx context.Context, dir string, t *tokenizer.Tokenizer, start []int32) iter.Seq2[[]int32, error] {
	return func(yield func([]int32, error) bool) {
		f, err := c.formatter(ctx, dir, t)
		if err != nil {
			yield(nil, fmt.Errorf("%s: %w", dir, err))
			return
		}
		for _, d := range c.documents {
			tokens, err := tokenize(ctx, d, t, f, start)
			if err != nil && d.Line > 0 {
				err = fmt.Errorf("%s, line %d: %w", c.path, d.Line, err)
			}
			if !yield(tokens, err) || err != nil {
				return
			}
		}
	}
}

// formatter is nil if there is no conversation to format.
func (c Corpus) formatter(ctx context.Context, dir string, t *tokenizer.Tokenizer) (*formatter.Formatter, error) {
	if !slices.ContainsFunc(c.documents, func(d conversations.Conversation) bool { return d.Text == nil }) {
		return nil, nil
	}
	chat, err := prompt.LoadTemplate(dir, t)
	if err != nil && !errors.Is(err, prompt.ErrNoTemplate) {
		return nil, err
	}
	config := formatter.DefaultConfig()
	config.Chat = chat
	return formatter.New(ctx, config, t)
}

func tokenize(ctx context.Context, d conversations.Conversation, t *tokenizer.Tokenizer, f *formatter.Formatter, start []int32) ([]int32, error) {
	if d.Text == nil {
		input, err := f.Transcript(ctx, *conversations.FromInstance(d.Instance), formatter.NoLimit)
		return input.IDs, err
	}
	tokens, err := t.Encode(ctx, *d.Text, tokenizer.EncodeOptions{})
	return slices.Concat(start, tokens), err
}
