package record

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/penstock-llm/penstock/internal/weights/store"
)

// Snapshot is a record as it was when it was listed. What servers add later is not read, so every pass sees the same lines.
type Snapshot struct {
	files map[Kind][]listedFile
	// Ignored are the names of the files that are of no [Kind].
	Ignored []string
}

type listedFile struct {
	name string // within the record
	size int64
	open func() (io.ReadCloser, error)
}

// List finds the files in a folder or under s3://bucket/prefix, and in its subfolders. They may be gzipped.
func List(ctx context.Context, location string) (*Snapshot, error) {
	s := &Snapshot{files: map[Kind][]listedFile{}}
	if err := s.addAll(ctx, store.ExpandHome(location)); err != nil {
		return nil, fmt.Errorf("cannot read the record %s: %w", location, err)
	}
	if len(s.files[Calls]) == 0 {
		return nil, fmt.Errorf("%s has no file named %s-*.jsonl: give the folder or prefix that a server's --record names, once it has answered a request",
			location, Calls)
	}
	return s, nil
}

func (s *Snapshot) addAll(ctx context.Context, location string) error {
	if store.IsBucket(location) {
		return s.addObjects(ctx, location)
	}
	switch info, err := os.Stat(location); {
	case errors.Is(err, fs.ErrNotExist):
		return errors.New("there is no such folder; a record is a folder or s3://bucket/prefix")
	case err != nil:
		return err
	case !info.IsDir():
		return errors.New("it is a file: give its folder, since calls and feedback are in separate files")
	}
	return s.addFolder(location)
}

func (s *Snapshot) addObjects(ctx context.Context, address string) error {
	prefix, err := store.OpenPrefix(ctx, address)
	if err != nil {
		return err
	}
	objects, err := prefix.List(ctx)
	for _, o := range objects {
		s.add(listedFile{o.Name, o.Size, func() (io.ReadCloser, error) { return prefix.Open(ctx, o), nil }})
	}
	return err
}

func (s *Snapshot) addFolder(dir string) error {
	return fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if name == "lost+found" { // a volume's own, which only root may read
			return nil
		}
		if err != nil || entry.IsDir() {
			return err
		}
		full := filepath.Join(dir, name)
		if info, err := os.Stat(full); err == nil && info.Mode().IsRegular() {
			s.add(listedFile{name, info.Size(), func() (io.ReadCloser, error) { return os.Open(full) }})
		} else {
			s.Ignored = append(s.Ignored, name)
		}
		return nil
	})
}

func (s *Snapshot) add(f listedFile) {
	base := strings.TrimSuffix(path.Base(f.name), ".gz")
	for _, kind := range []Kind{Calls, Feedback} {
		if strings.HasPrefix(base, string(kind)) && strings.HasSuffix(base, ".jsonl") {
			s.files[kind] = append(s.files[kind], f)
			return
		}
	}
	s.Ignored = append(s.Ignored, f.name)
}
