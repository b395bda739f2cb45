package export

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/penstock-llm/penstock/internal/feedback/record"
)

// Reason is why a piece of feedback gave no line.
type Reason string

// These reasons are for feedback that matches nothing.
const (
	UnknownID   Reason = "no recorded call has the id"
	OutOfRange  Reason = "the index is out of range"
	ChoseVetoed Reason = "the chosen candidate was vetoed"
)

// These are for feedback that matches, but gives nothing in the form that was asked for.
const (
	NoRival     Reason = "there was no other candidate"
	Equal       Reason = "the replies are equal"
	Tie         Reason = "it is a tie"
	OtherInput  Reason = "the winner and the loser had different inputs"
	Fallback    Reason = "the winner or the loser was vetoed"
	Unreadable  Reason = "the reward model's template refuses the input, or it is too large"
	WithinReply Reason = "it chooses among one reply's candidates"
	SameArm     Reason = "the winner and the loser are of one arm"
)

// Report accounts for a record. Each line of feedback is repeated, used or unused.
type Report struct {
	As              string
	Calls, Feedback record.Reading
	Ignored         []string // files
	CopiedCalls     int      // among those that have feedback

	Repeated, Used int
	Unused         map[Reason]int
	// Presumed counts the choices among candidates that their reply did not show.
	Presumed int

	Written int
	// TextsAsChats and OtherTokens count the pairs that a trainer will not read as a server would.
	TextsAsChats, OtherTokens int

	Agreement map[string]*Agreement // by arm
}

// String is for people. Names from the record are quoted, since they may hold anything.
func (r *Report) String() string {
	var t reportText
	t.line("calls read: %d (files: %d)", r.Calls.Lines, r.Calls.Files)
	t.line("feedback read: %d (files: %d)", r.Feedback.Lines, r.Feedback.Files)
	t.line("torn last lines skipped: %d", r.Calls.Torn+r.Feedback.Torn)
	t.named("damaged lines skipped", r.Calls.Damaged+r.Feedback.Damaged, slices.Concat(r.Calls.FirstDamaged, r.Feedback.FirstDamaged))
	t.named("files not read, as they are not calls-*.jsonl or feedback-*.jsonl, plain or .gz", len(r.Ignored), r.Ignored)
	t.ifAny("copies of calls with feedback, used once: %d", r.CopiedCalls)
	t.line("repeated feedback, of which the latest counts: %d", r.Repeated)
	t.reasons("feedback that matches nothing", r.Unused, UnknownID, OutOfRange, ChoseVetoed)
	t.reasons("feedback that gives no "+r.As, r.Unused, NoRival, Equal, Tie, OtherInput, Fallback, Unreadable, WithinReply, SameArm)
	t.line("feedback used: %d", r.Used)
	t.ifAny("choices taken to be among all the candidates, though the reply had no details: %d", r.Presumed)
	t.line("%s written: %d", r.As, r.Written)
	t.ifAny("  raw texts written as chats, though a server gives them no chat template: %d; --reward-model writes both as served", r.TextsAsChats)
	t.ifAny("  with other tokens in training than when served, as where a user spells a special token: %d", r.OtherTokens)
	t.agreement(r.Agreement)
	return t.String()
}

type reportText struct{ strings.Builder }

func (t *reportText) line(format string, args ...any) { fmt.Fprintf(t, format+"\n", args...) }

func (t *reportText) ifAny(format string, n int) {
	if n > 0 {
		t.line(format, n)
	}
}

func (t *reportText) named(what string, n int, names []string) {
	const maxNames = 10
	t.ifAny(what+": %d", n)
	names = names[:min(len(names), maxNames)]
	for _, name := range names {
		t.line("  %q", name)
	}
	t.ifAny("  and %d more", n-len(names))
}

func (t *reportText) reasons(what string, counts map[Reason]int, which ...Reason) {
	total := 0
	for _, why := range which {
		total += counts[why]
	}
	t.line("%s: %d", what, total)
	for _, why := range which {
		t.ifAny("  "+string(why)+": %d", counts[why])
	}
}

func (t *reportText) agreement(byArm map[string]*Agreement) {
	const what = "the reward model's pick was the user's"
	arms, all := slices.Sorted(maps.Keys(byArm)), &Agreement{}
	for _, arm := range arms {
		all.add(*byArm[arm])
	}
	if all.Choices == 0 {
		t.line("%s: unknown, since no user chose among candidates with different rewards", what)
		return
	}
	if t.line("%s: %v", what, all); len(arms) > 1 {
		for _, arm := range arms {
			t.line("  %q: %v", arm, byArm[arm])
		}
	}
}
