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
	testutil.Must(s.Add(Request{Prompt: prompt, Branches: 4, Suffixes: suffixes, MaxTokens: 1, Salt: salt}))
	for step := s.Plan(); step != nil; step = s.Plan() {
		s.Commit(make([]int32, len(step.Samples)))
	}
	ranking := Ranking{Prompt: prompt, Winners: suffixes[:1], Losers: suffixes[1:]}
	s.Prune(ranking)
	testutil.Equal(t, s.Stats().PagesCached, 7, "pages after a ranking with another salt")
	ranking.Salt = salt
	s.Prune(ranking)
	testutil.Equal(t, s.Stats().PagesCached, 3, "pages")

	next := testutil.Must(s.Add(Request{Prompt: slices.Concat(prompt, suffixes[0], []int32{9}), Branches: 1, MaxTokens: 1, Salt: salt}))
	s.Plan()
	testutil.Equal(t, next.CachedTokens(), 6, "the next turn's cached tokens")
}
