package engine

import (
	"cmp"
	"context"
	"errors"
	"hash/maphash"
	"slices"
	"sync"
)

// Replicas are engines of one model, on a device each, that share the requests.
type Replicas struct {
	// All has the one with the fewest pages first: what fits it fits any.
	All []*Engine

	seed maphash.Seed
	// mutex makes choosing and queueing one act, so that a burst sees the load that it adds.
	mutex  sync.Mutex
	recent []recentPages
	uses   []int // how many requests each has had, which breaks ties
}

// NewReplicas needs at least one engine, and all with the same page size.
func NewReplicas(engines ...*Engine) *Replicas {
	r := &Replicas{All: slices.Clone(engines), seed: maphash.MakeSeed(), uses: make([]int, len(engines))}
	slices.SortStableFunc(r.All, func(a, b *Engine) int { return cmp.Compare(a.info.Pages, b.info.Pages) })
	for _, e := range r.All {
		r.recent = append(r.recent, recentPages{capacity: e.info.Pages, newer: map[uint64]struct{}{}})
	}
	return r
}

// Err is the first failure of any device.
func (r *Replicas) Err() error {
	for _, e := range r.All {
		if err := e.Err(); err != nil {
			return err
		}
	}
	return nil
}

// Enqueue queues requests that the first of All has validated, each on the replica that suits it.
// Cancelling ctx ends those that are unfinished. After an error the caller must cancel it, since another
// replica may have taken its share.
func (r *Replicas) Enqueue(ctx context.Context, requests ...*Validated) (_ []*Reply, err error) {
	if len(r.All) == 1 {
		return r.All[0].enqueue(ctx, requests)
	}
	callOf(ctx).measure(requests)
	prefixes := make([][]uint64, len(requests))
	for i := range requests {
		prefixes[i] = r.prefixes(requests[i])
	}

	r.mutex.Lock()
	defer r.mutex.Unlock()
	loads := make([]int, len(r.All))
	for i, e := range r.All {
		stats := e.Stats()
		loads[i] = stats.Running + stats.Waiting
	}
	chosen, shares := make([]int, len(requests)), make([][]*Validated, len(r.All))
	for i, request := range requests {
		c := r.choose(prefixes[i], loads)
		loads[c]++
		r.uses[c]++
		r.recent[c].add(prefixes[i])
		chosen[i], shares[c] = c, append(shares[c], request)
	}
	queued, replies := make([][]*Reply, len(r.All)), make([]*Reply, len(requests))
	for i, c := range chosen {
		if queued[c] == nil { // a replica takes its whole share at once
			if queued[c], err = r.enqueueShare(ctx, c, shares[c]); err != nil {
				return nil, err
			}
		}
		replies[i], queued[c] = queued[c][0], queued[c][1:]
	}
	return replies, nil
}

// enqueueShare turns to the other replicas if the chosen one's queue is full.
func (r *Replicas) enqueueShare(ctx context.Context, chosen int, share []*Validated) (replies []*Reply, err error) {
	for next := range r.All {
		replies, err = r.All[(chosen+next)%len(r.All)].enqueue(ctx, share)
		if e, ok := errors.AsType[*Error](err); !ok || e.Code != CodeQueueFull {
			break
		}
	}
	return replies, err
}

// choose takes the replica that holds most of a prompt, among those that are not much busier than
// the least busy. A small part, such as a system prompt, is no reason to prefer one.
func (r *Replicas) choose(prefixes []uint64, loads []int) int {
	least := slices.Min(loads)
	best, bestHeld := -1, 0
	for i, load := range loads {
		if load > least+max(4, least/4) {
			continue
		}
		held := r.recent[i].leading(prefixes)
		if held*8 < len(prefixes) {
			held = 0
		}
		if best < 0 || cmp.Or(bestHeld-held, load-loads[best], r.uses[i]-r.uses[best]) < 0 {
			best, bestHeld = i, held
		}
	}
	return best
}

// prefixes has a hash for each full page of a prompt, of its salt and all the tokens up to its end.
// A collision can only choose a worse replica.
func (r *Replicas) prefixes(request *Validated) (hashes []uint64) {
	schedule, prompt := r.All[0].schedule, request.Prompt
	if schedule.NoPrefixCache {
		return nil
	}
	if len(request.Suffixes) > 0 {
		prompt = slices.Concat(prompt, request.Suffixes[0])
	}
	var hash maphash.Hash
	hash.SetSeed(r.seed)
	maphash.WriteComparable(&hash, request.Salt)
	for i, token := range prompt {
		if maphash.WriteComparable(&hash, token); (i+1)%schedule.PageSize == 0 {
			hashes = append(hashes, hash.Sum64())
		}
	}
	return hashes
}

// recentPages guesses what a replica's cache holds from what it was sent, because the cache itself
// belongs to the device's goroutine. It remembers one to two pools' worth.
type recentPages struct {
	capacity     int
	newer, older map[uint64]struct{}
}

func (p *recentPages) add(prefixes []uint64) {
	if len(p.newer) >= p.capacity {
		p.newer, p.older = map[uint64]struct{}{}, p.newer
	}
	for _, hash := range prefixes {
		p.newer[hash] = struct{}{}
	}
}

func (p *recentPages) leading(prefixes []uint64) int {
	for i, hash := range prefixes {
		_, isNewer := p.newer[hash]
		if _, isOlder := p.older[hash]; !isNewer && !isOlder {
			return i
		}
	}
	return len(prefixes)
}
