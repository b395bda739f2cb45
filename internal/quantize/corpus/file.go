package corpus

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/penstock-llm/penstock/internal/base/textfile"
	"github.com/penstock-llm/penstock/internal/text/conversations"
)

// firstBytes is enough to find most faults of a file before any model is loaded.
const firstBytes = 1 << 20

// Open reads the start of a file, which it takes for JSON if it is named or starts as such. In prose, every kind of
// line ending becomes a newline, as in Python, so that it scores the same whichever system saved it.
func Open(path string) (c Corpus, err error) {
	opened, err := os.Open(path)
	if err != nil {
		return Corpus{}, fmt.Errorf("cannot read the text: %w", err)
	}
	for c.rest = (&file{File: opened}); c.Empty() && c.rest != nil; {
		if c, err = c.rest.read(firstBytes); err != nil {
			return Corpus{}, errors.Join(err, opened.Close())
		}
	}
	c.opened = opened
	return c, nil
}

// Close closes the file, if c came from [Open].
func (c Corpus) Close() error {
	if c.opened == nil {
		return nil
	}
	return c.opened.Close()
}

// file keeps what it has read, since a pipe can't be read again.
type file struct {
	*os.File
	data bytes.Buffer
}

// read reads at least so many more bytes, and returns the documents so far.
func (f *file) read(more int) (Corpus, error) {
	_, err := io.CopyN(&f.data, f.File, int64(max(more, f.data.Len()))) // doubling bounds the work of parsing again
	whole := errors.Is(err, io.EOF)
	if err != nil && !whole {
		return Corpus{}, fmt.Errorf("cannot read the text: %w", err)
	}
	c, err := parse(f.Name(), f.data.Bytes(), whole)
	if !whole {
		c.rest = f
	}
	return c, err
}

// jsonStart matches an object's first key, even in the wrong quotes, so that faulty JSON isn't read as prose.
var jsonStart = regexp.MustCompile(`^[\s\[]*\{\s*["'“]`)

func parse(path string, data []byte, whole bool) (Corpus, error) {
	text, err := decode(data, whole)
	if err != nil {
		return Corpus{}, fmt.Errorf("cannot read the text: %w", textfile.InFile(path, err))
	}
	text = bytes.ReplaceAll(bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n")), []byte("\r"), []byte("\n"))
	if !jsonStart.Match(text) && !slices.Contains([]string{".json", ".jsonl", ".ndjson"}, strings.ToLower(filepath.Ext(path))) {
		return Of(string(text)), nil
	}
	entries, err := conversations.ParseWithTexts(path, text, whole)
	return newCorpus(path, entries), err
}

// decode leaves out the character in which a file's start may end.
func decode(data []byte, whole bool) ([]byte, error) {
	if whole {
		return textfile.Decode(data)
	}
	end := len(data) - 1
	for end > len(data)-utf8.UTFMax && !utf8.RuneStart(data[end]) {
		end--
	}
	text, err := textfile.Decode(data[:end])
	return bytes.TrimRight(text, "\uFFFD"), err // what is left of a character of UTF-16
}
