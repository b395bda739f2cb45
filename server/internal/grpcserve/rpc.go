package grpcserve

import (
	"cmp"
	"context"
	"slices"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/protoadapt"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/penstock-llm/penstock/internal/base/requestid"
	"github.com/penstock-llm/penstock/server/internal/call"
)

// registrar makes a call of every method's RPCs. An interceptor would come too late for a unary
// method: gRPC has read its message by then, even if the caller has no key.
type registrar struct {
	*Server
	kind  call.Kind // of a method that is not in kinds
	kinds map[string]call.Kind
	// buffers is what gRPC may hold for each stream that no call is charged with.
	buffers int64
}

// RegisterService registers unary methods as streams, whose handlers do their own reading.
func (r registrar) RegisterService(service *grpc.ServiceDesc, implementation any) {
	streams := slices.Clone(service.Streams)
	for _, unary := range service.Methods {
		streams = append(streams, asStream(unary))
	}
	for i, stream := range streams {
		m := method{stream, cmp.Or(r.kinds[stream.StreamName], r.kind), r.buffers}
		r.methods["/"+service.ServiceName+"/"+stream.StreamName] = m
		streams[i].Handler = m.serve
	}
	wrapped := *service
	wrapped.Methods, wrapped.Streams = nil, streams
	r.Server.RegisterService(&wrapped, implementation)
}

func asStream(unary grpc.MethodDesc) grpc.StreamDesc {
	return grpc.StreamDesc{StreamName: unary.MethodName, Handler: func(implementation any, stream grpc.ServerStream) error {
		reply, err := unary.Handler(implementation, stream.Context(), stream.RecvMsg, nil)
		if err != nil {
			return err
		}
		return call.Cancelled(stream.SendMsg(reply))
	}}
}

type method struct {
	grpc.StreamDesc
	kind    call.Kind
	buffers int64
}

// serve runs the method on a goroutine of its own, and returns when that ends or is given up.
// gRPC has no deadline for one read or write: only returning from here interrupts it.
func (m method) serve(implementation any, raw grpc.ServerStream) (status error) {
	ctx, cancel := context.WithCancelCause(raw.Context())
	defer cancel(nil)
	stream := streamOf(ctx)
	stream.ServerStream = raw
	stream.takeUse()
	stream.call.Reservation.HeaderBytes = stream.headerBytes
	stream.call.Reservation.OnStall(stream.giveUp)
	ended := make(chan error, 1)
	go func() {
		defer stream.use.Close()
		ended <- m.run(ctx, implementation, stream)
	}()
	select {
	case status = <-ended:
	case why := <-stream.gaveUp:
		cancel(why)
		status = grpcError(call.Classify(ctx, why, stream.call.ID))
	}
	if status != nil && raw.Context().Err() == nil {
		stream.abandon()
	}
	return status
}

// run returns the RPC's status.
func (m method) run(ctx context.Context, implementation any, stream *rpcStream) (ownStatus error) {
	c := stream.call
	failed := c.Run(ctx, func(ctx context.Context) error {
		// A compressed reply would be a copy, which the outbox could not follow.
		if err := cmp.Or(grpc.SetSendCompressor(ctx, encoding.Identity), grpc.SetHeader(ctx, metadata.Pairs(requestid.Header, c.ID))); err != nil {
			return call.Cancelled(err)
		}
		if stream.denied != nil {
			return stream.denied
		}
		stream.ctx = ctx
		err := m.Handler(implementation, stream)
		err = cmp.Or(err, stream.flush()) // what was sent before a failure is still due
		// The statuses of gRPC's own services are part of their protocols, and pass as they are.
		if _, isStatus := status.FromError(err); isStatus && c.Kind != call.Work {
			ownStatus, err = err, nil
		}
		return err
	})
	if failed != nil {
		return grpcError(failed)
	}
	return ownStatus
}

func header(ctx context.Context, name string) string {
	if values := metadata.ValueFromIncomingContext(ctx, name); len(values) > 0 {
		return values[0]
	}
	return ""
}

func grpcError(f *call.Failure) error {
	info := &errdetails.ErrorInfo{Reason: string(f.Code), Domain: "penstock"}
	if f.Field != "" {
		info.Metadata = map[string]string{"field": f.Field}
	}
	details := []protoadapt.MessageV1{info}
	if f.Retryable {
		details = append(details, &errdetails.RetryInfo{RetryDelay: durationpb.New(call.RetryAfterSeconds * time.Second)})
	}
	_, code := f.Statuses()
	plain := status.New(code, f.Message)
	if detailed, err := plain.WithDetails(details...); err == nil {
		return detailed.Err()
	}
	return plain.Err()
}
