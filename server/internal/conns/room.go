package conns

import (
	"container/list"
	"sync"
	"time"
)

// room holds things that wait for their clients. Unlike a share.Pool, it always has a place for a
// newcomer: the owner with the most seats gives up its oldest.
type room struct {
	capacity, burst int64
	grace           time.Duration // for how long a seat is new

	mutex  sync.Mutex
	due    bool // a timer will trim it
	held   int64
	seats  int
	turns  int64
	owners map[any]*list.List // of each one's seats, the oldest first
}

type seat struct {
	owner   any
	cost    int64
	giveWay func()

	room  *room
	turn  int64
	since time.Time
	place *list.Element // nil once it has left
}

func newRoom(capacity int64) *room { return &room{capacity: capacity, owners: map[any]*list.List{}} }

// allowing lets new seats exceed the capacity by some times as much.
func (r *room) allowing(times int64, grace time.Duration) *room {
	r.burst, r.grace = times*r.capacity, grace
	return r
}

// enter takes a seat. The caller then calls [room.trim], with no lock held.
func (r *room) enter(owner any, cost int64, giveWay func()) *seat {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if r.owners[owner] == nil {
		r.owners[owner] = list.New()
	}
	r.held, r.seats, r.turns = r.held+cost, r.seats+1, r.turns+1
	s := &seat{owner: owner, cost: cost, giveWay: giveWay, room: r, turn: r.turns, since: time.Now()}
	s.place = r.owners[owner].PushBack(s)
	return s
}

// leave reports whether the seat, which may be nil, had been evicted.
func (s *seat) leave() (evicted bool) {
	if s == nil {
		return false
	}
	s.room.mutex.Lock()
	defer s.room.mutex.Unlock()
	if s.place == nil {
		return true
	}
	s.room.remove(s)
	return false
}

func (r *room) remove(s *seat) {
	seats := r.owners[s.owner]
	if seats.Remove(s.place); seats.Len() == 0 {
		delete(r.owners, s.owner)
	}
	r.held, r.seats, s.place = r.held-s.cost, r.seats-1, nil
}

// trim evicts until the room is within its capacity. Seats that are new may exceed that for a while, by the room's burst.
func (r *room) trim() {
	for again := true; again; {
		again = r.evict(r.capacity+r.burst, 0) || r.evict(r.capacity, r.grace)
	}
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if r.held > r.capacity && !r.due {
		r.due = true
		time.AfterFunc(r.grace, r.trimAgain)
	}
}

func (r *room) trimAgain() {
	r.mutex.Lock()
	r.due = false
	r.mutex.Unlock()
	r.trim()
}

// evictOne reports whether the next in line had waited long enough to be evicted.
func (r *room) evictOne(wait time.Duration) bool { return r.evict(-1, wait) }

func (r *room) evict(above int64, wait time.Duration) bool {
	loser := r.takeNext(above, wait)
	if loser != nil {
		loser.giveWay()
	}
	return loser != nil
}

func (r *room) takeNext(above int64, wait time.Duration) *seat {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if r.held <= above {
		return nil
	}
	next := r.next()
	if next == nil || time.Since(next.since) < wait {
		return nil
	}
	r.remove(next)
	return next
}

// next is the seat that would give way, or nil if there is none.
func (r *room) next() (next *seat) {
	most := 0
	for _, seats := range r.owners {
		if oldest := seats.Front().Value.(*seat); seats.Len() > most || seats.Len() == most && oldest.turn < next.turn {
			next, most = oldest, seats.Len()
		}
	}
	return next
}

// pressure says whether one more seat would push another out, and whether its owner has an even share of them already.
func (r *room) pressure(owner any, cost int64) (full, hasShare bool) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	seats := r.owners[owner]
	return r.held+cost > r.capacity, seats != nil && (seats.Len()+1)*len(r.owners) > r.seats
}

func (r *room) len() int {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	return r.seats
}
