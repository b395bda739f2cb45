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
	"github.com/penstock-llm/penstock/server/internal/conns"
	"github.com/penstock-llm/penstock/server/internal/wire"
)

// rpcStream holds an RPC to the bounds of an HTTP request: on bytes, and on a client's slowness.
type rpcStream struct {
	grpc.ServerStream
	ctx          context.Context // holds the call, and this stream
	call         *call.Call
	manyRequests bool // the client streams, and may be idle between its messages

	denied error // its key's refusal

	conn        *conns.Conn
	use         *conns.Use
	takeUse     func() bool // after which the handler must close it
	headerBytes int64

	timeout            time.Duration
	gaveUp             chan error
	receiving, sending *time.Timer
	outbox             *outbox
}

type streamKey struct{}

func streamOf(ctx context.Context) *rpcStream { return ctx.Value(streamKey{}).(*rpcStream) }

func (s *rpcStream) Context() context.Context { return s.ctx }

// giveUp ends the RPC with an error, whatever its handler waits for. Any goroutine may call it.
func (s *rpcStream) giveUp(why error) {
	select {
	case s.gaveUp <- why:
	default:
	}
}

// abandon deals with what a failed RPC has yet to send, which gRPC would keep for as long as the connection lasts.
func (s *rpcStream) abandon() {
	if s.outbox.isLarge() {
		_ = s.conn.Close() // it may be closed already
	} else {
		s.conn.Abandon(statusBytes+s.headerBytes+s.outbox.held.Load(), s.outbox.hasUnsent)
	}
}

// arm starts or restarts a timer that ends the RPC with an error after the client timeout.
func (s *rpcStream) arm(timer **time.Timer, why error) {
	if *timer == nil {
		*timer = time.AfterFunc(s.timeout, func() { s.giveUp(why) })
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
	if s.outbox.held.Load() >= call.ChunkBytes { // gRPC queues no more than that
		s.use.SetBlocked(true)
		defer s.use.SetBlocked(false)
	}
	chunks, err := s.outbox.lend(data, &s.call.Reservation)
	if err != nil {
		return err
	}
	if err := s.ServerStream.SendMsg(chunks); err != nil || len(data) <= call.ChunkBytes {
		return err
	}
	return s.flush() // or a slow client would have only one timeout to take all of a large message
}

// BeginWork is for each request on a stream of many, whose connection counts as idle without one.
func BeginWork(ctx context.Context) (end func(), err error) {
	use := streamOf(ctx).use
	return use.EndWork, use.BeginWork(ctx)
}

// Linger counts some bytes, and a goroutine, that wait outside any call to send on ctx's RPC. The RPC
// ends if there are too many such.
func Linger(ctx context.Context, bytes int64) (end func()) {
	s := streamOf(ctx)
	return s.conn.Keyed(s.call.Caller, streamBytes+bytes, s.giveUp).Close
}

// Flush waits until the client of ctx's RPC has taken every message sent to it.
func Flush(ctx context.Context) error { return streamOf(ctx).flush() }

// flush waits until gRPC has written every message, which its SendMsg only queues.
func (s *rpcStream) flush() error {
	for s.outbox.hasUnsent() {
		s.arm(&s.sending, errStalledReader)
		s.use.SetBlocked(true)
		select {
		case <-s.outbox.freed:
		case <-s.ctx.Done():
		}
		s.use.SetBlocked(false)
		s.sending.Stop()
		if s.ctx.Err() != nil && s.outbox.hasUnsent() {
			return s.ctx.Err()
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
	if !s.manyRequests {
		s.arm(&s.receiving, call.ErrSlowBody)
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
	if s.call.Kind == call.Probe && size > 0 { // the budget leaves it out
		s.use.Hold(2 * max(size, int64(header[0]&1)*limit))
	}
	body, err := s.call.Reservation.Read(&messageReader{from, int(size)}, int(size), s.expectMore)
	compression := ""
	if header[0] != 0 {
		compression = from.RecvCompress()
	}
	if err == nil {
		err = s.received(from)
	}
	if err == nil {
		if body, err = s.call.Unpack(s.ctx, body, compression, int(limit)); err == nil {
			err = s.decode(body, message.(proto.Message))
		}
	}
	if s.manyRequests {
		s.call.ReleaseSlot()
		s.use.SetDecoding(false)
	}
	return s.unreadable(err)
}

// expectMore gives the client one timeout to send the next chunk of its message.
func (s *rpcStream) expectMore() {
	s.arm(&s.receiving, call.ErrSlowBody)
	if s.call.Kind != call.Probe {
		s.use.ExpectBody()
	}
}

// received follows a whole message.
func (s *rpcStream) received(from transportStream) error {
	s.receiving.Stop()
	if !s.manyRequests {
		go s.refuseMore(from)
	}
	if s.call.Kind == call.Work {
		return s.use.BeginWork(s.ctx)
	}
	s.use.SetDecoding(s.manyRequests)
	return nil
}

// refuseMore ends the RPC if anything follows its only message: gRPC would hold a whole window of it, uncounted.
func (s *rpcStream) refuseMore(from transportStream) {
	if from.ReadMessageHeader(make([]byte, 1)) == nil {
		s.giveUp(wire.Invalid("message", "is followed by another, and this method takes only one"))
	}
}

func (s *rpcStream) decode(body []byte, into proto.Message) error {
	if err := s.call.Reservation.AdmitDecoded(wire.ProtoBytes(body, into)); err != nil {
		return err
	}
	return wire.DecodeProto(body, into)
}

// unreadable blames the caller for a message that can't be read, unless it has left or its work was stopped.
func (s *rpcStream) unreadable(err error) error {
	if _, known := errors.AsType[*frontend.Error](err); known || err == nil {
		return err
	}
	if s.ServerStream.Context().Err() != nil { // which ends a read, a moment before the call's own context
		<-s.ctx.Done()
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
