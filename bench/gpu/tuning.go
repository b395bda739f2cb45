package main

import (
	"context"
	"encoding/json/v2"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/penstock-llm/penstock/internal/weights/store"
	"github.com/penstock-llm/penstock/kernels/cuda"
)

// useScratchCache gives this process and its children an empty cache folder. So every run tunes as a first
// start does, its stages share the choices, and none is left on the host.
func (b *bundle) useScratchCache() (err error) {
	if b.scratch, err = os.MkdirTemp("", "penstock-bundle-"); err != nil {
		return fmt.Errorf("cannot make a folder for the tuner's choices: %w; set TMPDIR to one that can be written", err)
	}
	return os.Setenv("HF_HOME", b.scratch)
}

// keptChoices reads the tuner's files. They change when a start tunes.
func keptChoices() (all []cuda.Choice) {
	_ = filepath.WalkDir(store.OwnFolder(), func(path string, _ fs.DirEntry, _ error) error {
		var file struct {
			Choices []cuda.Choice `json:"choices"`
		}
		if content, _ := os.ReadFile(path); json.Unmarshal(content, &file) == nil { // folders and locks have none
			all = append(all, file.Choices...)
		}
		return nil
	})
	return all
}

// retryUntuned tries again with the fixed rules if tuning fails, as it may on a kernel that the model would never use.
func (b *bundle) retryUntuned(name string, run work) work {
	return func(ctx context.Context, log logPart) error {
		err := run(ctx, log)
		if err == nil || !strings.Contains(err.Error(), cuda.TuningRemedy) {
			return err
		}
		b.report.TuningFailures = append(b.report.TuningFailures, name)
		b.Tune = "off"
		defer func() { b.Tune = "auto" }()
		return run(ctx, log)
	}
}
