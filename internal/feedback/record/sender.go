package record

import (
	"context"
	"log/slog"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

// The wait after a failed write starts at the first, and doubles up to the last.
const firstRetry, lastRetry = 250 * time.Millisecond, 8 * time.Second

// phases are the steps by which a [Writer] ends. Each context is cancelled when its phase, or a later one, begins.
type phases struct {
	hurried context.Context // lines don't linger
	closing context.Context // no more will come, and a failure is final
	aborted context.Context // nobody waits for them
}

// sender moves the lines of one kind from their queue to the store.
type sender struct {
	phases
	from    *queue
	to      destination
	logger  *slog.Logger
	written prometheus.Counter

	complained time.Time
	failing    bool // as far as the log knows
}

func (s *sender) run() {
	// The check can't hold up lines at shutdown.
	if err := s.to.check(s.closing); s.closing.Err() == nil {
		s.note(err)
	}
	for s.await() {
		if !s.send(s.from.oldest()) {
			return
		}
	}
}

// await returns once a batch is due, and is false if there will be none.
func (s *sender) await() bool {
	for s.from.backlog() == 0 {
		select {
		case <-s.from.grew:
		case <-s.closing.Done():
			return s.from.backlog() > 0
		}
	}
	gathered, cancel := context.WithTimeout(s.hurried, s.to.linger())
	defer cancel()
	for gathered.Err() == nil && s.from.backlog() < batchBytes {
		select {
		case <-s.from.grew:
		case <-gathered.Done():
		}
	}
	return true
}

// send tries until the batch is stored, and is false if the writer closes first.
func (s *sender) send(batch []byte) bool {
	for wait := firstRetry; len(batch) > 0; wait = min(2*wait, lastRetry) {
		last := s.closing.Err() != nil
		n, err := s.to.write(s.aborted, batch)
		s.written.Add(float64(s.from.stored(n)))
		if s.aborted.Err() != nil {
			return false
		}
		if s.note(err); err == nil {
			break
		} else if last {
			return false
		}
		batch = batch[n:]
		select {
		case <-time.After(wait):
		case <-s.closing.Done():
		}
	}
	return true
}

// note logs a failure, at a bounded rate, and the success that follows it.
func (s *sender) note(err error) {
	switch {
	case err != nil && time.Since(s.complained) >= reportEvery:
		s.logger.Warn("the record can't be written; its lines wait in memory while there is room", "error", err)
		s.complained, s.failing = time.Now(), true
	case err == nil && s.failing:
		s.logger.Info("the record is being written again")
		s.failing = false
	}
}
