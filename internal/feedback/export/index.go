package export

import (
	"hash/maphash"
	"math"

	"github.com/penstock-llm/penstock/internal/feedback/record"
)

// index is the feedback that counts. It takes about 100 bytes for each call that is named, however long the call, and
// has positions in place of pointers, so that the garbage collector need not scan it.
type index struct {
	seeds    [2]maphash.Seed
	replies  []reply
	duels    []duel
	replyAt  map[replyKey]int32
	duelAt   map[[2]int32]int32 // by [duel.replies]
	repeated int
}

// replyKey is a hash of a reply's id and its input's position, too wide for two to collide.
type replyKey [2]uint64

// reply is a call that some feedback names.
type reply struct {
	chosenAt  int64 // in nanoseconds
	side      side  // once it is seen, if it has duels
	firstDuel int32
	chosen    int32
	hasChoice bool
	seen      bool
}

// duel is a user's choice between two replies.
type duel struct {
	at      int64
	replies [2]int32 // in ascending order
	next    [2]int32 // each reply's next duel
	winner  uint8    // among replies
	tie     bool
}

const noDuel = -1

func newIndex() *index {
	return &index{seeds: [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()}, replyAt: map[replyKey]int32{}, duelAt: map[[2]int32]int32{}}
}

func (x *index) key(id string, input int) replyKey {
	return replyKey{maphash.String(x.seeds[0], id), maphash.String(x.seeds[1], id) + uint64(input)}
}

func (x *index) has(id string, input int) bool {
	_, found := x.replyAt[x.key(id, input)]
	return found
}

// reply adds one, if it is new.
func (x *index) reply(id string, input int) int32 {
	key := x.key(id, input)
	at, found := x.replyAt[key]
	if !found {
		at = int32(len(x.replies))
		x.replyAt[key], x.replies = at, append(x.replies, reply{chosenAt: math.MinInt64, firstDuel: noDuel})
	}
	return at
}

// add keeps the latest feedback on a reply, or on a pair of them. Of two with one time, it keeps the last read.
func (x *index) add(c *record.Choice) error {
	if c.Winner != "" && c.Loser != "" {
		x.addDuel(c)
		return nil
	}
	position := x.reply(c.ID, c.Input)
	r := &x.replies[position]
	if r.hasChoice {
		x.repeated++
	}
	if at := c.Time.UnixNano(); at >= r.chosenAt {
		r.hasChoice, r.chosenAt, r.chosen = true, at, int32(min(max(*c.Chosen, -1), math.MaxInt32))
	}
	return nil
}

func (x *index) addDuel(c *record.Choice) {
	winner, loser := x.reply(c.Winner, c.Input), x.reply(c.Loser, c.Input)
	replies := [2]int32{min(winner, loser), max(winner, loser)}
	position, found := x.duelAt[replies]
	if found {
		x.repeated++
	} else {
		a, b := &x.replies[replies[0]], &x.replies[replies[1]]
		position = int32(len(x.duels))
		x.duels = append(x.duels, duel{at: math.MinInt64, replies: replies, next: [2]int32{a.firstDuel, b.firstDuel}})
		x.duelAt[replies], a.firstDuel, b.firstDuel = position, position, position
	}
	if d, at := &x.duels[position], c.Time.UnixNano(); at >= d.at {
		d.at, d.winner, d.tie = at, d.sideOf(winner), c.Tie
	}
}

func (d duel) sideOf(reply int32) uint8 {
	if d.replies[0] == reply {
		return 0
	}
	return 1
}

// complete reports whether both calls of a duel have been seen.
func (x *index) complete(d duel) bool {
	return x.replies[d.replies[0]].seen && x.replies[d.replies[1]].seen
}
