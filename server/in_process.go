package server

import (
	"cmp"
	"context"
	"errors"

	penstockv1 "github.com/penstock-llm/penstock/proto/penstock/v1"
	"github.com/penstock-llm/penstock/server/internal/call"
	"github.com/penstock-llm/penstock/server/internal/predict"
	"github.com/penstock-llm/penstock/server/internal/wire"
)

// Predict answers the JSON body of a predict call as the route would. It needs no listener.
func (s *Server) Predict(ctx context.Context, body []byte) (reply []byte, err error) {
	err = s.callInProcess(ctx, func(ctx context.Context) error {
		answer, err := predict.New(s.models).AnswerJSON(ctx, "", body)
		if err == nil {
			reply, err = wire.AppendJSON(nil, answer)
		}
		return err
	})
	return reply, err
}

// Stream answers a request as gRPC's Generate would. It needs no listener.
func (s *Server) Stream(ctx context.Context, request *penstockv1.PredictRequest, send func(*penstockv1.GenerateResponse) error) error {
	return s.callInProcess(ctx, func(ctx context.Context) error {
		_, err := predict.New(s.models).Answer(ctx, request, send)
		return err
	})
}

// callInProcess gives an internal error's cause, which callers over the network don't get.
func (s *Server) callInProcess(ctx context.Context, handle func(context.Context) error) (err error) {
	c := s.observer.NewCall("", "predict", call.Work)
	failed := c.Run(ctx, func(ctx context.Context) error {
		err = handle(ctx)
		return err
	})
	if failed != nil {
		return cmp.Or(err, errors.New(failed.Message)) // a panic leaves no err
	}
	if c.Totals.ScorerErr != nil && s.onScorerError != nil {
		s.onScorerError(c.Totals.ScorerErr)
	}
	return nil
}
