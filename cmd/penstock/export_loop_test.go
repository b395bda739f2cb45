package main

import (
	"cmp"
	"encoding/json/v2"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/kernels"
)

// A customReward reads its own templates, and has to cut the longer inputs.
const customReward = `
reward_max_input_tokens: 48
reward_formatter: {memory_template: "{memory}\n", user_template: "<|user|>{message}\n", bot_template: "{bot_name}: {message}"}
`

type shownCandidate struct {
	Text        string  `json:"text"`
	Reward      float64 `json:"reward"`
	RewardInput string  `json:"reward_input"`
}

// exchange is a reply with its candidates, best first.
type exchange struct {
	ID          string           `json:"id"`
	Candidates  []shownCandidate `json:"candidates"`
	Predictions []exchange       `json:"predictions"`
}

func isRawText(request int) bool { return request%4 == 0 }

// ask sends the nth request: in turn a raw text, a conversation, a chat, and a chat whose reply has begun.
func (s *serving) ask(n int) (e exchange) {
	s.t.Helper()
	parameters := fmt.Sprintf(`"seed": %d, "best_of": 4, "details": true, "temperature": 1`, n)
	said := fmt.Sprint(strings.Repeat("Tell me more. ", n%3), "Why ", n%7, "?")
	path, body := "/v1/chat/completions", `{"max_tokens": 6, %[2]s, "messages": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": %[1]q}`
	switch n % 4 {
	case 0:
		path, body = "/v1/models/ada:predict", `{"instances": [{"text": %q}], "parameters": {"max_output_tokens": 6, %s}}`
	case 1:
		path, body = "/v1/models/ada:predict", `{"instances": [{"bot_name": "Ada", "memory": "Kind.", "prompt": "A mill.", "chat_history":
			[{"sender": "Ada", "message": "Hi."}, {"sender": "Bo", "message": %q}]}], "parameters": {"max_output_tokens": 6, %s}}`
	case 2:
		body += `]}`
	case 3:
		body += `, {"role": "assistant", "content": " Well, "}], "continue_final_message": true, "add_generation_prompt": false}`
	}
	status, read := s.send("POST", path, fmt.Sprintf(body, said, parameters))
	reply := read()
	if err := json.Unmarshal([]byte(reply), &e); err != nil || status != http.StatusOK {
		s.t.Fatalf("%s gave %d, %v: %s", path, status, err, reply)
	}
	if e.Predictions != nil {
		e.Candidates = e.Predictions[0].Candidates
	}
	return e
}

// liking is the preference that the tests plant.
func liking(c shownCandidate) int { return strings.Count(c.Text, "q") }

func (e exchange) favourite() int {
	return slices.Index(e.Candidates, slices.MaxFunc(e.Candidates, func(a, b shownCandidate) int { return cmp.Compare(liking(a), liking(b)) }))
}

type preference struct {
	request          int
	chosen, rejected shownCandidate
}

// loop is a record that two servers shared, and what their user saw and said.
type loop struct {
	record      string
	preferences []preference // in the order of the requests
	agreed      int          // choices of the first candidate
}

// threeLetters is a model that writes q, x and z at random, whatever it reads.
func threeLetters(t *testing.T) string {
	const vocabulary, hidden, q, x, z = 512, 32, 87, 94, 96
	dir, head := longContext(t), make([]float32, vocabulary*hidden)
	ones := slices.Repeat([]float32{1}, len(head))
	for _, id := range []int{q, x, z} {
		copy(head[id*hidden:], ones[:hidden])
	}
	fixture.EditTensors(t, filepath.Join(dir, "model.safetensors"), func(tensors map[string]fixture.Tensor) {
		tensors["model.embed_tokens.weight"] = fixture.NewTensor(kernels.F32, slices.Repeat([]float32{1000}, len(head)), vocabulary, hidden)
		tensors["model.norm.weight"] = fixture.NewTensor(kernels.F32, ones[:hidden], hidden)
		tensors["lm_head.weight"] = fixture.NewTensor(kernels.F32, head, vocabulary, hidden)
	})
	return dir
}

func serveRanked(t *testing.T, args ...string) *serving {
	s := startServing(t, penstock(t, append([]string{"serve", threeLetters(t), "--kv-pages=64"}, args...)...))
	s.await("ready")
	return s
}

// stop waits for a server that is sent SIGTERM, and so for its record.
func (s *serving) stop() {
	s.signal(syscall.SIGTERM)
	s.wantCleanExit()
}

