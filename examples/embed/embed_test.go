package main

import (
	"bufio"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

// buildElsewhere builds the example in a module of its own, which finds penstock in a checkout.
func buildElsewhere(t *testing.T, flags ...string) string {
	const penstock = "github.com/penstock-llm/penstock"
	checkout, dir := fixture.Testdata(t, ".."), t.TempDir()
	// Starting from penstock's own requirements keeps the build off the network.
	for _, file := range []string{"go.mod", "go.sum", "examples/embed/main.go"} {
		testutil.WriteFile(t, filepath.Join(dir, filepath.Base(file)), testutil.ReadFile(t, filepath.Join(checkout, file)))
	}
	testutil.Output(t, "go", "-C", dir, "mod", "edit", "-module=example.com/chat", "-require="+penstock+"@v0.0.0", "-replace="+penstock+"="+checkout)
	testutil.Output(t, "go", append([]string{"-C", dir, "build", "-ldflags=-s -w", "-o", "chat"}, flags...)...)
	return filepath.Join(dir, "chat")
}

// wantServed runs the program, and checks its own call, a client's call and its exit.
func wantServed(t *testing.T, program, device string) {
	model := fixture.Scripted(t, fixture.Script{Pieces: []string{"there", " was"}})
	command := exec.CommandContext(t.Context(), program, "-device="+device, "-http=127.0.0.1:0", model)
	command.Stderr = t.Output()
	lines := bufio.NewScanner(testutil.Must(command.StdoutPipe()))
	testutil.NoError(t, command.Start())

	lines.Scan()
	testutil.Contains(t, lines.Text(), "there was")

	lines.Scan()
	body := `{"model": "` + filepath.Base(model) + `", "prompt": "Hello", "temperature": 0}`
	response, err := http.Post(lines.Text()+"/v1/completions", "application/json", strings.NewReader(body))
	testutil.NoError(t, err)
	defer response.Body.Close()
	testutil.Contains(t, string(testutil.Must(io.ReadAll(response.Body))), `"text":"there was"`)

	metrics, err := http.Get(lines.Text() + "/metrics")
	testutil.NoError(t, err)
	defer metrics.Body.Close()
	testutil.Contains(t, string(testutil.Must(io.ReadAll(metrics.Body))), `device="`+device+`"`)

	testutil.NoError(t, command.Process.Signal(os.Interrupt), command.Wait())
}

func TestAnotherModuleServesAModel(t *testing.T) {
	if testing.Short() {
		t.Skip("it builds a program")
	}
	wantServed(t, buildElsewhere(t), "cpu")
}
