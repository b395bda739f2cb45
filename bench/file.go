package bench

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/renameio/v2"

	"github.com/penstock-llm/penstock/internal/base/filemode"
	"github.com/penstock-llm/penstock/internal/base/textfile"
)

// File is where a summary or a report will be written. The path is checked before the run, so that the run's results
// can be saved, and no other kind of file is overwritten.
type File struct {
	kind
	path string
	// partial is where drafts go: beside path if that holds earlier results, and otherwise path itself.
	partial string
	drafted bool
	mode    fs.FileMode
}

type kind struct {
	name   string
	render func([]Summary) ([]byte, error)
	is     func(content []byte) bool
}

var (
	summaryKind = kind{"summary", func(s []Summary) ([]byte, error) { return s[0].encode() }, func(content []byte) bool {
		text, err := textfile.Decode(content)
		if err == nil {
			_, err = parseSummary(text)
		}
		return err == nil
	}}
	pageKind = kind{"report", renderPage, func(content []byte) bool {
		return bytes.HasPrefix(content, []byte("<!DOCTYPE html>")) && bytes.Contains(content, []byte("<p>Measured by <code>penstock profile</code>."))
	}}
	chartKind = kind{"report", func(s []Summary) ([]byte, error) { return renderChart(s), nil }, func(content []byte) bool {
		return bytes.HasPrefix(content, []byte("<svg ")) && bytes.Contains(content, []byte(`aria-label="Latency against throughput"`))
	}}
)

// NewSummaryFile is for one summary, as JSON. Nobody may read it who may not read the inputs.
func NewSummaryFile(path string, inputs ...string) (*File, error) {
	return newFile(summaryKind, path, inputs)
}

// NewReportFile is for a self-contained HTML page or, if the path ends in .svg, for the chart alone.
func NewReportFile(path string, inputs ...string) (*File, error) {
	switch extension := strings.ToLower(filepath.Ext(path)); extension {
	case ".svg":
		return newFile(chartKind, path, inputs)
	case ".html", ".htm", "":
		return newFile(pageKind, path, inputs)
	default:
		return nil, fmt.Errorf("cannot write the report to %s as %s; end its name in .html or .svg", path, extension)
	}
}

func newFile(k kind, path string, inputs []string) (*File, error) {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target // a rename would replace the link itself
	}
	f := &File{kind: k, path: path, partial: path, mode: filemode.Within(append(inputs, path)...)}
	earlier, err := f.holdsEarlier(path)
	if earlier {
		extension := filepath.Ext(path)
		f.partial = strings.TrimSuffix(path, extension) + ".partial" + extension
		_, err = f.holdsEarlier(f.partial)
		if draft, _ := os.Stat(f.partial); slices.ContainsFunc(inputs, func(input string) bool {
			info, _ := os.Stat(input)
			return os.SameFile(info, draft)
		}) {
			err = fmt.Errorf("%s would be overwritten by the drafts of %s; rename it", f.partial, path)
		}
	}
	if err != nil {
		return nil, err
	}
	return f, f.stage(path, []byte("\n"), (*renameio.PendingFile).Sync)
}

// holdsEarlier reports whether path has earlier results. It refuses any other file that isn't empty.
func (f *File) holdsEarlier(path string) (bool, error) {
	const largest = 64 << 20
	info, err := os.Lstat(path)
	switch {
	case err != nil:
		return false, nil //nolint:nilerr // writing will tell the cause, if it is not just a new file
	case !info.Mode().IsRegular():
		return false, fmt.Errorf("cannot write the %s to %s, which is not a regular file; give a file's path", f.name, path)
	case info.Size() == 0:
		return false, nil
	case info.Size() <= largest:
		if content, err := os.ReadFile(path); err != nil {
			return false, fmt.Errorf("cannot tell whether the %s may replace a file: %w; choose another name", f.name, err)
		} else if f.is(content) {
			return true, nil
		}
	}
	return false, fmt.Errorf("%s is not a %s that this `penstock profile` can read, and was left alone; choose another name, or delete it", path, f.name)
}

// Draft writes the results of a run that may yet fail. Earlier results stay, and the draft goes beside them.
func (f *File) Draft(summaries ...Summary) error {
	if f.partial != f.path && !summaries[0].succeeded() {
		return nil
	}
	err := f.replace(f.partial, summaries)
	f.drafted = f.drafted || err == nil && f.partial != f.path
	return err
}

// Kept says where a failed run has left the earlier results and its own. It is empty if there were no earlier ones.
func (f *File) Kept() string {
	switch {
	case f.drafted:
		return fmt.Sprintf("%s still has the earlier %s, and this run's is in %s", f.path, f.name, f.partial)
	case f.partial != f.path:
		return fmt.Sprintf("%s still has the earlier %s", f.path, f.name)
	}
	return ""
}

// Write replaces the file atomically, and removes its draft. A report overlays the summaries.
func (f *File) Write(summaries ...Summary) error {
	err := f.replace(f.path, summaries)
	if err == nil && f.drafted {
		f.drafted, err = false, os.Remove(f.partial)
	}
	return err
}

func (f *File) replace(path string, summaries []Summary) error {
	data, err := f.render(summaries)
	if err != nil {
		return err
	}
	return f.stage(path, data, (*renameio.PendingFile).CloseAtomicallyReplace)
}

// stage writes a file beside the final one, and removes it unless finish puts it in place.
func (f *File) stage(path string, data []byte, finish func(*renameio.PendingFile) error) error {
	file, err := renameio.NewPendingFile(path, renameio.WithTempDir(filepath.Dir(path)), renameio.WithPermissions(f.mode))
	if err == nil {
		if _, err = file.Write(data); err == nil {
			err = finish(file)
		}
		_ = file.Cleanup()
	}
	if err != nil {
		return fmt.Errorf("cannot write the %s to %s: %w; choose a folder that exists and is writable", f.name, path, cmp.Or(errors.Unwrap(err), err))
	}
	return nil
}
