package grpcserve

import (
	"cmp"
	"context"
	"net"
	"runtime"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/tap"

	"github.com/penstock-llm/penstock/internal/base/requestid"
	"github.com/penstock-llm/penstock/server/internal/call"
	"github.com/penstock-llm/penstock/server/internal/conns"
	"github.com/penstock-llm/penstock/server/internal/tracing"
)

// About what a stream takes beside its headers: while it is open, and then until its status is written.
const (
	streamBytes = 18 << 10
	statusBytes = 2 << 10
)

// admit counts a stream as soon as its headers are read, before gRPC gives it a goroutine. It runs on
// the goroutine that reads the connection.
func (s *Server) admit(ctx context.Context, info *tap.Info) (context.Context, error) {
	client, _ := peer.FromContext(ctx)
	conn, headerBytes := client.AuthInfo.(countedPeer).conn, conns.HeaderBytes(info.Header)
	m, known := s.methods[info.FullMethodName]
	if !known {
		return ctx, refuse(conn, status.Errorf(codes.Unimplemented, "unknown method %.200q", info.FullMethodName))
	}
	if err := ctx.Err(); err != nil {
		return ctx, refuse(conn, status.FromContextError(err).Err())
	}
	c := s.options.Observer.NewCall(header(ctx, requestid.Header), info.FullMethodName, m.kind)
	c.TraceParent = header(ctx, tracing.Header)
	stream := &rpcStream{
		call: c, manyRequests: m.ClientStreams, timeout: s.options.ClientTimeout, conn: conn, headerBytes: headerBytes,
		denied: c.Identify(s.options.Keys, header(ctx, "authorization"), client.Addr.String()),
		gaveUp: make(chan error, 1), outbox: &outbox{freed: make(chan struct{}, 1)},
	}
	switch isShortProbe := stream.denied == nil && !m.ServerStreams; {
	case stream.denied == nil && !c.IsKeylessProbe():
		stream.use = conn.Keyed(c.Caller, streamBytes+headerBytes+m.buffers, stream.giveUp)
		if m.kind != call.Probe {
			stream.use.ExpectBody()
		}
	case isShortProbe || !conn.HasKeylessShare():
		stream.use = conn.Keyless(streamBytes+headerBytes, stream.giveUp)
	default:
		return ctx, refuse(conn, grpcError(c.Run(ctx, func(context.Context) error { return cmp.Or(stream.denied, s.options.Connections.ErrKeyless()) })))
	}
	stream.takeUse = context.AfterFunc(ctx, stream.use.Close) // gRPC may yet refuse the stream, and start no handler
	if stream.use.Crowded() {                                 // or a flood would start handlers faster than those that gave way can end
		runtime.Gosched()
	}
	return context.WithValue(ctx, streamKey{}, stream), nil
}

// refuse counts a status that is sent with no handler.
func refuse(conn *conns.Conn, status error) error {
	conn.Abandon(statusBytes, func() bool { return false })
	conn.Trifle()
	return status
}

// counted credentials keep each connection in its peer's AuthInfo: gRPC gives an RPC no other way to reach it.
type counted struct {
	credentials.TransportCredentials
}

type countedPeer struct {
	credentials.AuthInfo
	conn *conns.Conn
}

func (c counted) ServerHandshake(raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	conn, info, err := c.TransportCredentials.ServerHandshake(raw)
	counted := raw.(*conns.Conn)
	counted.Opened()
	return conn, countedPeer{info, counted}, err
}
