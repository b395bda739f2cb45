//go:build slow && linux

package main

import (
	"bufio"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/penstock-llm/penstock/internal/feedback/record"
	"github.com/penstock-llm/penstock/internal/feedback/votes"
	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

// writeLines calls line for each number below n.
func writeLines(t *testing.T, path string, n int, line func(int) any) {
	file := testutil.Must(os.Create(path))
	buffer := bufio.NewWriterSize(file, 1<<20)
	lines := jsontext.NewEncoder(buffer)
	for i := range n {
		testutil.NoError(t, json.MarshalEncode(lines, line(i)))
	}
	testutil.NoError(t, buffer.Flush(), file.Close())
}

// writeLargeRecord gives each call a choice and a duel, whose sides are half the record apart. A call takes 3.5 KB.
func writeLargeRecord(t *testing.T, calls int) string {
	dir, now := t.TempDir(), time.Now()
	prose := strings.ToValidUTF8(testutil.ReadFile(t, fixture.Testdata(t, "prose.txt")), "")
	text := func(seed, bytes int) string {
		return strings.ToValidUTF8(prose[seed*37%(len(prose)-bytes):][:bytes], "")
	}
	id := func(i int) string { return fmt.Sprintf("%026d", i) }
	writeLines(t, filepath.Join(dir, "calls-1.jsonl"), calls, func(i int) any {
		input := i % (calls / 2)
		c := record.Call{
			Format: record.Format, ID: id(i), Time: now, Arm: votes.Arm{Service: "ada", Variant: fmt.Sprint(i / (calls / 2)), Version: "89583a1219b7"},
			Conversation: &record.Conversation{BotName: "Ada", UserName: "You", Memory: text(input, 500)},
			Parameters:   map[string]any{"details": true, "best_of": 4, "temperature": 0.9, "max_output_tokens": 64}, Returned: 1,
		}
		for turn := range 7 {
			c.Conversation.History = append(c.Conversation.History, record.Turn{Sender: []string{"You", "Ada"}[turn%2], Message: text(input+turn, 170)})
		}
		for k := range 4 {
			c.Candidates = append(c.Candidates, record.Candidate{Text: fmt.Sprint(i, k, text(i+k, 250)), FinishReason: "stop", Reward: new(-float64(k))})
		}
		return c
	})
	writeLines(t, filepath.Join(dir, "feedback-1.jsonl"), calls, func(i int) any {
		return record.Choice{Format: record.Format, Time: now, ID: id(i), Chosen: new(i % 4)}
	})
	writeLines(t, filepath.Join(dir, "feedback-2.jsonl"), calls/2, func(i int) any {
		return record.Choice{Format: record.Format, Time: now, Winner: id(i), Loser: id(i + calls/2)}
	})
	return dir
}

func TestSlowExportOfAMillionCalls(t *testing.T) {
	const calls, limitMiB = 1_000_000, 500
	dir := writeLargeRecord(t, calls)
	t.Logf("the calls take %d MB", testutil.Must(os.Stat(filepath.Join(dir, "calls-1.jsonl"))).Size()/1e6)
	measure := func(as string, lines int) {
		var report strings.Builder
		command := penstock(t, "export", dir, "--as", as)
		command.Stderr = &report
		testutil.NoError(t, command.Run())
		testutil.Contains(t, report.String(), fmt.Sprintf("calls read: %d ", calls), fmt.Sprintf("%s written: %d\n", as, lines))
		state := command.ProcessState
		peak := state.SysUsage().(*syscall.Rusage).Maxrss >> 10
		if t.Logf("%d %s: a peak of %d MiB, and %v of CPU", lines, as, peak, state.UserTime()+state.SystemTime()); peak >= limitMiB {
			t.Errorf("that is not under %d MiB", limitMiB)
		}
	}
	measure("pairs", 3*calls+calls/2)
	measure("votes", calls/2)
	testutil.NoError(t, os.Remove(filepath.Join(dir, "feedback-1.jsonl")), os.Remove(filepath.Join(dir, "feedback-2.jsonl")))
	measure("votes", 0)
}
