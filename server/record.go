package server

import (
	"context"
	"errors"
	"fmt"
	"log/slog"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/penstock-llm/penstock/internal/feedback/record"
	"github.com/penstock-llm/penstock/internal/params"
	"github.com/penstock-llm/penstock/server/internal/serving"
)

// startRecording gives the zero value unless the options name a record.
func startRecording(o Options, logger *slog.Logger, metrics prometheus.Registerer) (serving.Recording, error) {
	share := params.Or(o.RecordShare, 1)
	switch {
	case o.Record == "" && o.RecordShare == nil:
		return serving.Recording{}, nil
	case o.Record == "":
		return serving.Recording{}, errors.New("--record-share: needs --record, which says where to keep the calls")
	case !(share >= 0 && share <= 1):
		return serving.Recording{}, fmt.Errorf("--record-share: must be from 0 to 1, not %v; 0.1 records one call in ten", share)
	}
	writer, err := record.NewWriter(o.Record, logger, metrics)
	if err != nil {
		return serving.Recording{}, fmt.Errorf("--record: %w", err)
	}
	logger.Info("recording", "record", o.Record, "share", share)
	return serving.Recording{Writer: writer, Share: share}, nil
}

// endRecording has lines written at once from now on, and gives the function that writes the last of them.
func (s *Server) endRecording() (flush func(context.Context)) {
	writer := s.models.Recording.Writer
	if writer == nil {
		return func(context.Context) {}
	}
	writer.Hurry()
	return writer.Close
}
