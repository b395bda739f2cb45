package grpcserve

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"

	"github.com/penstock-llm/penstock/internal/base/work"
	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/frontend"
	"github.com/penstock-llm/penstock/server/internal/call"
	"github.com/penstock-llm/penstock/server/internal/wire"
)

// rpcStream holds an RPC to the bounds of an HTTP request: on bytes, and on a client's slowness.
type rpcStream struct {
	grpc.ServerStream
	ctx          context.Context // holds the call, and this stream
	call         *call.Call
	manyRequests bool // the client streams, and may be idle between its messages

	timeout time.Duration
	// giveUp ends the RPC with an error, whatever its handler waits for.
	giveUp             func(error)
	receiving, sending *time.Timer
	outbox             outbox
}

func (s *rpcStream) Context() context.Context { return s.ctx }

// arm starts or restarts a timer that ends the RPC with an error after the client timeout.
func (s *rpcStream) arm(timer **time.Timer, why error) {
	if *timer == nil {
		*timer = time.AfterFunc(s.timeout, func() {
			s.giveUp(why)
			if s.outbox.isLarge() { // gRPC would keep it for as long as the connection lasts
				hangUp(s.ctx)
			}
		})
	} else {
		(*timer).Reset(s.timeout)
	}
}

func (s *rpcStream) SendMsg(message any) error {
	if !s.manyRequests { // otherwise the reservation belongs to the goroutine that receives
		s.call.ReleaseSlot()
	}
	data, err := proto.Marshal(message.(proto.Message))
	if err != nil {
		return err
	}
	s.arm(&s.sending, errStalledReader)
	defer s.sending.Stop()
	if err := s.ServerStream.SendMsg(s.outbox.lend(data)); err != nil || len(data) <= call.ChunkBytes {
		return err
	}
	return s.flush() // or a slow client would have only one timeout to take all of a large message
}

type streamKey struct{}

// Flush waits until the client of ctx's RPC has taken every message sent to it.
func Flush(ctx context.Context) error { return ctx.Value(streamKey{}).(*rpcStream).flush() }

// flush waits until gRPC has written every message, which its SendMsg only queues.
func (s *rpcStream) flush() error {
	for s.outbox.held.Load() > 0 {
		s.arm(&s.sending, errStalledReader)
		select {
		case <-s.outbox.freed:
			s.sending.Stop()
		case <-s.ctx.Done():
			s.sending.Stop()
			if s.outbox.held.Load() > 0 {
				return s.ctx.Err()
			}
		}
	}
	return nil
}

var errStalledReader = call.Errorf(engine.CodeCancelled, "the client took no data for too long")

// transportStream is the stream under gRPC's own RecvMsg, which would buffer a whole message, for as long as
// it takes, before anything could count or refuse it.
type transportStream interface {
	ReadMessageHeader(header []byte) error
	Read(n int) (mem.BufferSlice, error)
	RecvCompress() string
}

func (s *rpcStream) RecvMsg(message any) error {
	s.call.ReleaseSlot()
	s.call.Reservation.Release() // the message before has been dealt with
	// With a grpc-go whose streams differ this panics, and fails the RPC rather than read without bounds.
	from := grpc.ServerTransportStreamFromContext(s.ctx).(transportStream)
	expect := func() { s.arm(&s.receiving, call.ErrSlowBody) }
	if !s.manyRequests {
		expect()
	}
	defer func() {
		if s.receiving != nil {
			s.receiving.Stop()
		}
	}()

	var header [5]byte // whether it is compressed, and its length
	if err := from.ReadMessageHeader(header[:]); err != nil {
		if s.manyRequests && errors.Is(err, io.EOF) {
			return io.EOF
		}
		return s.unreadable(err)
	}
	size, limit := int64(binary.BigEndian.Uint32(header[1:])), int64(wire.MaxRequestBytes)
	if s.call.Kind == call.Probe {
		limit = call.ChunkBytes
	}
	if size > limit {
		return call.ErrTooLarge
	}
	body, err := s.call.Reservation.Read(&messageReader{from, int(size)}, int(size), expect)
	compression := ""
	if header[0] != 0 {
		compression = from.RecvCompress()
	}
	if err == nil {
		s.receiving.Stop()
		if body, err = s.call.Unpack(s.ctx, body, compression, int(limit)); err == nil {
			err = wire.DecodeProto(body, message.(proto.Message))
		}
	}
	if s.manyRequests {
		s.call.ReleaseSlot()
	}
	return s.unreadable(err)
}

// unreadable blames the caller for a message that can't be read, unless it has left or its work was stopped.
func (s *rpcStream) unreadable(err error) error {
	if _, known := errors.AsType[*frontend.Error](err); known || err == nil {
		return err
	}
	return cmp.Or(work.Yield(s.ctx), wire.Invalid("message", "could not be read: %v", err))
}

// messageReader reads the rest of one message.
type messageReader struct {
	from transportStream
	left int
}

func (r *messageReader) Read(p []byte) (int, error) {
	if r.left == 0 {
		return 0, io.EOF
	}
	data, err := r.from.Read(min(len(p), r.left, call.ChunkBytes))
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	defer data.Free()
	r.left -= data.Len()
	return data.CopyTo(p), err
}
