package main

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/penstock-llm/penstock/internal/fleet/preflight"
	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

func TestTheVersionFollowsTheRewardsButNotTheirPathsOrNames(t *testing.T) {
	t.Parallel()
	model, one, other := fixture.Tiny(t, "llama"), fixture.Classifier(t, "llama-2").Dir, fixture.Classifier(t, "llama2-2").Dir
	request := testutil.TempFile(t, "file", `{"instances": ["a"], "parameters": {"max_output_tokens": 1}}`)
	versionOf := func(first, second string) string {
		file := testutil.TempFile(t, "file", fmt.Sprintf("rewards: [{label: 0, model: %s}, {model: %s}]", first, second))
		_, version, _ := strings.Cut(testutil.Repeatable(mustRun(t, penstock(t, "generate", model, "--request", request, "--submission", file)).stdout), `"version":`)
		return version
	}
	original := versionOf(one, other)
	testutil.Equal(t, versionOf(fixture.Copy(t, one), other+", name: a"), original)
	seen := map[string]bool{original: true}
	for _, entries := range [][2]string{
		{other, one}, {one, one}, {one, other + ", weight: 2"}, {one, other + ", min: 0.1"}, {one, other + ", quantize: int8"},
	} {
		version := versionOf(entries[0], entries[1])
		if seen[version] {
			t.Errorf("%q keeps the version %s", entries, version)
		}
		seen[version] = true
	}
}

// makeRun runs that target with this program as its server, and a tiny default model.
func makeRun(t *testing.T, variables ...string) *exec.Cmd {
	server, root := penstock(t), testutil.Must(filepath.Abs("../.."))
	testutil.NoError(t, os.Mkdir(server.Dir+"/bin", 0o700), os.Symlink(server.Path, server.Dir+"/bin/penstock"))
	args := []string{"-f", root + "/Makefile", "-I", root, "--old-file=build-server", "run", "DEFAULT_MODEL=" + fixture.Tiny(t, "llama"), "ARGS=--name m"}
	command := exec.CommandContext(t.Context(), "make", append(args, variables...)...)
	command.Dir, command.Env = server.Dir, append(server.Env, "PATH="+os.Getenv("PATH"))
	command.Cancel = func() error { return command.Process.Signal(syscall.SIGTERM) } // which make passes on
	return command
}

func TestMakeRunRanksOrSaysWhyNot(t *testing.T) {
	t.Parallel()
	const call = `{"instances": [{"text": "a"}], "parameters": {"details": true, "max_output_tokens": 4}}`
	classifier := fixture.Classifier(t, "bert-1").Dir
	example := string(testutil.Must(os.ReadFile("../../examples/best-of-n/relevance.yaml")))
	file := testutil.TempFile(t, "s.yaml", strings.Replace(example, "cross-encoder/ms-marco-MiniLM-L6-v2", classifier, 1))
	ranked := startServing(t, makeRun(t, "RANKER="+classifier, "PENSTOCK_SUBMISSION="+file))
	ranked.await("Try:")
	ranked.want(http.MethodPost, "/v1/models/m:predict", call, http.StatusOK, `"reward":`)

	offline := startServing(t, makeRun(t))
	offline.await("Try:")
	offline.want(http.MethodPost, "/v1/models/m:predict", call, http.StatusOK, `"predictions"`)
	testutil.Contains(t, mustRun(t, makeRun(t, "ARGS=--help")).stderr, "cross-encoder/ms-marco-MiniLM-L6-v2 is not available, so replies are not ranked")
}

func TestTheLogListsTheScorersWithoutTheirSecrets(t *testing.T) {
	t.Parallel()
	file := testutil.TempFile(t, "s.yaml", fmt.Sprintf(`rewards:
- {name: safety, model: %s, weight: 0, min: -1, max: 2}
- {url: "http://me:sesame@127.0.0.1:1/classify?key=sesame", optional: true}`, fixture.Classifier(t, "bert-1").Dir))
	s := startServing(t, penstock(t, "serve", fixture.Tiny(t, "llama"), "--submission", file))
	testutil.Contains(t, s.await("msg=scorer"), "name=safety weight=0 min=-1 max=2")
	if line := s.await("msg=scorer"); !strings.HasSuffix(line, "name=127.0.0.1 weight=1 url=http://127.0.0.1:1/classify") {
		t.Errorf("got %s", line)
	}
}

func TestTheExamplesAreValid(t *testing.T) {
	for _, name := range []string{"relevance.yaml", "submission.yaml"} {
		_, err := preflight.Read("../../examples/best-of-n/" + name)
		testutil.NoError(t, err)
	}
}

func TestAScorerMayOnlyBeWatchedAndAVetoMayBeTried(t *testing.T) {
	t.Parallel()
	const call = `{"instances": [{"text": "a"}], "parameters": {"details": true, "best_of": 2, "max_output_tokens": 4}}`
	serve := func(keys string) *serving {
		file := testutil.TempFile(t, "s.yaml", fmt.Sprintf("fallback_reply: No.\nrewards: [{name: tone, model: %s, label: 0, %s}]", fixture.Classifier(t, "bert-3").Dir, keys))
		return startServing(t, penstock(t, "serve", fixture.Tiny(t, "llama"), "--name", "m", "--submission", file))
	}
	watched, tried := serve("weight: 0"), serve("min: 2")
	watched.await("fallback_reply is never used")
	watched.await("Try:")
	watched.want(http.MethodPost, "/v1/models/m:predict", call, http.StatusOK, `"rewards":{"tone":0.`)
	tried.await("vetoes every reply")
	tried.await("Try:")
	tried.want(http.MethodPost, "/v1/models/m:predict", call, http.StatusOK, `"No."`)
}
