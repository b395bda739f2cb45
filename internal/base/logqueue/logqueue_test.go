package logqueue

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

// sink keeps a record's message and attributes, unless take fails.
type sink struct {
	slog.Handler
	take  func() error
	lines []string
}

func newSink(take func() error) (*sink, *Queue) {
	s := &sink{Handler: slog.NewTextHandler(nil, nil), take: take}
	return s, New(s)
}

func (s *sink) Handle(_ context.Context, record slog.Record) error {
	if err := s.take(); err != nil {
		return err
	}
	line := record.Message
	for attr := range record.Attrs {
		line += " " + attr.String()
	}
	s.lines = append(s.lines, line)
	return nil
}

func TestAStuckLogKeepsWhatFitsAndCountsTheRest(t *testing.T) {
	large := strings.Repeat("a", maxBytes/8-len("k"))
	for name, c := range map[string]struct {
		value any
		kept  int
	}{"short": {1, maxLines}, "long": {large, 8}, "long errors": {errors.New(large), 8}} {
		synctest.Test(t, func(t *testing.T) {
			unstuck := make(chan struct{})
			s, q := newSink(func() error { <-unstuck; return nil })
			for range c.kept + 5 {
				q.Logger().Info("", "k", c.value)
			}
			start := time.Now()
			q.Flush()
			testutil.Equal(t, []any{time.Since(start), q.Dropped()}, []any{patience, int64(5)}, name)

			close(unstuck)
			q.Flush()
			q.Logger().Info("", "k", c.value) // the room is free again
			q.Flush()
			reports := strings.Count(strings.Join(s.lines, "\n")+"\n", "lines=5\n")
			testutil.Equal(t, []int{len(s.lines), reports, int(q.Dropped())}, []int{c.kept + 2, 1, 5}, name)
		})
	}
}

func TestFailuresAndPanicsAreCountedAndReportedLater(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, q := newSink(nil)
		for _, s.take = range []func() error{func() error { return os.ErrClosed }, func() error { panic("oh") }, func() error { return nil }} {
			q.Logger().Info("line")
			q.Flush()
		}
		testutil.Equal(t, s.lines, []string{"line", "log lines were dropped, since the log did not take them lines=2"})
	})
}

func TestABurstLosesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, q := newSink(func() error { return nil })
		var all sync.WaitGroup
		for i := range 3600 {
			all.Go(func() { q.Logger().Info("request", "id", i) })
		}
		all.Wait()
		q.Flush()
		testutil.Equal(t, []int{len(s.lines), int(q.Dropped())}, []int{3600, 0})
	})
}

func TestTextAndRecordsStayInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		file := testutil.Must(os.Create(filepath.Join(t.TempDir(), "log")))
		defer file.Close()
		q := New(slog.NewTextHandler(file, nil))
		derived := q.Logger().With("a", 1).WithGroup("g")
		fmt.Fprintln(q.File(file), "first")
		derived.Debug("unwanted")
		derived.Info("second", "b", 2)
		fmt.Fprintln(q.File(file), "third")
		q.Flush()
		testutil.Contains(t, testutil.ReadFile(t, file.Name()), "first\ntime=2000-01-01T", "msg=second a=1 g.b=2\nthird\n")
		if Of(derived) != q || Of(slog.Default()) != nil {
			t.Error("a logger's queue is not known")
		}
	})
}

func TestLastWordsPassAFullQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		unstuck := make(chan struct{})
		s, q := newSink(func() error { <-unstuck; return nil })
		for range maxLines + 1 {
			q.Logger().Info("request")
		}
		q.Uncap()
		q.Logger().Error("failed")
		close(unstuck)
		q.Flush()
		testutil.Contains(t, strings.Join(s.lines[maxLines:], "\n"), "failed")
		testutil.Equal(t, q.Dropped(), 1, "dropped")
	})
}
