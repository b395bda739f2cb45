package logqueue

import (
	"bytes"
	"context"
	"log/slog"
	"os"
)

// Logger puts its records in the queue.
func (q *Queue) Logger() *slog.Logger { return slog.New(handler{q.out, q}) }

// Of is the queue that a logger puts its records in, or nil.
func Of(logger *slog.Logger) *Queue {
	h, _ := logger.Handler().(handler)
	return h.queue
}

type handler struct {
	slog.Handler
	queue *Queue
}

// Handle leaves the context behind, since that would keep all of a request in memory.
func (h handler) Handle(_ context.Context, record slog.Record) error {
	size, kept := len(record.Message), record.Clone()
	for attr := range record.Attrs {
		size += len(attr.Key)
		if kind := attr.Value.Kind(); kind == slog.KindString || kind == slog.KindAny {
			size += len(attr.Value.String())
		}
	}
	h.queue.add(line{size, func() error { return h.Handler.Handle(context.Background(), kept) }})
	return nil
}

func (h handler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return handler{h.Handler.WithAttrs(attrs), h.queue}
}

func (h handler) WithGroup(name string) slog.Handler {
	return handler{h.Handler.WithGroup(name), h.queue}
}

// File queues plain text for a file, in order with the records.
type File struct {
	file  *os.File
	queue *Queue
}

// File gives a writer, each of whose writes counts as a line.
func (q *Queue) File(file *os.File) File { return File{file, q} }

// Write never fails.
func (f File) Write(text []byte) (int, error) {
	kept := bytes.Clone(text)
	f.queue.add(line{len(kept), func() error {
		_, err := f.file.Write(kept)
		return err
	}})
	return len(text), nil
}

// Fd is the file's, so that a terminal is still known for one.
func (f File) Fd() uintptr { return f.file.Fd() }
