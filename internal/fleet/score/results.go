package score

import (
	"bytes"
	"crypto/sha256"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"

	"github.com/penstock-llm/penstock/internal/base/textfile"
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

type record struct {
	Conversation int      `json:"conversation"` // its place in the file, from 1
	Model        *verdict `json:"model"`
	Versus       *verdict `json:"versus,omitzero"`
}

type verdict struct {
	Reply string  `json:"reply"`
	Score float64 `json:"score"`
	// PartlyRead marks a reply that was too long for the judge.
	PartlyRead bool `json:"partly_read,omitzero"`
}

// results holds the records, and appends each to its file as it comes.
type results struct {
	path    string
	file    *os.File // nil if nothing is kept
	broken  error
	records map[int]record
}

// openResults opens or creates the results file. It also resumes one that records the unversioned inputs, and adds the
// versions to it.
func openResults(path string, in, unversioned inputs, mode fs.FileMode) (_ *results, err error) {
	r := &results{path: path, records: map[int]record{}}
	if path == "" {
		return r, nil
	}
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		r.path = in.pathIn(path)
		if _, err := os.Stat(r.path); err != nil {
			earlier := unversioned.pathIn(path)
			if data, err := textfile.Read(earlier); err == nil && checkHeader(data, in, unversioned) == nil {
				r.path = earlier
			}
		}
	} else if err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("cannot keep the results in %s, which is neither a file nor a folder", path)
	}
	if r.file, err = os.OpenFile(r.path, os.O_RDWR|os.O_CREATE|os.O_APPEND, mode); err != nil {
		return nil, fmt.Errorf("cannot write the results: %w; choose a folder that exists and is writable", err)
	}
	if err := r.resume(in, unversioned, mode); err != nil {
		r.file.Close()
		return nil, err
	}
	return r, nil
}

func (in inputs) header() []byte {
	line, _ := json.Marshal(header{format, formatVersion, labelling, in}, jsontext.AllowInvalidUTF8(true)) // plain data
	return append(line, '\n')
}

func (in inputs) pathIn(folder string) string {
	sum := sha256.Sum256(bytes.TrimSpace(in.header()))
	return filepath.Join(folder, fmt.Sprintf("score-%x.jsonl", sum[:4]))
}

func (r *results) lock(file *os.File) error {
	// Any other error is from a file system without locks, which can still keep results.
	locked := errors.Is(unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB), unix.EWOULDBLOCK)
	opened, _ := file.Stat()
	named, _ := os.Stat(file.Name())
	if locked || !os.SameFile(opened, named) {
		return fmt.Errorf("another run is writing to %s; wait for it, or choose another results file", r.path)
	}
	return nil
}

// resume loads the file's records and repairs a torn last line. It changes the file only once it is known to be this
// evaluation's.
func (r *results) resume(in, unversioned inputs, mode fs.FileMode) error {
	if err := r.lock(r.file); err != nil {
		return err
	}
	info, err := r.file.Stat()
	if err != nil {
		return err
	}
	data, err := io.ReadAll(r.file)
	if err != nil {
		return fmt.Errorf("cannot read the results: %w", err)
	}
	clean := in.header()
	if !bytes.HasPrefix(clean, data) && !bytes.HasPrefix(unversioned.header(), data) { // unless it is new, or was cut short within its header
		lines, err := r.read(data, in, unversioned)
		if err != nil {
			return err
		}
		clean = append(clean, lines...)
	}
	if info.Mode().Perm()&^mode != 0 {
		_ = r.file.Chmod(info.Mode().Perm() & mode) // which not every file system can
	}
	if rest, extends := bytes.CutPrefix(clean, data); extends {
		return r.write(rest)
	}
	return r.rewrite(clean, info.Mode().Perm()&mode)
}

// read loads the records, and returns their lines as they are to be kept.
func (r *results) read(data []byte, in, unversioned inputs) (lines []byte, _ error) {
	text, err := textfile.Decode(data)
	if end := bytes.LastIndexByte(data, '\n'); err != nil && end >= 0 { // a crash can cut a character, or leave zeros
		text, err = textfile.Decode(data[:end+1])
	}
	if err != nil {
		return nil, fmt.Errorf("%w, if it is a results file of `penstock score`", textfile.InFile(r.path, err))
	}
	if err := checkHeader(text, in, unversioned); err != nil {
		return nil, fmt.Errorf("%s %w", r.path, err)
	}
	number := 0
	for line := range bytes.Lines(text) {
		switch entry := bytes.TrimSpace(line); {
		case len(entry) == 0 || number == 0:
		case r.load(entry, in):
			lines = append(append(lines, entry...), '\n')
		case bytes.HasSuffix(line, []byte("\n")): // a last line without one was cut short by a crash
			return nil, fmt.Errorf("%s, line %d, is not a result of this evaluation; delete that line to go on", r.path, number+1)
		}
		number++
	}
	return lines, nil
}

// rewrite replaces the file atomically, and goes on in the new one.
func (r *results) rewrite(data []byte, mode fs.FileMode) error {
	target, err := filepath.EvalSymlinks(r.path)
	if err == nil {
		err = renameio.WriteFile(target, data, mode, renameio.WithTempDir(filepath.Dir(target)))
	}
	var file *os.File
	if err == nil {
		file, err = os.OpenFile(r.path, os.O_WRONLY|os.O_APPEND, 0)
	}
	if err != nil {
		return fmt.Errorf("cannot write the results: %w", err)
	}
	r.file.Close()
	r.file = file
	return r.lock(file)
}

// checkHeader reads the first line of a file's text.
func checkHeader(text []byte, in, unversioned inputs) error {
	var h header
	line, _, _ := bytes.Cut(text, []byte("\n"))
	err := json.Unmarshal(line, &h)
	switch {
	case h.Format == format && h.Version > formatVersion:
		return fmt.Errorf("has format version %d, and this penstock reads up to %d; upgrade it", h.Version, formatVersion)
	case h.Format != format || err != nil:
		return errors.New("is not a results file of `penstock score`, and was left alone; choose another path")
	}
	list := in.differences(h.Inputs)
	if list != nil && h.Inputs.Model.Version == "" && h.Inputs.Judge.Version == "" {
		list = unversioned.differences(h.Inputs)
	}
	if list != nil {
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
	line, err := json.Marshal(scored, jsontext.AllowInvalidUTF8(true))
	if err == nil && r.file != nil {
		err = r.write(append(line, '\n'))
	}
	if err == nil {
		r.records[scored.Conversation] = scored
	}
	return err
}

// write writes nothing after a failure, so that a torn line can only be the last.
func (r *results) write(data []byte) error {
	if r.broken == nil {
		if _, err := r.file.Write(data); err != nil {
			r.broken = fmt.Errorf("cannot write the results: %w", err)
		}
	}
	return r.broken
}
