package scheduler

import (
	"slices"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/kvcache"
)

func TestPruningFreesThePagesThatOnlyLosersHave(t *testing.T) {
	s := New(Config{Pages: 20, PageSize: 2, CacheGroups: 1, StepTokens: 64, StepPrompts: 1, StepSequences: 8, ReserveTokens: 1})
	prompt, salt := []int32{1, 2, 3}, kvcache.Salt{7}
	// The first loser shares a page with the winner, and the other two share one with each other.
	suffixes := [][]int32{{4, 5, 6}, {4, 7, 7}, {8, 5, 6}, {8, 7, 7}}
	testutil.Must(s.Add(Request{Prompt: prompt, Branches: 4, Suffixes: suffixes, MaxTokens: 1, Salt: salt, Owner: 1}))
	runToEnd(s)
	ranking := Ranking{Prompt: prompt, Owner: 1, Winners: suffixes[:1], Losers: suffixes[1:]}
	s.Prune(ranking)
	testutil.Equal(t, s.Stats().PagesCached, 7, "pages after a ranking with another salt")
	ranking.Salt = salt
	s.Prune(ranking)
	testutil.Equal(t, s.Stats().PagesCached, 3, "pages")

	next := testutil.Must(s.Add(Request{Prompt: slices.Concat(prompt, suffixes[0], []int32{9}), Branches: 1, MaxTokens: 1, Salt: salt}))
	s.Plan()
	testutil.Equal(t, next.CachedTokens(), 6, "the next turn's cached tokens")
}

// B's loser equals A's winner on the page that ends their prompt.
func TestPruningSparesAnotherConversation(t *testing.T) {
	prompt := []int32{1, 2, 3}
	a := Request{Prompt: prompt, Branches: 1, Suffixes: [][]int32{{4, 5, 6, 7, 8}}, MaxTokens: 1, Owner: 1}
	b := Request{Prompt: prompt, Branches: 2, Suffixes: [][]int32{{9, 9, 9}, {4, 7, 7}}, MaxTokens: 1, Owner: 2}
	short := b // publishes that page anew, as it needs its last row
	short.Suffixes = [][]int32{{9, 9, 9}, {4}}
	for name, waves := range map[string][][]Request{
		"A first": {{a}, {b}}, "B first": {{b}, {a}}, "together": {{a, b}}, "displaced": {{a}, {short}},
	} {
		s := New(Config{Pages: 20, PageSize: 2, CacheGroups: 1, StepTokens: 64, StepPrompts: 2, StepSequences: 8, ReserveTokens: 1})
		for _, wave := range waves {
			for _, r := range wave {
				testutil.Must(s.Add(r))
			}
			runToEnd(s)
		}
		s.Prune(Ranking{Prompt: prompt, Owner: b.Owner, Winners: b.Suffixes[:1], Losers: b.Suffixes[1:]})
		testutil.Equal(t, s.Stats().PagesCached, 6, name+": A's pages and those of B's winner")
		next := testutil.Must(s.Add(Request{Prompt: slices.Concat(prompt, a.Suffixes[0], []int32{9}), Branches: 1, MaxTokens: 1}))
		s.Plan()
		testutil.Equal(t, next.CachedTokens(), 8, name+": the cached tokens of A's next turn")
	}
}

func TestPruningFreesALoserThatAStepInFlightHolds(t *testing.T) {
	s := New(Config{Pages: 20, PageSize: 2, CacheGroups: 1, StepTokens: 64, StepPrompts: 1, StepSequences: 8, ReserveTokens: 1})
	prompt, suffixes := []int32{1, 2}, [][]int32{{3, 4}, {5, 6}}
	g := testutil.Must(s.Add(Request{Prompt: prompt, Branches: 2, Suffixes: suffixes, MaxTokens: 9, Owner: 1}))
	for len(g.Generated(1)) == 0 {
		s.Commit(make([]int32, len(s.Plan().Samples)))
	}
	step := s.Plan()
	s.Cancel(g)
	s.Prune(Ranking{Prompt: prompt, Owner: 1, Winners: suffixes[:1], Losers: suffixes[1:]})
	s.Commit(make([]int32, len(step.Samples)))
	testutil.Equal(t, []int{s.Stats().PagesUsed, s.Stats().PagesCached}, []int{0, 2}, "pages used and cached")
}

func runToEnd(s *Scheduler) {
	for step := s.Plan(); step != nil; step = s.Plan() {
		s.Commit(make([]int32, len(step.Samples)))
	}
}
