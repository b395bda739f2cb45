package main

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/penstock-llm/penstock/internal/store"
)

// choicesTime is kept back from the stages, so that a run which is cut short still reports the tuner's choices.
const choicesTime = 8 * time.Second

// useScratchCache gives this process and its children an empty cache folder. So every run tunes as a first
// start does, its stages share the choices, and none is left on the host.
func (b *bundle) useScratchCache() (err error) {
	if b.scratch, err = os.MkdirTemp("", "penstock-bundle-"); err != nil {
		return fmt.Errorf("cannot make a folder for the tuner's choices: %w; set TMPDIR to one that can be written", err)
	}
	return os.Setenv("HF_HOME", b.scratch)
}

// keptChoices is the content of the tuner's files. It changes when a start tunes.
func keptChoices() string {
	var all strings.Builder
	_ = filepath.WalkDir(store.OwnFolder(), func(path string, _ fs.DirEntry, _ error) error {
		content, _ := os.ReadFile(path) // a folder has none
		all.Write(content)
		return nil
	})
	return all.String()
}

// noteChoices asks doctor what the tuner has kept, if anything.
func (b *bundle) noteChoices(ctx context.Context, log logPart) {
	if keptChoices() == "" {
		return
	}
	if ctx.Err() != nil {
		ctx = context.WithoutCancel(ctx)
		b.end = time.Now().Add(choicesTime)
	}
	ctx, cancel := context.WithDeadline(ctx, b.end)
	defer cancel()
	fmt.Fprint(log, "\n######## the tuner's choices\n")
	output, err := b.examine(ctx, log)
	if b.report.Tuned = output; ctx.Err() != nil && err != nil {
		b.report.Tuned += "(the run ended before doctor did)\n"
	}
}
