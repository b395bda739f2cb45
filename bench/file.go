package bench

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// SummaryFile is a path that was found writable before a run, so that the run's results aren't lost.
type SummaryFile struct{ file outputFile }

// NewSummaryFile checks the path, and leaves what is there untouched.
func NewSummaryFile(path string) (*SummaryFile, error) {
	file, err := newOutputFile("summary", path)
	if err != nil {
		return nil, err
	}
	return &SummaryFile{file}, nil
}

// Write replaces the file atomically with the summary as JSON.
func (f *SummaryFile) Write(s Summary) error { return f.file.replace(s.encode()) }

// ReportFile is such a path for a self-contained HTML page or, if it ends in .svg, for the chart alone.
type ReportFile struct {
	file   outputFile
	render func([]Summary) ([]byte, error)
}

// NewReportFile checks the path, and leaves what is there untouched.
func NewReportFile(path string) (*ReportFile, error) {
	f := &ReportFile{render: renderPage}
	switch extension := strings.ToLower(filepath.Ext(path)); extension {
	case ".svg":
		f.render = renderChart
	case ".json", ".jsonl", ".png", ".jpg", ".pdf":
		return nil, fmt.Errorf("cannot write the report to %s as %s; end its name in .html or .svg", path, extension)
	}
	var err error
	if f.file, err = newOutputFile("report", path); err != nil {
		return nil, err
	}
	return f, nil
}

// Write replaces the file atomically with a report that overlays the summaries.
func (f *ReportFile) Write(summaries ...Summary) error { return f.file.replace(f.render(summaries)) }

type outputFile struct{ what, path string }

func newOutputFile(what, path string) (outputFile, error) {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target // a rename would replace the link itself
	}
	f := outputFile{what, path}
	if info, err := os.Lstat(path); err == nil && !info.Mode().IsRegular() {
		return f, fmt.Errorf("cannot write the %s to %s, which is not a regular file; give a file's path", what, path)
	}
	return f, f.stage([]byte("\n"), os.Remove)
}

// replace takes an encoder's results.
func (f outputFile) replace(data []byte, err error) error {
	if err != nil {
		return err
	}
	return f.stage(data, func(temp string) error { return os.Rename(temp, f.path) })
}

// stage writes a file beside the final one, for use to dispose of.
func (f outputFile) stage(data []byte, use func(temp string) error) error {
	temp := f.path + "." + rand.Text()[:8] + ".tmp"
	file, err := os.Create(temp)
	if err == nil {
		_, err = file.Write(data)
		err = cmp.Or(err, file.Sync(), file.Close())
	}
	if err == nil {
		err = use(temp)
	}
	if err != nil {
		_ = os.Remove(temp)
		return fmt.Errorf("cannot write the %s to %s: %w; choose a folder that exists and is writable", f.what, f.path, errors.Unwrap(err))
	}
	return nil
}
