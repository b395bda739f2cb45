package votes

import (
	"bytes"
	"encoding/json/v2"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

var known = map[string]float64{"m0": 850, "m1": 930, "m2": 990, "m3": 1010, "m4": 1070, "m5": 1150}

// simulate draws votes between the known models. ties is the share of the underdog's expected score that comes from ties.
func simulate(seed uint64, count int, ties float64) []Vote {
	random, list := rand.New(rand.NewPCG(seed, 0)), make([]Vote, count)
	for i := range list {
		pair := random.Perm(len(known))
		v := Vote{fmt.Sprint("m", pair[0]), fmt.Sprint("m", pair[1]), B}
		p := 1 / (1 + math.Pow(10, (known[v.B]-known[v.A])/400))
		switch x, halfTie := random.Float64(), ties*min(p, 1-p); {
		case x < p-halfTie:
			v.Winner = A
		case x < p+halfTie:
			v.Winner = Tie
		}
		list[i] = v
	}
	return list
}

func rate(t *testing.T, list []Vote) *Ratings {
	t.Helper()
	var tally Tally
	for _, v := range list {
		if err := tally.Add(v); err != nil {
			t.Fatal(err)
		}
	}
	ratings, err := tally.Rate()
	if err != nil {
		t.Fatal(err)
	}
	return ratings
}

// games reads votes such as "x>y" and "x=y".
func games(text string) (list []Vote) {
	for game := range strings.FieldsSeq(text) {
		if a, b, tied := strings.Cut(game, "="); tied {
			list = append(list, Vote{a, b, Tie})
		} else {
			winner, loser, _ := strings.Cut(game, ">")
			list = append(list, Vote{loser, winner, B})
		}
	}
	return list
}

func TestKnownRatingsAreRecovered(t *testing.T) {
	worst := 0.0
	for seed := range uint64(10) {
		models := rate(t, simulate(seed, 8000, 0.2)).Models
		for _, m := range models {
			worst = max(worst, math.Abs(m.Elo-known[m.Name]))
		}
		if len(models) != len(known) || models[0].Name != "m5" || models[5].Name != "m0" {
			t.Errorf("seed %d: %v", seed, models)
		}
	}
	if t.Logf("the worst error is %.1f points", worst); worst > 25 {
		t.Fail()
	}
}

func TestIntervalsCoverTheTruthAsOftenAsTheyClaim(t *testing.T) {
	const repeats = 400
	for _, c := range []struct {
		votes int
		ties  float64
	}{{150, 0}, {2000, 0}, {2000, 0.6}} {
		var ratings, gaps float64
		for seed := range uint64(repeats) {
			r := rate(t, simulate(seed, c.votes, c.ties))
			for _, m := range r.Models {
				if truth := known[m.Name]; m.Low <= truth && truth <= m.High {
					ratings += 1.0 / repeats / float64(len(known))
				}
			}
			if gap, _ := r.Gap("m4", "m1"); gap.Low <= 140 && 140 <= gap.High {
				gaps += 1.0 / repeats
			}
		}
		t.Logf("%+v: ratings %.3f, gaps %.3f", c, ratings, gaps)
		if math.Abs(ratings-0.95) > 0.015 || math.Abs(gaps-0.95) > 0.03 {
			t.Fail()
		}
	}
}

// Between two models the fit has a closed form: the log of the odds.
func TestTwoModels(t *testing.T) {
	for _, c := range []struct{ wins, ties, losses int }{{10, 0, 1}, {300, 0, 100}, {0, 5, 0}, {3, 2, 0}, {200_000, 0, 1}} {
		r := rate(t, games(strings.Repeat("x>y ", c.wins)+strings.Repeat("y=x ", c.ties)+strings.Repeat("y>x ", c.losses)))
		want := 400 * math.Log10(float64(2*c.wins+c.ties)/float64(2*c.losses+c.ties))
		gap, ok := r.Gap("x", "y")
		x := r.Models[0]
		if !ok || math.Abs(gap.Elo-want) > 1e-3 || math.Abs(x.Elo-1000-want/2) > 1e-3 || x.Votes != c.wins+c.ties+c.losses || gap.High-gap.Low < 70 {
			t.Errorf("%+v: %+v and %+v, want a gap of %.1f", c, r.Models, gap, want)
		}
	}
	gap, _ := rate(t, games(strings.Repeat("x>y x>y x>y y>x ", 100))).Gap("x", "y")
	if want := z95 * eloPerLogit * math.Sqrt(1.0/300+1.0/100); math.Abs(gap.High-gap.Elo-want) > 1e-3 {
		t.Errorf("%+v, want a margin of %.2f", gap, want)
	}
}

func TestALongChainOfRoutsConverges(t *testing.T) {
	var text strings.Builder
	for i := range 30 {
		text.WriteString(strings.Repeat(fmt.Sprintf("%d>%d ", i, i+1), 100) + fmt.Sprintf("%d>%d ", i+1, i))
	}
	if gap, _ := rate(t, games(text.String())).Gap("0", "30"); math.Abs(gap.Elo-30*800) > 0.01 {
		t.Errorf("%+v", gap)
	}
}

func TestVotesThatGiveNoOneScaleAreExplained(t *testing.T) {
	for _, c := range []struct{ games, rated, notes string }{
		{"a>b b>c c>a", "a b c", ""},
		{"a>b b>a a>b x=y", "a b | x y", `no vote compares "x" and "y" with any other model`},
		{"a=b new>a new>b", "a b", `"new" never lost or tied (it won 2), so no rating is high enough`},
		{"a=b a>new", "a b", `"new" never won or tied (it lost 1), so no rating is low enough`},
		{"a>b", "", `"a" never lost or tied (it won 1), so no rating is high enough; "b" never won or tied (it lost 1), so no rating is low enough`},
		{"a=b a=b x=y x>a", "a b | x y", `"x" and "y" never lost to the other models (they won 1), so their lead has no limit`},
		{"a=b a=b x=y a>x", "a b | x y", `"x" and "y" never beat the other models (they lost 1), so their gap has no limit`},
		{"a=b a=b a>m m>x x=y", "a b | x y", `"x" and "y" never beat the other models (they lost 1), so their gap has no limit; ` +
			`"m" only ever beat some models and only ever lost to others, so the gaps have no limit`},
	} {
		r := rate(t, games(c.games))
		var rated []string
		for i, m := range r.Models {
			if i > 0 && m.Group != r.Models[i-1].Group {
				rated = append(rated, "|")
			}
			rated = append(rated, m.Name)
			if _, ok := r.Gap("a", m.Name); ok != (m.Group == 0) {
				t.Errorf("%s: whether %s has a gap to a is %v", c.games, m.Name, ok)
			}
		}
		if got, notes := strings.Join(rated, " "), strings.Join(r.Notes, "; "); got != c.rated || notes != c.notes {
			t.Errorf("%s: rated %q, with the notes %q", c.games, got, notes)
		}
	}
}

func TestTheOrderOfVotesDoesNotMatter(t *testing.T) {
	list := simulate(1, 500, 0.2)
	forward := rate(t, list).Models
	slices.Reverse(list)
	for i, m := range rate(t, list).Models {
		if f := forward[i]; m.Name != f.Name || math.Abs(m.Elo-f.Elo)+math.Abs(m.Low-f.Low) > 1e-4 {
			t.Errorf("%+v, and backwards %+v", f, m)
		}
	}
}

func BenchmarkAMillionVotes(b *testing.B) {
	var file bytes.Buffer
	for _, v := range simulate(1, 1e6, 0.2) {
		v.A, v.B = Arm{"chat", v.A, "0123456789ab"}.String(), Arm{"chat", v.B, "0123456789ab"}.String()
		line, _ := json.Marshal(v)
		file.Write(append(line, '\n'))
	}
	for b.Loop() {
		tally, err := read(bytes.NewReader(file.Bytes()))
		if err == nil {
			_, err = tally.Rate()
		}
		if err != nil {
			b.Fatal(err)
		}
	}
}
