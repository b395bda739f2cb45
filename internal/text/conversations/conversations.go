// Package conversations reads files of recorded conversations, for the commands that replay, score or calibrate on them.
// conversations.go splits a file into entries, and entry.go converts each form of entry to a predict instance.
package conversations

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/penstock-llm/penstock/internal/base/textfile"
	penstockv1 "github.com/penstock-llm/penstock/proto/penstock/v1"
)

const conversationForm = `each line should be like {"bot_name": "Ada", "chat_history": [{"sender": "user", "message": "Hi"}]}`

// Conversation is an entry of the file, and the line on which it starts.
type Conversation struct {
	*penstockv1.Instance
	Line int
}

// Read reads a JSONL file or a JSON array. An entry is an instance of the predict route, a whole body for that route, or
// an object with OpenAI's "messages" or ShareGPT's "conversations".
func Read(path string) ([]Conversation, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read the conversations: %w", err)
	}
	return file{}.parse(path, data)
}

// ParseWithTexts is like [Read], but takes the file's content, and also accepts entries of the form {"text": "…"}.
// If whole is false, data is only the file's start, and the entry in which it ends is left out.
func ParseWithTexts(path string, data []byte, whole bool) ([]Conversation, error) {
	return file{texts: true, partial: !whole}.parse(path, data)
}

func (f file) parse(path string, data []byte) (_ []Conversation, err error) {
	if f.text, err = textfile.Decode(data); err == nil {
		err = f.read()
	}
	if fault, ok := errors.AsType[*textfile.Error](err); ok {
		return nil, fmt.Errorf("%s, line %d: %w", path, fault.Line, err)
	}
	if err != nil {
		return nil, textfile.InFile(path, err)
	}
	if len(f.conversations) == 0 && !f.partial {
		return nil, fmt.Errorf("%s holds no conversation; %s", path, conversationForm)
	}
	return f.conversations, nil
}

type file struct {
	text          []byte
	texts         bool // entries of plain text are allowed
	partial       bool // the file goes on
	conversations []Conversation
	// newlines is the number of line breaks in text[:counted].
	newlines, counted int
}

// skip passes over the separators between entries. They include the BOMs and Ctrl-Zs that concatenating files leaves.
func (f *file) skip(offset int) int {
	return len(f.text) - len(bytes.TrimLeft(f.text[offset:], ", \t\r\n\uFEFF\x1A"))
}

func (f *file) read() error {
	for start := f.skip(0); start < len(f.text); {
		value, err := jsontext.NewDecoder(bytes.NewBuffer(f.text[start:])).ReadValue()
		switch cut := f.partial && errors.Is(err, io.ErrUnexpectedEOF); {
		case cut && f.text[start] == '[': // the list's whole entries are read as if they stood alone
			start = f.skip(start + 1)
			continue
		case cut:
			return nil
		case err != nil:
			return f.syntaxError(start, err)
		}
		if err := f.readValue(start, value); err != nil {
			return err
		}
		start = f.skip(start + len(value))
	}
	return nil
}

func (f *file) syntaxError(start int, err error) error {
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		at := start + int(syntax.ByteOffset)
		// If a line of JSONL is cut short, the parser fails only at the start of the next line.
		nextEntry := f.text[start] == '{' && bytes.HasPrefix(f.text[max(at-1, 0):], []byte("\n{"))
		if nextEntry || errors.Is(err, io.ErrUnexpectedEOF) {
			return &textfile.Error{Line: textfile.LineAt(f.text, start), Cause: "the JSON is cut short"}
		}
		syntax.ByteOffset = int64(at)
	}
	return textfile.JSONError(f.text, err)
}

// readValue reads an entry, or a list of them, that starts at an offset of the text.
func (f *file) readValue(start int, value jsontext.Value) error {
	if value.Kind() != jsontext.KindBeginArray {
		return f.readEntry(start, value)
	}
	var list []jsontext.Value
	if err := json.Unmarshal(value, &list); err != nil {
		return err
	}
	start++
	for _, item := range list {
		start = f.skip(start)
		if err := f.readEntry(start, item); err != nil {
			return err
		}
		start += len(item)
	}
	return nil
}

func (f *file) readEntry(start int, value jsontext.Value) error {
	f.newlines, f.counted = f.newlines+bytes.Count(f.text[f.counted:start], []byte("\n")), start
	instances, err := readInstances(value, f.texts)
	if err != nil {
		return &textfile.Error{Line: f.newlines + 1, Cause: err.Error()}
	}
	for _, instance := range instances {
		f.conversations = append(f.conversations, Conversation{instance, f.newlines + 1})
	}
	return nil
}
