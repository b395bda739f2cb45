package oip

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"

	"golang.org/x/sync/semaphore"

	"github.com/penstock-llm/penstock/proto/inference"
	"github.com/penstock-llm/penstock/server/internal/call"
	"github.com/penstock-llm/penstock/server/internal/grpcserve"
	"github.com/penstock-llm/penstock/server/internal/wire"
)

// maxStreamRequests are answered at once on one stream, or fewer if together they are larger than
// one request may be. The rest wait unread.
const maxStreamRequests = 1024

// finalParameter marks a request's last response on a stream.
const finalParameter = "triton_final_response"

// ModelStreamInfer makes each request a call of its own. The stream itself is only their carrier:
// it is not counted, and Shutdown doesn't wait for it.
func (s *inferenceService) ModelStreamInfer(stream inference.GRPCInferenceService_ModelStreamInferServer) error {
	ctx := stream.Context()
	carrier := call.From(ctx)
	sending := make(chan struct{}, 1) // holds a value during a send, which may wait long for the client
	send := func(response *inference.ModelStreamInferResponse) error {
		sending <- struct{}{}
		defer func() { <-sending }()
		err := stream.Send(response)
		if err == nil && response.GetInferResponse().GetParameters()[finalParameter].GetBoolParam() {
			err = grpcserve.Flush(ctx) // Shutdown waits for the request only until this returns
		}
		return call.Cancelled(err)
	}
	var running sync.WaitGroup
	defer running.Wait() // even a message that is refused lets those before it finish

	inFlight := semaphore.NewWeighted(wire.MaxRequestBytes)
	for number := 1; ; number++ {
		var received rawRequest
		err := stream.RecvMsg(&received)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			if ctx.Err() == nil {
				carrier.Kind = call.Work // a refused message has no call of its own to be counted as
			}
			return err
		}
		// A compressed message counts in both its forms, which together may be above the limit.
		share := min(max(carrier.Reservation.Bytes(), wire.MaxRequestBytes/maxStreamRequests), wire.MaxRequestBytes)
		if err := inFlight.Acquire(ctx, share); err != nil {
			return err
		}
		c := carrier.Fork(number)
		if err := c.Reidentify(); err != nil {
			carrier.Kind = call.Work
			return err
		}
		running.Go(func() {
			defer inFlight.Release(share)
			s.answerOnStream(ctx, c, &received, send)
		})
	}
}

func (s *inferenceService) answerOnStream(ctx context.Context, c *call.Call, received *rawRequest, send func(*inference.ModelStreamInferResponse) error) {
	request, bytes := &inferRequest{canStream: true}, c.Reservation.Bytes()
	respond := func(reply *sink, failure string) error {
		response := s.response(request, reply)
		response.Parameters[finalParameter] = &inference.InferParameter{
			ParameterChoice: &inference.InferParameter_BoolParam{BoolParam: reply == nil || reply.final},
		}
		if reply != nil && reply.final && len(reply.request.Unknown) > 0 { // the stream's metadata is not one request's
			response.Parameters[strings.ToLower(call.IgnoredHeader)] = stringParameter(reply.request.Ignored())
		}
		c.ReleaseSlot()
		return send(&inference.ModelStreamInferResponse{ErrorMessage: failure, InferResponse: response})
	}
	failed := c.Run(ctx, func(ctx context.Context) error {
		endWork, err := grpcserve.BeginWork(ctx)
		if err != nil {
			return err
		}
		defer endWork()
		if err := c.AcquireSlot(ctx, int(bytes)); err != nil {
			return err
		}
		if err := request.readMessage(ctx, received); err != nil {
			return err
		}
		return s.infer(ctx, request, func(reply *sink) error { return respond(reply, "") })
	})
	if failed != nil {
		defer grpcserve.Linger(ctx, bytes)()
		_ = respond(nil, fmt.Sprintf("%s: %s", failed.Code, failed.Message)) // there is nobody left to tell if this fails
	}
}
