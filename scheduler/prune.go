package scheduler

import (
	"slices"

	"github.com/penstock-llm/penstock/kvcache"
)

// Ranking is the outcome of a choice among the continuations of one prompt.
type Ranking struct {
	Prompt          []int32
	Salt            kvcache.Salt
	Owner           kvcache.Owner
	Winners, Losers [][]int32
}

// Prune frees the cached pages that only losers have. A conversation goes on from a winner, so they
// would only push other conversations out of the cache. A page that another request has used stays.
func (s *Scheduler) Prune(r Ranking) {
	shared, prefix := s.pool.Match(nil, kvcache.Root(r.Salt), r.Prompt, kvcache.Nobody)
	defer s.pool.Release(shared)
	rest := r.Prompt[len(shared)*s.config.PageSize:]
	if len(rest) >= s.config.PageSize { // the prompt is not cached, so nothing after it is
		return
	}
	hold := func(continuations [][]int32, by kvcache.Owner) (pages []int32) {
		for _, tokens := range continuations {
			pages, _ = s.pool.Match(pages, prefix, slices.Concat(rest, tokens), by)
		}
		return pages
	}
	winners := hold(r.Winners, kvcache.Nobody) // which disowns them
	s.pool.Discard(hold(r.Losers, r.Owner), r.Owner)
	s.pool.Release(winners)
}
