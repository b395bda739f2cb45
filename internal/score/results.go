package score

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/penstock-llm/penstock/internal/conversations"
)

// Later releases must open these files: add keys freely, but raise the version to change one's meaning.
const (
	format        = "penstock-score"
	formatVersion = 1
	labelling     = "model-labelled"
)

// header is a results file's first line. Each later one is a record, in the order of finishing.
type header struct {
	Format  string `json:"format"`
	Version int    `json:"format_version"`
	Labels  string `json:"labels"`
	Inputs  inputs `json:"inputs"`
}

// inputs are what the stored replies and scores depend on. The threshold is not among them.
type inputs struct {
	Conversations int       `json:"conversations"`
	Digest        string    `json:"conversations_sha256"`
	Model         identity  `json:"model"`
	Versus        *identity `json:"versus"`
	Judge         identity  `json:"judge"`
	JudgeLabel    *int      `json:"judge_label"`
	Seed          int64     `json:"seed"`
	OutputTokens  int       `json:"output_tokens"`
}

type identity struct {
	Name     string `json:"name,omitempty"`
	Revision string `json:"revision,omitempty"`
	Profile  string `json:"profile,omitempty"`
	URL      string `json:"url,omitempty"`
}

func (id identity) String() string { return cmp.Or(id.Name, id.URL) }

type record struct {
	Conversation int      `json:"conversation"` // its place in the file, from 1
	Model        *verdict `json:"model"`
	Versus       *verdict `json:"versus,omitzero"`
}

type verdict struct {
	Reply string  `json:"reply"`
	Score float64 `json:"score"`
}

// digest is of what the conversations say, so saving the file in another way changes nothing.
func digest(all []conversations.Conversation) string {
	hash := sha256.New()
	for _, c := range all {
		texts := []string{c.GetBotName(), c.GetUserName(), c.GetMemory(), c.GetPrompt()}
		for _, turn := range c.GetChatHistory() {
			texts = append(texts, turn.GetSender(), turn.GetMessage())
		}
		for _, text := range texts {
			fmt.Fprintf(hash, "%d:%s", len(text), text)
		}
		fmt.Fprintln(hash)
	}
	return hex.EncodeToString(hash.Sum(nil))
}

// differences describes each input that is not what it was.
func (in inputs) differences(was inputs) (list []string) {
	now, then := reflect.ValueOf(in), reflect.ValueOf(was)
	for i := range now.NumField() {
		a, _ := json.Marshal(then.Field(i).Interface()) // plain data
		b, _ := json.Marshal(now.Field(i).Interface())
		if !bytes.Equal(a, b) {
			list = append(list, fmt.Sprintf("%s was %s and is now %s", now.Type().Field(i).Tag.Get("json"), a, b))
		}
	}
	return list
}

// results holds the records, and appends each to its file as it comes.
type results struct {
	path    string
	file    *os.File // nil if nothing is kept
	broken  error
	records map[int]record
}

func openResults(path string, in inputs) (*results, error) {
	r := &results{path: path, records: map[int]record{}}
	if path == "" {
		return r, nil
	}
	first, err := json.Marshal(header{format, formatVersion, labelling, in})
	if err != nil {
		return nil, err
	}
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		sum := sha256.Sum256(first)
		r.path = filepath.Join(path, fmt.Sprintf("score-%x.jsonl", sum[:4]))
	} else if err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("cannot keep the results in %s, which is neither a file nor a folder", path)
	}
	if r.file, err = os.OpenFile(r.path, os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o666); err != nil {
		return nil, fmt.Errorf("cannot write the results: %w; choose a folder that exists and is writable", err)
	}
	if err := r.resume(first, in); err != nil {
		r.close()
		return nil, err
	}
	return r, nil
}

// resume changes the file only once it is known to be this evaluation's.
func (r *results) resume(first []byte, in inputs) error {
	// Any other error is from a file system without locks, which can still keep results.
	if err := unix.Flock(int(r.file.Fd()), unix.LOCK_EX|unix.LOCK_NB); errors.Is(err, unix.EWOULDBLOCK) {
		return fmt.Errorf("another run is writing to %s; wait for it, or choose another results file", r.path)
	}
	data, err := io.ReadAll(r.file)
	if err != nil {
		return fmt.Errorf("cannot read the results: %w", err)
	}
	if bytes.HasPrefix(first, data) { // new, or cut short within its header
		return r.writeLine(first[len(data):])
	}
	number, offset := 0, 0
	for line := range bytes.Lines(data) {
		if number++; number == 1 {
			if err := checkHeader(line, in); err != nil {
				return fmt.Errorf("%s %w", r.path, err)
			}
		} else if len(bytes.TrimSpace(line)) > 0 && !r.load(line, in) {
			if bytes.HasSuffix(line, []byte("\n")) {
				return fmt.Errorf("%s, line %d, is not a result of this evaluation; delete that line to go on", r.path, number)
			}
			return r.file.Truncate(int64(offset)) // a crash cut it short
		}
		offset += len(line)
	}
	if !bytes.HasSuffix(data, []byte("\n")) {
		return r.writeLine(nil)
	}
	return nil
}

func checkHeader(line []byte, in inputs) error {
	var h header
	err := json.Unmarshal(bytes.TrimPrefix(line, []byte("\ufeff")), &h)
	switch {
	case h.Format == format && h.Version > formatVersion:
		return fmt.Errorf("has format version %d, and this penstock reads up to %d; upgrade it", h.Version, formatVersion)
	case h.Format != format || err != nil:
		return errors.New("is not a results file of `penstock score`, and was left alone; choose another path")
	}
	if list := in.differences(h.Inputs); list != nil {
		return fmt.Errorf("was made with other inputs: %s; choose another results file, or delete this one", strings.Join(list, ", "))
	}
	return nil
}

func (r *results) load(line []byte, in inputs) bool {
	var stored record
	err := json.Unmarshal(line, &stored)
	if err != nil || stored.Conversation < 1 || stored.Conversation > in.Conversations || stored.Model == nil || (stored.Versus == nil) != (in.Versus == nil) {
		return false
	}
	r.records[stored.Conversation] = stored
	return true
}

func (r *results) add(scored record) error {
	if r.file != nil {
		line, err := json.Marshal(scored, jsontext.AllowInvalidUTF8(true))
		if err == nil {
			err = r.writeLine(line)
		}
		if err != nil {
			return err
		}
	}
	r.records[scored.Conversation] = scored
	return nil
}

// writeLine writes nothing after a failure, so that a torn line can only be the last.
func (r *results) writeLine(line []byte) error {
	if r.broken == nil {
		if _, err := r.file.Write(append(line, '\n')); err != nil {
			r.broken = fmt.Errorf("cannot write the results: %w", err)
		}
	}
	return r.broken
}

func (r *results) close() {
	if r.file != nil {
		r.file.Close()
	}
}