// runLoop sends requests to one server, and their feedback to another. The other also loses a duel, as the service
// bob, over a different input.
func runLoop(t *testing.T, requests int, args ...string) loop {
	l := loop{record: filepath.Join(t.TempDir(), "records")}
	asked := serveRanked(t, append(args, "--name=ada", "--record", l.record)...)
	told := serveRanked(t, append(args, "--name=bob,ada", "--record", l.record)...)
	var e exchange
	for n := range requests {
		e = asked.ask(n)
		told.want("POST", "/v1/feedback", fmt.Sprintf(`{"id": %q, "chosen": %d}`, e.ID, e.favourite()), http.StatusOK)
		chosen := e.Candidates[e.favourite()]
		for i, c := range e.Candidates {
			if c.Text != chosen.Text && !slices.ContainsFunc(e.Candidates[:i], func(earlier shownCandidate) bool { return earlier.Text == c.Text }) {
				l.preferences = append(l.preferences, preference{n, chosen, c})
			}
		}
		if e.favourite() == 0 {
			l.agreed++
		}
	}
	told.want("POST", "/v1/feedback", fmt.Sprintf(`{"winner": %q, "loser": %q}`, e.ID, told.ask(0).ID), http.StatusOK)
	asked.stop()
	told.stop()
	return l
}

type exportedPair[T any] struct {
	Prompt   T `json:"prompt"`
	Chosen   T `json:"chosen"`
	Rejected T `json:"rejected"`
}

func exportPairs[T any](t *testing.T, l loop, args ...string) (pairs []exportedPair[T]) {
	t.Helper()
	for line := range strings.Lines(mustRun(t, penstock(t, append([]string{"export", l.record, "--as=pairs"}, args...)...)).stdout) {
		var p exportedPair[T]
		testutil.NoError(t, json.Unmarshal([]byte(line), &p, json.RejectUnknownMembers(true)))
		pairs = append(pairs, p)
	}
	if len(pairs) != len(l.preferences) || len(pairs) == 0 {
		t.Fatalf("%d pairs, want %d", len(pairs), len(l.preferences))
	}
	return pairs
}

func wantPairsAsServed(t *testing.T, l loop, args ...string) {
	t.Helper()
	for i, p := range exportPairs[string](t, l, args...) {
		want := l.preferences[i]
		testutil.Equal(t, p.Prompt+p.Chosen, want.chosen.RewardInput)
		testutil.Equal(t, p.Prompt+p.Rejected, want.rejected.RewardInput)
		testutil.Contains(t, p.Chosen, want.chosen.Text)
	}
}

// tinyChat is what the tiny Llama's chat template writes.
func tinyChat(prompt, reply []map[string]string) string {
	text := "<s>"
	for _, m := range slices.Concat(prompt, reply) {
		text += "<|" + m["role"] + "|>" + m["content"] + "<|end|>"
	}
	return text
}

func TestExportOfTwoServers(t *testing.T) {
	t.Parallel()
	reward := fixture.Classifier(t, "llama-1").Dir
	fixture.EditJSON(t, filepath.Join(reward, "config.json"), func(c map[string]any) { c["max_position_embeddings"] = 256 })
	l := runLoop(t, 12, "--reward-model", reward)
	wantPairsAsServed(t, l, "--reward-model", reward)
	for i, p := range exportPairs[[]map[string]string](t, l) {
		if want := l.preferences[i]; !isRawText(want.request) {
			testutil.Equal(t, tinyChat(p.Prompt, p.Chosen), want.chosen.RewardInput)
			testutil.Equal(t, tinyChat(p.Prompt, p.Rejected), want.rejected.RewardInput)
		}
	}

	output := testutil.TempFile(t, "votes.jsonl", "an earlier export")
	testutil.NoError(t, os.Chmod(output, 0o644))
	r := mustRun(t, penstock(t, "export", l.record, "--as=votes", "--output", output))
	testutil.Equal(t, r.stdout, "")
	testutil.Contains(t, r.stderr, "calls read: 13 ", "feedback read: 13 ", "votes written: 1\n", fmt.Sprintf("the user's: %d of 12 ", l.agreed))
	testutil.Contains(t, testutil.ReadFile(t, output), `{"a":"ada/default@`, `"b":"bob/default@`, `"winner":"a"}`)
	testutil.Equal(t, testutil.Must(os.Stat(output)).Mode().Perm(), 0o600)
}

func TestExportMatchesARewardFormatter(t *testing.T) {
	t.Parallel()
	submission := testutil.TempFile(t, "submission.yaml", customReward+"reward_model: "+fixture.Classifier(t, "llama-1").Dir)
	wantPairsAsServed(t, runLoop(t, 12, "--submission", submission), "--submission", submission)
}
