package record

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/penstock-llm/penstock/internal/weights/store"
)

const (
	// Each kind has a buffer of its own, so that a flood of calls leaves room for feedback.
	callsBuffer    = 32 << 20
	feedbackBuffer = 4 << 20

	// The least and the most time that [Writer.Close] gives the store.
	leastToClose = 250 * time.Millisecond
	mostToClose  = 10 * time.Second
)

// The reasons that a [Writer] refuses lines.
var (
	ErrFull   = errors.New("the record's buffer has no room: the store is not keeping up, or a request is too large")
	ErrClosed = errors.New("the record is closed")
)

// Writer adds lines to a record, and never waits for its store. It is safe for concurrent use.
type Writer struct {
	calls, feedback *queue
	running         sync.WaitGroup

	hurry, finish, abort context.CancelFunc // each begins one of the [phases]
}

// destination takes the lines of one kind, from one goroutine.
type destination interface {
	// check finds out whether it can be written to, and leaves no file.
	check(ctx context.Context) error
	// write gives how many bytes are stored, which end with a whole line. After an error, the next call has the rest.
	write(ctx context.Context, lines []byte) (int, error)
	// linger is how long lines should gather before they are written.
	linger() time.Duration
}

// CheckLocation refuses what is neither a folder's path nor a bucket's address. It touches neither.
func CheckLocation(location string) error {
	switch scheme, _, isURL := strings.Cut(location, "://"); {
	case store.IsBucket(location):
		return store.CheckName(location)
	case isURL:
		return fmt.Errorf("%.40s:// addresses are not supported; give a folder or s3://bucket/prefix", scheme)
	case strings.HasPrefix(location, "s3:"):
		return fmt.Errorf("%s: a bucket's address starts with s3://", location)
	case strings.TrimSpace(location) == "":
		return errors.New("must be a folder or s3://bucket/prefix")
	}
	return nil
}

// NewWriter fails only if the location is malformed. A store that can't be used is logged, and tried again.
func NewWriter(location string, logger *slog.Logger, metrics prometheus.Registerer) (*Writer, error) {
	if err := CheckLocation(location); err != nil {
		return nil, err
	}
	return newWriter(logger.With("record", location), metrics, func(kind Kind) destination {
		if store.IsBucket(location) {
			return &bucket{address: location, kind: kind}
		}
		return &folder{dir: store.ExpandHome(location), kind: kind}
	}), nil
}

func newWriter(logger *slog.Logger, metrics prometheus.Registerer, open func(Kind) destination) *Writer {
	counter := func(name, help string) *prometheus.CounterVec {
		return promauto.With(metrics).NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, []string{"kind"})
	}
	written := counter("record_lines_total", "Lines that the record's store has taken.")
	lost := counter("record_lines_lost_total", "Lines that the record had no room for, or could not write before it closed.")

	w, p := &Writer{}, phases{}
	p.aborted, w.abort = context.WithCancel(context.Background())
	p.closing, w.finish = context.WithCancel(p.aborted)
	p.hurried, w.hurry = context.WithCancel(p.closing)
	start := func(kind Kind, capacity int) *queue {
		logger := logger.With("kind", kind)
		q := newQueue(capacity, &losses{logger: logger, counter: lost.WithLabelValues(string(kind))})
		s := &sender{phases: p, from: q, to: open(kind), logger: logger, written: written.WithLabelValues(string(kind))}
		w.running.Go(s.run)
		return q
	}
	w.calls, w.feedback = start(Calls, callsBuffer), start(Feedback, feedbackBuffer)
	return w
}

// AddCalls takes all the lines of a request, or counts them all as lost.
func (w *Writer) AddCalls(lines ...*Call) error {
	texts := 0
	for _, line := range lines {
		texts += line.inputBytes()
	}
	return add(w.calls, lines, texts)
}

// inputBytes lets an input that is far too long be refused before the encoder copies it.
func (c *Call) inputBytes() int {
	bytes := len(c.User) + len(c.ReplyStart)
	if c.Text != nil {
		bytes += len(*c.Text)
	}
	for _, m := range c.Messages {
		bytes += len(m.Name) + len(m.Content)
	}
	if talk := c.Conversation; talk != nil {
		bytes += len(talk.BotName) + len(talk.UserName) + len(talk.Memory) + len(talk.Prompt)
		for _, turn := range talk.History {
			bytes += len(turn.Sender) + len(turn.Message)
		}
	}
	return bytes
}

// AddChoice takes a line of feedback, or counts it as lost.
func (w *Writer) AddChoice(line *Choice) error { return add(w.feedback, []*Choice{line}, 0) }

// Hurry has lines written as soon as they come, since the process is about to end.
func (w *Writer) Hurry() { w.hurry() }

// Close refuses further lines, and makes one more attempt at those that wait. What is not written when ctx ends is lost.
func (w *Writer) Close(ctx context.Context) {
	w.calls.close()
	w.feedback.close()
	w.finish()
	done := make(chan struct{})
	go func() {
		w.running.Wait() // which a hung disk can hold up for ever
		close(done)
	}()
	ctx, cancel := context.WithTimeout(ctx, mostToClose)
	defer cancel()
	least, cancel := context.WithTimeout(context.Background(), leastToClose)
	defer cancel()
	for _, limit := range []context.Context{least, ctx} {
		select {
		case <-done:
		case <-limit.Done():
		}
	}
	w.abort()
	w.calls.abandon()
	w.feedback.abandon()
}

var unsafeInName = regexp.MustCompile(`[^A-Za-z0-9.-]`)

// fileName is KIND-TIME-HOST-RANDOM.jsonl, which no other writer will pick.
func fileName(kind Kind) string {
	host, _ := os.Hostname() // it only helps a reader
	return fmt.Sprintf("%s-%s-%.63s-%.12s.jsonl", kind, time.Now().UTC().Format("20060102T150405Z"), unsafeInName.ReplaceAllString(host, "_"), rand.Text())
}

// probeName is that of the empty file with which a store is checked. Readers pass over it.
func probeName() string { return ".writable-" + rand.Text() }
