package export

import (
	"hash/maphash"
	"math"

	"github.com/penstock-llm/penstock/internal/feedback/record"
)

// index is the feedback that counts. It takes about 100 bytes for each call that is named, however long the call.
type index struct {
	seeds    [2]maphash.Seed
	replies  map[replyKey]*reply
	duels    map[[2]*reply]*duel // by the replies in the order first seen
	repeated int
}

// replyKey is a hash of a reply's id and its input's position, too wide for two to collide.
type replyKey [2]uint64

// reply is a call that some feedback names.
type reply struct {
	chosenAt  int64 // in nanoseconds
	duels     *duel // the first of a list
	side      side  // once it is seen, if it has duels
	chosen    int32
	hasChoice bool
	seen      bool
}

// duel is a user's choice between two replies.
type duel struct {
	replies [2]*reply
	next    [2]*duel // in each reply's list
	at      int64
	winner  uint8 // among replies
	tie     bool
}

func newIndex() *index {
	return &index{seeds: [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()}, replies: map[replyKey]*reply{}, duels: map[[2]*reply]*duel{}}
}

func (x *index) key(id string, input int) replyKey {
	return replyKey{maphash.String(x.seeds[0], id), maphash.String(x.seeds[1], id) + uint64(input)}
}

func (x *index) has(id string, input int) bool { return x.replies[x.key(id, input)] != nil }

// reply adds one, if it is new.
func (x *index) reply(id string, input int) *reply {
	key := x.key(id, input)
	if x.replies[key] == nil {
		x.replies[key] = &reply{chosenAt: math.MinInt64}
	}
	return x.replies[key]
}

// add keeps the latest feedback on a reply, or on a pair of them. Of two with one time, it keeps the last read.
func (x *index) add(c *record.Choice) error {
	if c.Winner != "" && c.Loser != "" {
		x.addDuel(c)
		return nil
	}
	r := x.reply(c.ID, c.Input)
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
	d := x.duels[[2]*reply{winner, loser}]
	if d == nil {
		d = x.duels[[2]*reply{loser, winner}]
	}
	if d == nil {
		d = &duel{replies: [2]*reply{winner, loser}, next: [2]*duel{winner.duels, loser.duels}, at: math.MinInt64}
		x.duels[d.replies], winner.duels, loser.duels = d, d, d
	} else {
		x.repeated++
	}
	if at := c.Time.UnixNano(); at >= d.at {
		d.at, d.winner, d.tie = at, d.position(winner), c.Tie
	}
}

func (d *duel) position(r *reply) uint8 {
	if d.replies[0] == r {
		return 0
	}
	return 1
}

func (d *duel) complete() bool { return d.replies[0].seen && d.replies[1].seen }
