package export

import (
	"math"
	"os"
	"testing"

	"github.com/penstock-llm/penstock/internal/feedback/record"
	"github.com/penstock-llm/penstock/internal/feedback/votes"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

func TestWhatFeedbackGives(t *testing.T) {
	hidden := func(c *record.Call) { c.Parameters = nil }
	calls := []*record.Call{
		textCall("four", "x", "Q", "a", "b", "b", "c", vetoed),
		with(textCall("four", "x", "second", "d", "e"), func(c *record.Call) { c.Input = 1 }),
		textCall("same", "x", "Q", "a", "a"),
		with(textCall("hidden", "x", "Q", "f", "g"), hidden),
		with(textCall("two-of-three", "x", "Q", "f", "g", "h"), func(c *record.Call) { c.Parameters, c.Returned = nil, 2 }),
		textCall("y", "y", "Q", "i"),
		textCall("other", "y", "R", "j"),
		with(textCall("fallback", "y", "Q", vetoed), func(c *record.Call) { c.Returned = 0 }),
	}
	const x, y = "ada/x@1", "ada/y@1"
	xWins, yWins := jsonl(votes.Vote{A: x, B: y, Winner: votes.A}), jsonl(votes.Vote{A: x, B: y, Winner: votes.B})
	for name, c := range map[string]struct {
		feedback     []*record.Choice
		pairs, votes string // the lines, or why there are none
	}{
		"a choice":             {list(chose("four", 1)), jsonl(pair{"Q", "b", "a"}, pair{"Q", "b", "c"}), string(WithinReply)},
		"of a second input":    {list(with(chose("four", 1), func(c *record.Choice) { c.Input = 1 })), jsonl(pair{"second", "e", "d"}), string(WithinReply)},
		"among equals":         {list(chose("same", 0)), string(Equal), string(WithinReply)},
		"of the only reply":    {list(chose("hidden", 0)), jsonl(pair{"Q", "f", "g"}), string(WithinReply)},
		"with no rival":        {list(chose("y", 0)), string(NoRival), string(WithinReply)},
		"among the returned":   {list(chose("two-of-three", 1)), jsonl(pair{"Q", "g", "f"}), string(WithinReply)},
		"beyond the returned":  {list(chose("hidden", 1)), jsonl(pair{"Q", "g", "f"}), string(WithinReply)},
		"of a vetoed one":      {list(chose("four", 4)), string(ChoseVetoed), string(ChoseVetoed)},
		"past the end":         {list(chose("four", 5)), string(OutOfRange), string(OutOfRange)},
		"far past the end":     {list(chose("four", math.MaxUint32+1)), string(OutOfRange), string(OutOfRange)},
		"before the start":     {list(chose("four", -1)), string(OutOfRange), string(OutOfRange)},
		"of no call":           {list(chose("none", 0)), string(UnknownID), string(UnknownID)},
		"a change of choice":   {list(later(chose("hidden", 1)), chose("hidden", 0)), jsonl(pair{"Q", "g", "f"}), string(WithinReply)},
		"a duel":               {list(beat("four", "y")), jsonl(pair{"Q", "a", "i"}), xWins},
		"won by the later":     {list(beat("y", "four")), jsonl(pair{"Q", "i", "a"}), yWins},
		"a change of winner":   {list(beat("four", "y"), later(beat("y", "four")), tied("four", "y")), jsonl(pair{"Q", "i", "a"}), yWins},
		"a tie":                {list(tied("y", "four")), string(Tie), jsonl(votes.Vote{A: x, B: y, Winner: votes.Tie})},
		"of different inputs":  {list(beat("four", "other")), string(OtherInput), xWins},
		"with a fallback":      {list(beat("four", "fallback")), string(Fallback), xWins},
		"of equals in one arm": {list(beat("four", "same")), string(Equal), string(SameArm)},
		"with itself":          {list(beat("y", "y")), string(Equal), string(SameArm)},
		"with no call":         {list(beat("four", "none")), string(UnknownID), string(UnknownID)},
		"several of one reply": {
			list(beat("y", "four"), beat("hidden", "y"), beat("four", "hidden"), chose("hidden", 1)),
			jsonl(pair{"Q", "g", "f"}, pair{"Q", "a", "f"}, pair{"Q", "f", "i"}, pair{"Q", "i", "a"}), xWins + yWins,
		},
	} {
		t.Run(name, func(t *testing.T) {
			for as, want := range map[string]string{Pairs: c.pairs, Votes: c.votes} {
				got, report := recordOf(calls, c.feedback...).export(t, Options{As: as})
				if got != "" {
					testutil.Equal(t, got, want, as)
					continue
				}
				testutil.Equal(t, report.Unused, map[Reason]int{Reason(want): 1}, as)
				testutil.Contains(t, report.String(), "\n  "+want+": 1\n")
			}
		})
	}
}

func list[T any](items ...T) []T { return items }

func TestAMixedRecordHasOneStyle(t *testing.T) {
	calls := list(
		textCall("text", "x", "Q", " a", " b"),
		with(chatCall("chat", []record.Message{{Role: "developer", Content: "S"}, {Role: "user", Content: "Q", Name: "Bo"}}, "a ", "a\n", "b"),
			func(c *record.Call) { c.ReplyStart = " Well, " }),
	)
	got, _ := recordOf(calls, chose("text", 0)).export(t, Options{As: Pairs})
	testutil.Equal(t, got, `{"prompt":"Q","chosen":" a","rejected":" b"}`+"\n")

	got, report := recordOf(calls, chose("text", 0), chose("chat", 0)).export(t, Options{As: Pairs})
	testutil.Equal(t, got,
		`{"prompt":[{"role":"user","content":"Q"}],"chosen":[{"role":"assistant","content":" a"}],"rejected":[{"role":"assistant","content":" b"}]}`+"\n"+
			`{"prompt":[{"role":"system","content":"S"},{"role":"user","content":"Q"}],`+
			`"chosen":[{"role":"assistant","content":"Well, a"}],"rejected":[{"role":"assistant","content":"Well, b"}]}`+"\n")
	testutil.Contains(t, report.String(), "no chat template: 1; --reward-model")
}

func TestAgreement(t *testing.T) {
	calls := list(
		textCall("first", "x", "Q", "a", "b"),
		textCall("twin", "x", "Q", "a", "a", "b", "c", vetoed),
		with(textCall("partly-read", "y\x1b", "Q", "a", "b"), func(c *record.Call) { c.Candidates[1].Reward = new(9.0) }),
		with(textCall("unranked", "y\x1b", "Q", "a", "b", vetoed), func(c *record.Call) { c.Candidates[1].Reward, c.Returned, c.Parameters["n"] = new(9.0), 2, 3 }),
		with(textCall("unweighed", "x", "Q", "a", "b"), func(c *record.Call) { c.Candidates[1].Reward = c.Candidates[0].Reward }),
		with(textCall("unscored", "x", "Q", "a", "b"), func(c *record.Call) { c.Candidates[0].Reward, c.Candidates[1].Reward = nil, nil }),
		textCall("alone", "x", "Q", "a", vetoed),
	)
	feedback := list(chose("first", 0), chose("twin", 1), chose("partly-read", 1), chose("unranked", 1), chose("unweighed", 0), chose("unscored", 0), chose("alone", 0))
	for _, as := range []string{Pairs, Votes} {
		_, report := recordOf(calls, feedback...).export(t, Options{As: as})
		testutil.Contains(t, report.String(), `the reward model's pick was the user's: 3 of 4 (75.0%; by chance 50.0%)
  "ada/x@1": 2 of 2 (100.0%; by chance 50.0%)
  "ada/y\x1b@1": 1 of 2 (50.0%; by chance 50.0%)
`)
	}
}

func TestAgreementWithoutDetailsCountsChoicesOfTheFirst(t *testing.T) {
	var calls []*record.Call
	var feedback []*record.Choice
	for i, id := range list("p", "q", "r", "s") {
		calls = append(calls, with(textCall(id, "x", "Q", "a", "b", "c", "d"), func(c *record.Call) { c.Parameters = nil }))
		feedback = append(feedback, chose(id, i))
	}
	_, report := recordOf(calls, feedback...).export(t, Options{As: Pairs})
	testutil.Contains(t, report.String(), "pairs written: 12\n", "1 of 4 (25.0%; by chance 25.0%)", "though the reply had no details: 4\n")
}

func TestTheSpoolHasNoName(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("TMPDIR", dir)
	var s spool
	defer s.close()
	at := testutil.Must(s.put("a reply"))
	testutil.Equal(t, len(testutil.Must(os.ReadDir(dir))), 0)
	testutil.Equal(t, testutil.Must(s.file.Stat()).Mode().Perm(), 0o600)
	testutil.Equal(t, testutil.Must(s.get(at)), "a reply")

	t.Setenv("TMPDIR", dir+"/absent")
	_, err := new(spool).put("a reply")
	testutil.ErrorContains(t, err, "TMPDIR")
}
