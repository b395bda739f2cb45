package kvcache

import (
	"errors"
	"slices"
	"testing"
)

// fill computes a sequence of two-token pages as a scheduler would, and returns its table and how
// many of its pages were cached.
func fill(t *testing.T, pool *Pool, tokens ...int32) (table []int32, hits int) {
	t.Helper()
	table, prefix := pool.Match(nil, Prefix{}, tokens, Nobody)
	hits = len(table)
	table, _, err := pool.Extend(table, 2*hits, len(tokens))
	if err != nil {
		t.Fatal(err)
	}
	pool.Publish(table, prefix, tokens[2*hits:], Nobody)
	return table, hits
}

func cache(t *testing.T, pool *Pool, tokens ...int32) {
	t.Helper()
	table, _ := fill(t, pool, tokens...)
	pool.Release(table)
}

func wantHits(t *testing.T, pool *Pool, want int, tokens ...int32) {
	t.Helper()
	table, prefix := pool.Match(nil, Prefix{}, tokens, Nobody)
	if len(table) != want || prefix.Pages() != want {
		t.Errorf("%v matched %d pages, want %d", tokens, len(table), want)
	}
	pool.Release(table)
}

func wantCounts(t *testing.T, pool *Pool, used, cached, free int) {
	t.Helper()
	if got, want := [3]int{pool.Used(), pool.Cached(), pool.Free()}, [3]int{used, cached, free}; got != want {
		t.Errorf("used, cached and free are %v, want %v", got, want)
	}
}

func TestOutOfPagesChangesNothing(t *testing.T) {
	pool := New(3, 2)
	table, _ := fill(t, pool, 1, 2, 3)
	fork, copied, err := pool.Extend(pool.Share(nil, table), 3, 5)
	if got, ok := errors.AsType[*OutOfPagesError](err); !ok || *got != (OutOfPagesError{Needed: 2, Free: 1, Total: 3}) {
		t.Fatalf("got %v", err)
	}
	if !slices.Equal(fork, table) || copied != (Copy{}) {
		t.Errorf("the table is %v after the copy %v, want %v", fork, copied, table)
	}
	wantCounts(t, pool, 2, 0, 1)
}

func TestASharedLastPageIsCopiedForAllButItsLastWriter(t *testing.T) {
	pool := New(4, 2)
	first, _ := fill(t, pool, 1, 2, 3)
	tables := [][]int32{first, pool.Share(nil, first), pool.Share(nil, first)}
	var copies []Copy
	for i, want := range [][]int32{{0, 2}, {0, 3}, {0, 1}} {
		table, copied, err := pool.Extend(tables[i], 3, 4)
		if err != nil || !slices.Equal(table, want) {
			t.Fatalf("writer %d has %v (%v), want %v", i, table, err, want)
		}
		tables[i], copies = table, append(copies, copied)
	}
	if want := []Copy{{1, 2}, {1, 3}, {}}; !slices.Equal(copies, want) {
		t.Errorf("copies are %v, want %v", copies, want)
	}
	for _, table := range tables {
		pool.Release(table)
	}
	wantCounts(t, pool, 0, 1, 4)
}

func TestEmptyPagesGoFirstThenNewOnesThenCachedOnes(t *testing.T) {
	pool := New(3, 2)
	cache(t, pool, 1, 2, 3)
	if table, _ := fill(t, pool, 4, 5, 6, 7, 8); !slices.Equal(table, []int32{1, 2, 0}) {
		t.Errorf("got pages %v", table)
	}
}

func TestEvictionTakesTheLeastRecentlyUsedTailFirst(t *testing.T) {
	pool := New(4, 2)
	cache(t, pool, 1, 2, 3, 4)
	cache(t, pool, 5, 6, 7, 8)
	wantHits(t, pool, 2, 1, 2, 3, 4)
	fill(t, pool, 9)
	wantHits(t, pool, 2, 1, 2, 3, 4)
	wantHits(t, pool, 1, 5, 6, 7, 8)
}

func TestAPageMatchesOnlyAfterItsOwnPrefix(t *testing.T) {
	pool := New(8, 2)
	cache(t, pool, 1, 2, 3, 4)
	cache(t, pool, 5, 6)
	wantHits(t, pool, 1, 5, 6, 3, 4)
	wantHits(t, pool, 0, 3, 4)
	wantHits(t, pool, 1, 1, 2, 3)
}

func TestCollisionsNeverMatch(t *testing.T) {
	pool := New(8, 2)
	pool.hash = func(_ uint64, tokens []int32) uint64 { return uint64(tokens[0]) }
	cache(t, pool, 1, 2, 3, 4)
	cache(t, pool, 5, 6)
	wantHits(t, pool, 0, 1, 9)       // other tokens
	wantHits(t, pool, 1, 5, 6, 3, 4) // another parent
	wantHits(t, pool, 2, 1, 2, 3, 4)

	// This displaces [1 2] under the same hash, and must not adopt its child.
	cache(t, pool, 1, 9)
	wantHits(t, pool, 1, 1, 9, 3, 4)
}

func TestARecycledPageDoesNotInheritChildren(t *testing.T) {
	pool := New(2, 2)
	pool.hash = func(_ uint64, tokens []int32) uint64 { return uint64(tokens[0]) }
	table, _ := fill(t, pool, 1, 2, 3, 4)
	pool.Release(table[:1])
	if recycled, _ := fill(t, pool, 1, 9); recycled[0] != table[0] {
		t.Fatalf("page %d was not recycled", table[0])
	}
	wantHits(t, pool, 1, 1, 9, 3, 4)
}

func TestADuplicateReplacesTheOlderPageAndKeepsItsChildren(t *testing.T) {
	pool := New(8, 2)
	duplicate, _, _ := pool.Extend(nil, 0, 4)
	cache(t, pool, 1, 2, 3, 4)
	pool.Publish(duplicate, Prefix{}, []int32{1, 2, 5, 6}, Nobody)
	pool.Release(duplicate)
	wantCounts(t, pool, 0, 3, 8)
	wantHits(t, pool, 2, 1, 2, 3, 4)
	wantHits(t, pool, 2, 1, 2, 5, 6)
}

func TestAMatchedPageIsNotEvicted(t *testing.T) {
	pool := New(2, 2)
	cache(t, pool, 1, 2, 3, 4)
	if _, hits := fill(t, pool, 1, 2, 3, 4); hits != 2 {
		t.Fatalf("%d pages were cached", hits)
	}
	wantCounts(t, pool, 2, 0, 0)
	if _, _, err := pool.Extend(nil, 0, 1); err == nil {
		t.Error("a page in use was handed out")
	}
}
