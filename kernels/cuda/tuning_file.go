//go:build cuda

package cuda

import (
	"context"
	"crypto/sha256"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/gofrs/flock"
	"github.com/google/renameio/v2"

	"github.com/penstock-llm/penstock/kernels/cuda/internal/driver"
)

const tuningVersion = 1

// untimed is the method of a problem that the time limit left to the fixed rules.
const untimed = "untimed"

// setup is everything that the kernels' speed and exact results depend on.
type setup struct {
	GPU             string `json:"card"`
	Capability      int    `json:"capability"`
	Multiprocessors int    `json:"multiprocessors"`
	Driver          int    `json:"driver"`
	CuBLASLt        int    `json:"cublaslt"`
	Build           string `json:"build"`
}

type tuningRecord struct {
	Version int      `json:"version"`
	Setup   setup    `json:"setup"`
	Choices []Choice `json:"choices"`
}

// tuningFile has the choices of every model that has been tuned on one setup.
type tuningFile struct {
	tuningRecord
	path    string // empty if there is no folder
	changed bool
}

// kernelsDigest identifies the compiled kernels.
var kernelsDigest = sync.OnceValue(func() string {
	digest := sha256.New()
	files, _ := fs.Glob(compiled, "compiled/*") // embedded files are always there
	for _, name := range files {
		image, _ := compiled.ReadFile(name)
		digest.Write(image)
	}
	return fmt.Sprintf("%x", digest.Sum(nil)[:8])
})

func (b *backend) tuningFile() *tuningFile {
	c := b.gpu
	s := setup{GPU: c.name, Capability: 10*c.major + c.minor, Multiprocessors: c.multiprocessors, Driver: driver.Version(), Build: kernelsDigest()}
	if b.cublasLt != nil {
		s.CuBLASLt = b.cublasLt.Version()
	}
	f := &tuningFile{tuningRecord: tuningRecord{Version: tuningVersion, Setup: s}}
	if folder := b.options.Tuning.Folder; folder != "" {
		name := sha256.Sum256(fmt.Append(nil, s))
		f.path = filepath.Join(folder, "tuning", fmt.Sprintf("sm_%d-%x.json", s.Capability, name[:6]))
	}
	return f
}

// lock makes servers that start together take turns, so that the later ones take the first one's choices.
// If locking fails they tune side by side, which is safe, since the file is replaced whole.
func (f *tuningFile) lock() (unlock func()) {
	if f.path == "" || os.MkdirAll(filepath.Dir(f.path), 0o755) != nil {
		return func() {}
	}
	ctx, cancel := context.WithTimeout(context.Background(), 2*tuningTime)
	defer cancel()
	lock := flock.New(f.path+".lock", flock.SetPermissions(0o644))
	_, _ = lock.TryLockContext(ctx, 50*time.Millisecond)
	return func() { _ = lock.Close() }
}

// read leaves the choices empty if it fails. A missing file is not an error.
func (f *tuningFile) read() error {
	content, err := os.ReadFile(f.path)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return nil
	} else if err != nil {
		return err
	}
	var kept tuningRecord
	switch err := json.Unmarshal(content, &kept); {
	case err != nil:
		return err
	case kept.Version != f.Version:
		return fmt.Errorf("its version is %d, not %d", kept.Version, f.Version)
	case kept.Setup != f.Setup:
		return errors.New("it is for another card, driver, cuBLASLt or build")
	}
	f.Choices = kept.Choices
	return nil
}

func (f *tuningFile) write() error {
	if !f.changed {
		return nil
	}
	if f.path == "" {
		return errors.New("there is no cache folder")
	}
	content, err := json.Marshal(f.tuningRecord, jsontext.WithIndent("  "))
	if err != nil {
		return err
	}
	return renameio.WriteFile(f.path, append(content, '\n'), 0o644, renameio.WithTempDir(filepath.Dir(f.path)))
}

// find returns nil if there is no choice.
func (f *tuningFile) find(w *workload) *Choice {
	matmul := w.String()
	if i := slices.IndexFunc(f.Choices, func(c Choice) bool { return c.Matmul == matmul && c.Rows == w.benchRows() }); i >= 0 {
		return &f.Choices[i]
	}
	return nil
}

func (f *tuningFile) keep(w *workload, c Choice) {
	c.Matmul, c.Rows, f.changed = w.String(), w.benchRows(), true
	if old := f.find(w); old != nil {
		*old = c
	} else {
		f.Choices = append(f.Choices, c)
	}
}

func (b *backend) KeptChoices() (path string, choices []Choice, err error) {
	if b.options.Tuning == nil {
		return "", nil, nil
	}
	f := b.tuningFile()
	err = f.read()
	return f.path, f.Choices, err
}
