package export

import (
	"encoding/json/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/penstock-llm/penstock/internal/feedback/record"
	"github.com/penstock-llm/penstock/internal/feedback/votes"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

const vetoed = "(vetoed)"

// textCall is ranked in the order of its candidates, which were all shown.
func textCall(id, variant, text string, candidates ...string) *record.Call {
	c := &record.Call{
		Format: record.Format, ID: id, Arm: votes.Arm{Service: "ada", Variant: variant, Version: "1"},
		Text: &text, Parameters: map[string]any{"details": true}, Returned: 1,
	}
	for i, text := range candidates {
		c.Candidates = append(c.Candidates, record.Candidate{Text: text, Reward: new(-float64(i)), Vetoed: text == vetoed})
	}
	return c
}

func chatCall(id string, messages []record.Message, candidates ...string) *record.Call {
	return with(textCall(id, "x", "", candidates...), func(c *record.Call) { c.Text, c.Messages = nil, messages })
}

func with[T any](line *T, edit func(*T)) *T {
	edit(line)
	return line
}

func chose(id string, index int) *record.Choice {
	return &record.Choice{Format: record.Format, Time: time.Unix(100, 0), ID: id, Chosen: &index}
}

func beat(winner, loser string) *record.Choice {
	return &record.Choice{Format: record.Format, Time: time.Unix(100, 0), Winner: winner, Loser: loser}
}

func tied(a, b string) *record.Choice {
	return with(beat(a, b), func(c *record.Choice) { c.Tie = true })
}

func later(c *record.Choice) *record.Choice {
	c.Time = c.Time.Add(time.Millisecond)
	return c
}

func jsonl[T any](lines ...T) string {
	var text strings.Builder
	for _, line := range lines {
		text.Write(testutil.Must(json.Marshal(line)))
		text.WriteByte('\n')
	}
	return text.String()
}

type files map[string]string

func (f files) write(t *testing.T) string {
	dir := t.TempDir()
	for name, text := range f {
		path := filepath.Join(dir, name)
		testutil.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o600))
	}
	return dir
}

// export also checks that the report accounts for every line.
func (f files) export(t *testing.T, o Options) (string, *Report) {
	t.Helper()
	var out strings.Builder
	o.Record = f.write(t)
	r, err := Run(t.Context(), &out, o)
	testutil.NoError(t, err)
	accounted := r.Used + r.Repeated
	for _, n := range r.Unused {
		accounted += n
	}
	testutil.Equal(t, accounted, r.Feedback.Lines, "feedback accounted for")
	testutil.Equal(t, r.Written, strings.Count(out.String(), "\n"), "lines written")
	return out.String(), r
}

func recordOf(calls []*record.Call, feedback ...*record.Choice) files {
	return files{"calls-1.jsonl": jsonl(calls...), "feedback-1.jsonl": jsonl(feedback...)}
}
