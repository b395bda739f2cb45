package bench

import (
	"crypto/rand"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

// SummaryFile is a path that was found writable before a run, so that the run's results aren't lost.
type SummaryFile struct{ path string }

// NewSummaryFile checks the path, and leaves what is there untouched.
func NewSummaryFile(path string) (*SummaryFile, error) {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target // a rename would replace the link itself
	}
	if info, err := os.Lstat(path); err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("cannot write the summary to %s, which is not a regular file; give a file's path", path)
	}
	f := &SummaryFile{path: path}
	temp, err := f.stage(nil)
	if err != nil {
		return nil, err
	}
	return f, os.Remove(temp)
}

// Write replaces the file atomically with the summary as JSON.
func (f *SummaryFile) Write(s Summary) error {
	data, err := json.Marshal(s, jsontext.WithIndent("  "), json.Deterministic(true))
	if err != nil {
		return err
	}
	temp, err := f.stage(append(data, '\n'))
	if err != nil {
		return err
	}
	return os.Rename(temp, f.path)
}

// stage writes a file beside the final one.
func (f *SummaryFile) stage(data []byte) (string, error) {
	temp := f.path + "." + rand.Text()[:8] + ".tmp"
	if err := os.WriteFile(temp, data, 0o666); err != nil {
		_ = os.Remove(temp)
		return "", fmt.Errorf("cannot write the summary to %s: %w; choose a folder that exists and is writable",
			f.path, errors.Unwrap(err))
	}
	return temp, nil
}
