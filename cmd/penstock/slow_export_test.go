//go:build slow

package main

import (
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

const pythonPackages = "requirements-feedback.txt"

// runPython runs offline in dir, where the example's script can be imported.
func runPython(t *testing.T, python, dir string, args ...string) string {
	t.Helper()
	command := exec.CommandContext(t.Context(), python, args...)
	home := t.TempDir()
	command.Dir, command.Env = dir, []string{
		"PATH=" + os.Getenv("PATH"), "HOME=" + home, "PYTHONPATH=" + filepath.Dir(trainingScript(t)), "PYTHONDONTWRITEBYTECODE=1",
		"HF_HUB_OFFLINE=1", "HF_HUB_DISABLE_TELEMETRY=1", "CUDA_VISIBLE_DEVICES=", "OMP_NUM_THREADS=1",
	}
	stdout := mustRun(t, command).stdout
	testutil.Equal(t, len(testutil.Must(filepath.Glob(home+"/.cache/huggingface/datasets/*"))), 0, "cached copies of users' text")
	return stdout
}

func trainingScript(t *testing.T) string {
	return fixture.Testdata(t, "..", "examples", "reward-model", "train.py")
}

func TestSlowTRLTrainsTheNextRewardModel(t *testing.T) {
	const requests = 240
	python, base := fixture.Python(t, pythonPackages), fixture.Copy(t, fixture.Tiny(t, "llama"))
	fixture.EditJSON(t, filepath.Join(base, "config.json"), func(c map[string]any) { c["max_position_embeddings"] = 256 })
	l := runLoop(t, requests, "--reward-model", fixture.Classifier(t, "llama-1").Dir)
	custom := []string{"--submission", testutil.TempFile(t, "submission.yaml", customReward)}

	for name, c := range map[string]struct{ export, serve []string }{
		"conversational": {},
		"as served":      {export: []string{"--reward-model", base}},
		"formatter":      {append(custom, "--reward-model", base), custom},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			mustRun(t, penstock(t, append([]string{"export", l.record, "--as=pairs", "--output", filepath.Join(dir, "pairs.jsonl")}, c.export...)...))
			runPython(t, python, dir, trainingScript(t), base, "pairs.jsonl", "trained", "--epochs=3", "--learning-rate=3e-3")
			runPython(t, python, dir, fixture.Testdata(t, "score_pairs.py"), "trained", "pairs.jsonl", "scores.json")
			var scores [][2]float64
			fixture.ReadJSON(t, filepath.Join(dir, "scores.json"), &scores)
			testutil.Equal(t, len(scores), len(l.preferences))

			s := serveRanked(t, append(c.serve, "--name=ada", "--reward-model", filepath.Join(dir, "trained"))...)
			wantScores(t, s, l, scores, c.export == nil)
			wantLearned(t, s, requests)
		})
	}
}

// wantScores replays the requests. Raw texts that were exported as chats show that another input is told from rounding.
func wantScores(t *testing.T, s *serving, l loop, scores [][2]float64, textsAsChats bool) {
	const tolerance = 0.05 // as in the models' own tests, since a server keeps keys and values in 16 bits
	var worst, worstOfTexts, largest float64
	for i, p := range l.preferences {
		e := s.ask(p.request)
		gap := max(math.Abs(e.rewardOf(p.chosen)-scores[i][0]), math.Abs(e.rewardOf(p.rejected)-scores[i][1]))
		if largest = max(largest, math.Abs(scores[i][0])); textsAsChats && isRawText(p.request) {
			worstOfTexts = max(worstOfTexts, gap)
		} else {
			worst = max(worst, gap)
		}
	}
	t.Logf("the scores of %d pairs reach %.2g, and differ from the trainer's by at most %.2g", len(scores), largest, worst)
	if !(worst <= tolerance) {
		t.Error("that is too much")
	}
	if textsAsChats {
		if t.Logf("those of raw texts differ by up to %.2g", worstOfTexts); !(worstOfTexts > 10*tolerance) {
			t.Error("that is too little")
		}
	}
}

func (e exchange) rewardOf(c shownCandidate) float64 {
	return e.Candidates[slices.IndexFunc(e.Candidates, func(other shownCandidate) bool { return other.Text == c.Text })].Reward
}

// wantLearned sends new requests, from the first that training did not see.
func wantLearned(t *testing.T, s *serving, first int) {
	const requests = 200
	liked, byChance := 0.0, 0.0
	for n := range requests {
		e := s.ask(first + n)
		most := liking(e.Candidates[e.favourite()])
		for _, c := range e.Candidates {
			if liking(c) == most {
				byChance += 1 / float64(len(e.Candidates))
			}
		}
		if liking(e.Candidates[0]) == most {
			liked++
		}
	}
	if t.Logf("the reply was the user's favourite in %v of %d new requests; by chance %.0f", liked, requests, byChance); liked < (requests+byChance)/2 {
		t.Error("the preference was not learned")
	}
}

func TestSlowTheManualsQuery(t *testing.T) {
	const requests = 12
	l := runLoop(t, requests, "--reward-model", fixture.Classifier(t, "llama-1").Dir)
	testutil.WriteFile(t, filepath.Join(l.record, "calls-torn.jsonl"), `{"format":1,"id":"x","inp`)
	_, query, _ := strings.Cut(testutil.ReadFile(t, "../../docs/feedback.md"), "```sql\n")
	query, _, _ = strings.Cut(query, "```")
	rows := runPython(t, fixture.Python(t, pythonPackages), filepath.Dir(l.record), "-c", "import duckdb, sys\nfor row in duckdb.sql(sys.argv[1]).fetchall(): print(*row[:2], *row[3:])", query)
	testutil.Equal(t, rows, fmt.Sprintf("ada default %d %d %d\nbob default 1 0 0\n", requests, requests, l.agreed))
}
