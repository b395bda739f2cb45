package grpcserve

import (
	"context"
	"net"
	"slices"
	"sync/atomic"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/peer"

	"github.com/penstock-llm/penstock/server/internal/call"
)

// outbox knows how much of a stream's messages gRPC has yet to write. gRPC doesn't say, but it frees
// each of a message's buffers once that is written, so they are lent to it in pieces that report back.
type outbox struct {
	held  atomic.Int64  // bytes, counted for each reference
	freed chan struct{} // holds a value if held may have fallen since it was last taken
}

// lend gives an encoded message in the form that [outboxCodec] passes on.
func (o *outbox) lend(message []byte) (pieces mem.BufferSlice) {
	for data := range slices.Chunk(message, call.ChunkBytes) {
		pieces = append(pieces, &piece{data, o})
	}
	pieces.Ref()
	return pieces
}

// isLarge is false of a backlog of small messages, which gRPC itself bounds.
func (o *outbox) isLarge() bool { return o.held.Load() > 4*call.ChunkBytes }

type piece struct {
	mem.SliceBuffer
	outbox *outbox
}

func (p *piece) Ref() { p.outbox.held.Add(int64(p.Len())) }

func (p *piece) Free() {
	p.outbox.held.Add(-int64(p.Len()))
	select {
	case p.outbox.freed <- struct{}{}:
	default:
	}
}

// outboxCodec is protobuf's, for messages that are encoded already.
type outboxCodec struct{ encoding.CodecV2 }

func newOutboxCodec() outboxCodec { return outboxCodec{encoding.GetCodecV2(proto.Name)} }

func (outboxCodec) Marshal(pieces any) (mem.BufferSlice, error) { return pieces.(mem.BufferSlice), nil }

// closable credentials note each connection in its peer, which is the only way from an RPC to it.
type closable struct {
	credentials.TransportCredentials
}

type closablePeer struct {
	credentials.AuthInfo
	conn net.Conn
}

func (c closable) ServerHandshake(raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	conn, info, err := c.TransportCredentials.ServerHandshake(raw)
	return conn, closablePeer{info, raw}, err
}

// hangUp closes an RPC's whole connection.
func hangUp(ctx context.Context) {
	caller, _ := peer.FromContext(ctx)
	_ = caller.AuthInfo.(closablePeer).conn.Close() // it may be closed already
}
