package main

import (
	"io"
	"log/slog"
	"os"

	"google.golang.org/grpc/grpclog"

	"github.com/penstock-llm/penstock/internal/base/logqueue"
)

// openLog puts a queue before stderr, for libraries too. It also gives a writer for lines meant for a
// person, which in a JSON log are records.
func (c *serveCommand) openLog() (log *logqueue.Queue, notes io.Writer) {
	if c.LogFormat == "json" {
		log = logqueue.New(slog.NewJSONHandler(os.Stderr, nil))
		notes = recordsOf(log, slog.LevelInfo)
	} else {
		log = logqueue.New(slog.NewTextHandler(os.Stderr, nil))
		notes = log.File(os.Stderr)
	}
	slog.SetDefault(log.Logger()) // which takes over package log, and so net/http's lines
	grpclog.SetLoggerV2(grpclog.NewLoggerV2(io.Discard, io.Discard, recordsOf(log, slog.LevelError)))
	return log, notes
}

func recordsOf(log *logqueue.Queue, level slog.Level) io.Writer {
	return slog.NewLogLogger(log.Logger().Handler(), level).Writer()
}
