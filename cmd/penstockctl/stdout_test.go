package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

func TestAFullStdoutIsAFailure(t *testing.T) {
	full, err := os.OpenFile("/dev/full", os.O_WRONLY, 0)
	if err != nil {
		t.Skip("it needs /dev/full")
	}
	defer full.Close()
	dir := t.TempDir()
	program := testutil.Build(t, dir, "penstockctl")
	file := testutil.WriteFile(t, filepath.Join(dir, "s.yaml"), "model: org/name\ndeploy: {namespace: models, image: i, storage: s3://b/p}")
	var stderr strings.Builder
	render := exec.CommandContext(t.Context(), program, "render", file)
	render.Stdout, render.Stderr = full, &stderr
	if err := render.Run(); render.ProcessState.ExitCode() != 1 || !strings.Contains(stderr.String(), "no space") {
		t.Errorf("got %v: %s", err, &stderr)
	}
}
