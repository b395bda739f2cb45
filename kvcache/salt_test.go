package kvcache

import "testing"

func TestSaltsShareNoPagesEvenIfHashesCollide(t *testing.T) {
	pool, tokens := New(4, 2), []int32{1, 2, 3, 4}
	table, _, err := pool.Extend(nil, 0, len(tokens))
	if err != nil {
		t.Fatal(err)
	}
	pool.Publish(table, Root(Salt{1, 2}), tokens, Nobody)
	for salt, want := range map[Salt]int{{1, 2}: 2, {2, 1}: 0, {1, 3}: 0, {}: 0} {
		if found, _ := pool.Match(nil, Root(salt), tokens, Nobody); len(found) != want {
			t.Errorf("the salt %v found %d pages, want %d", salt, len(found), want)
		}
	}
}
