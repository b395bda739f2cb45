package scheduler

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
)

var rewrite = flag.Bool("rewrite", false, "replace the expected output in testdata with the actual")

// TestTraces runs the scripts in testdata. Each paragraph has commands, "----", and their output.
//
//	new pages=N page=N tokens=N prompts=N sequences=N reserve=N
//	add NAME prompt=N first=N n=N max=N score=1    the prompt counts up from first
//	    suffix=N suffix=N ...                      a branch for each, in place of n
//	    call=N                                     its call's size; by default all are in one lane
//	plan, commit, step [times=N]                   a step is a plan and its commit
//	stop NAME branch=N, cancel NAME, stats
//
// A run is printed as group.branch, its positions and its pages.
func TestTraces(t *testing.T) {
	paths, _ := filepath.Glob("testdata/*.txt")
	if len(paths) == 0 {
		t.Fatal("no scripts")
	}
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			script, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			tr := tracer{groups: map[string]*Group{}, names: map[*Group]string{}}
			var paragraphs []string
			for want := range strings.SplitSeq(strings.TrimSpace(string(script)), "\n\n") {
				commands, _, _ := strings.Cut(want, "\n----")
				tr.lines = []string{commands, "----"}
				for command := range strings.Lines(commands) {
					tr.do(t, strings.Fields(command))
				}
				got := strings.Join(tr.lines, "\n")
				if got != want && !*rewrite {
					t.Fatalf("got\n%s\n\nwant\n%s", got, want)
				}
				paragraphs = append(paragraphs, got)
			}
			if *rewrite {
				if err := os.WriteFile(path, []byte(strings.Join(paragraphs, "\n\n")+"\n"), 0o644); err != nil {
					t.Fatal(err)
				}
			}
		})
	}
}

type tracer struct {
	*Scheduler
	groups map[string]*Group
	names  map[*Group]string
	lines  []string
}

func (tr *tracer) printf(format string, args ...any) {
	tr.lines = append(tr.lines, fmt.Sprintf(format, args...))
}

func (tr *tracer) do(t *testing.T, words []string) {
	arg := func(name string, fallback int) int {
		for _, word := range words {
			if text, ok := strings.CutPrefix(word, name+"="); ok {
				value, err := strconv.Atoi(text)
				if err != nil {
					t.Fatal(err)
				}
				return value
			}
		}
		return fallback
	}
	switch words[0] {
	case "#":
	case "new":
		tr.Scheduler = New(Config{
			Pages: arg("pages", 32), PageSize: arg("page", 4), CacheGroups: 1, ReserveTokens: arg("reserve", 256),
			StepTokens: arg("tokens", 64), StepPrompts: arg("prompts", 64), StepSequences: arg("sequences", 64),
		})
	case "add":
		r := Request{
			Prompt:   counting(arg("first", 100*len(tr.groups)), arg("prompt", 1)),
			Branches: arg("n", 1), MaxTokens: arg("max", 1), PromptLogprobs: arg("score", 0) == 1,
			Share: Share{CallSize: arg("call", 1<<20)},
		}
		for _, word := range words {
			var length int
			if _, err := fmt.Sscanf(word, "suffix=%d", &length); err == nil {
				r.Suffixes = append(r.Suffixes, counting(2000+100*len(r.Suffixes), length))
				r.Branches = len(r.Suffixes)
			}
		}
		g, err := tr.Add(r)
		tr.groups[words[1]], tr.names[g] = g, words[1]
		if err != nil {
			tr.printf("%s refused: %v", words[1], err)
		} else if g.Done() {
			tr.printf("%s is done", words[1])
		}
	case "plan":
		tr.plan()
	case "commit":
		tr.commit()
	case "step":
		for range arg("times", 1) {
			if tr.plan() {
				tr.commit()
			}
		}
	case "stop":
		tr.Stop(tr.groups[words[1]], arg("branch", 0))
	case "cancel":
		tr.Cancel(tr.groups[words[1]])
	case "stats":
		tr.printf("%+v", tr.Stats())
	default:
		t.Fatalf("unknown command %q", words[0])
	}
}

func counting(first, count int) []int32 {
	tokens := make([]int32, count)
	for i := range tokens {
		tokens[i] = int32(first + i)
	}
	return tokens
}

func (tr *tracer) plan() bool {
	step := tr.Plan()
	if step == nil {
		tr.printf("nothing to run")
		return false
	}
	tr.printf("step %d", tr.planned)
	for _, c := range step.Copies {
		tr.printf("  copy page %d to %d", c.From, c.To)
	}
	row := int32(0)
	for i, run := range branchesOf(step) {
		tr.printf("  %s %d-%d in %v%s", tr.name(step.Runs[i]), run.Position, run.Position+run.Rows-1, run.Tables[0], notes(step, row, row+int32(run.Rows)))
		row += int32(run.Rows)
	}
	if err := tr.Shortage(); err != nil {
		tr.printf("  %s waits: %v", tr.names[tr.stalled.Group], err)
	}
	return true
}

func (tr *tracer) name(run Run) string {
	for i := range run.Group.branches {
		if run.sequence == &run.Group.branches[i] {
			return fmt.Sprintf("%s.%d", tr.names[run.Group], i)
		}
	}
	return tr.names[run.Group]
}

// notes describes the placeholders and samples of the rows from to to.
func notes(step *Step, from, to int32) (text string) {
	for _, placeholder := range step.Placeholders {
		if placeholder.Row == from {
			text += fmt.Sprintf(", placeholder for sample %d", placeholder.Sample)
		}
	}
	var scored []int32
	sampled := 0
	for _, sample := range step.Samples {
		switch row := step.Outputs[sample.Output]; {
		case row < from || row >= to:
		case sample.PromptLogprob:
			scored = append(scored, sample.Token)
		default:
			sampled++
		}
	}
	if scored != nil {
		text += fmt.Sprintf(", scores %v", scored)
	}
	if sampled > 0 {
		text += fmt.Sprintf(", samples %d", sampled)
	}
	return text
}

func (tr *tracer) commit() {
	var tokens []int32
	for _, sample := range tr.step(tr.committed + 1).Samples {
		tokens = append(tokens, int32(1000+sample.Branch))
	}
	tr.Commit(tokens)
}
