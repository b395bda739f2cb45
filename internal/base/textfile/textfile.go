// Package textfile reads the text and JSON files that people write, as their editors save them.
package textfile

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"iter"
	"math"
	"os"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Error is a problem at a line of a file. [InFile] puts the file's name and the line before it.
type Error struct {
	Line  int
	Cause string
}

func (e *Error) Error() string { return e.Cause }

// InFile starts err's message with the file's name, and with the line if err has an [Error].
func InFile(name string, err error) error {
	if err == nil {
		return nil
	}
	if lineErr, ok := errors.AsType[*Error](err); ok {
		return fmt.Errorf("%s:%d: %w", name, lineErr.Line, err)
	}
	return fmt.Errorf("%s: %w", name, err)
}

// Read returns a file's text, as [Decode] gives it. An error names the file.
func Read(path string) ([]byte, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	text, err := Decode(data)
	return text, InFile(path, err)
}

// Decode gives UTF-8 with no byte order mark, from UTF-8 or from UTF-16 that has a mark. Anything
// else is an [Error], since a guess at a code page would silently change the text.
// The text may share data's memory.
func Decode(data []byte) ([]byte, error) {
	if isText(data) { // a request's body is not worth a copy
		return bytes.TrimPrefix(data, []byte("\uFEFF")), nil
	}
	text, _, err := transform.Bytes(decoder(), data)
	if err != nil || isText(text) {
		return text, err
	}
	lineErr := &Error{Line: 1, Cause: notText}
	for line := range bytes.Lines(text) {
		if !isText(line) {
			break
		}
		lineErr.Line++
	}
	return nil, lineErr
}

// Lines is [Decode] for a stream: it gives each line as it arrives, less its ending, and stops at an error.
func Lines(r io.Reader) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		lines := bufio.NewScanner(transform.NewReader(r, decoder()))
		lines.Buffer(nil, math.MaxInt)
		for number := 1; lines.Scan(); number++ {
			if !isText(lines.Bytes()) {
				yield("", &Error{number, notText})
				return
			}
			if !yield(lines.Text(), nil) {
				return
			}
		}
		if err := lines.Err(); err != nil {
			yield("", err)
		}
	}
}

const notText = "the text is not UTF-8: save the file as UTF-8"

func decoder() transform.Transformer { return unicode.BOMOverride(transform.Nop) }

func isText(data []byte) bool { return utf8.Valid(data) && bytes.IndexByte(data, 0) < 0 }

// LineAt is the number of the line that holds text[offset].
func LineAt(text []byte, offset int) int {
	return 1 + bytes.Count(text[:min(offset, len(text))], []byte("\n"))
}
