package share

import (
	"errors"
	"math/rand/v2"
	"slices"
	"testing"
)

type take struct {
	caller Caller
	amount int64
}

func TestWhoGivesWay(t *testing.T) {
	a, b, heavy := Caller{Name: "a"}, Caller{Name: "b"}, Caller{Name: "heavy", Weight: 4}
	for name, c := range map[string]struct {
		takes  []take // of a pool of 10
		losers []int
		err    error // of the last
	}{
		"one caller may have it all":         {takes: []take{{a, 6}, {a, 4}}},
		"more than all never fits":           {takes: []take{{a, 11}}, err: ErrTooLarge},
		"the caller's largest call":          {takes: []take{{a, 3}, {a, 7}, {a, 1}}, losers: []int{1}},
		"the newest among equals":            {takes: []take{{a, 5}, {a, 5}, {a, 5}}, err: ErrFull},
		"the heavier caller":                 {takes: []take{{a, 4}, {a, 3}, {a, 2}, {b, 5}}, losers: []int{0}},
		"nobody, for a caller at its share":  {takes: []take{{a, 5}, {b, 3}, {b, 3}}, err: ErrFull},
		"nobody, unless that makes room":     {takes: []take{{a, 4}, {a, 4}, {b, 6}}, err: ErrFull},
		"the lighter weight, with less held": {takes: []take{{a, 2}, {a, 1}, {heavy, 7}, {heavy, 1}}, losers: []int{0}},
	} {
		pool := NewPool(10)
		var losers []int
		var err error
		for i, take := range c.takes {
			err = pool.NewClaim(take.caller, func() { losers = append(losers, i) }).Grow(take.amount)
		}
		if !slices.Equal(losers, c.losers) || !errors.Is(err, c.err) {
			t.Errorf("%s: %v gave way, with the error %v", name, losers, err)
		}
	}
}

func TestAPoolHoldsWhatItsOpenClaimsHaveTaken(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 0))
	callers := []Caller{{"a", 1}, {"b", 3}, {"c", 0.1}}
	pool := NewPool(100)
	claims, taken := make([]*Claim, 20), make([]int64, 20)
	for range 20000 {
		i, amount := r.IntN(len(claims)), r.Int64N(20)
		switch {
		case claims[i] == nil:
			claims[i] = pool.NewClaim(callers[i%len(callers)], func() { claims[i], taken[i] = nil, 0 })
		case amount < 3:
			claims[i].Close()
			claims[i], taken[i] = nil, 0
		case amount < taken[i]/2:
			claims[i].Shrink(amount)
			taken[i] -= amount
		case claims[i].Grow(amount) == nil:
			taken[i] += amount
		}
		var sum int64
		for _, amount := range taken {
			sum += amount
		}
		if pool.Held() != sum || sum > pool.Capacity() {
			t.Fatalf("claims have taken %d, and the pool says %d", sum, pool.Held())
		}
	}
}

func TestTermsKeepHeadroomAndSpareCallsOfLikeSize(t *testing.T) {
	pool, gaveWay := NewPool(10), false
	running := pool.NewClaim(Caller{}, func() { gaveWay = true })
	newcomer := pool.NewClaim(Caller{}, nil)
	if err := running.Grow(7); err != nil {
		t.Fatal(err)
	}
	if err := newcomer.GrowOn(Terms{Headroom: 2, Spared: 7}, 2); !errors.Is(err, ErrFull) || gaveWay {
		t.Errorf("beside a call that is spared: %v, and it gave way: %v", err, gaveWay)
	}
	if err := newcomer.GrowOn(Terms{Headroom: 2, Spared: 6}, 2); err != nil || !gaveWay {
		t.Errorf("beside a larger call: %v, and it gave way: %v", err, gaveWay)
	}
}
