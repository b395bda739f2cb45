package server

import (
	"bufio"
	"context"
	"encoding/binary"
	"encoding/json/v2"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

// attack is bytes for a socket, made beforehand, so that sending them takes little from the server's cores.
type attack struct {
	copies int // sent at once, each on its own connection
	grpc   bool
	bytes  []byte
	// then is what the sender does next. It names the outcome.
	then func(context.Context, net.Conn) string
}

// resendAfter is how long a sender waits, once it is answered or has left, before it starts again.
const resendAfter = 250 * time.Millisecond

// tally is of the attempts that ended one way.
type tally struct {
	count   int
	slowest time.Duration
}

func (t tally) String() string {
	return fmt.Sprintf("%d (within %.2f s)", t.count, t.slowest.Seconds())
}

// launch keeps the attacks up until ctx ends, and counts their outcomes.
func launch(ctx context.Context, to addresses, attacks []attack) map[string]tally {
	outcomes := map[string]tally{}
	var counting sync.Mutex
	var senders sync.WaitGroup
	for _, a := range attacks {
		for range a.copies {
			senders.Go(func() {
				for ctx.Err() == nil {
					start := time.Now()
					outcome := a.send(ctx, to)
					counting.Lock()
					outcomes[outcome] = tally{outcomes[outcome].count + 1, max(outcomes[outcome].slowest, time.Since(start))}
					counting.Unlock()
					pause(ctx, resendAfter)
				}
			})
		}
	}
	senders.Wait()
	return outcomes
}

func (a attack) send(ctx context.Context, to addresses) string {
	address := to.HTTP
	if a.grpc {
		address = to.GRPC
	}
	conn, err := dialTCP(ctx, address)
	if err != nil {
		return "unanswered"
	}
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	var writer sync.WaitGroup
	defer writer.Wait()
	defer conn.Close()
	writer.Go(func() { _, _ = conn.Write(a.bytes) }) // a server may answer without reading it all
	return a.then(ctx, conn)
}

func pause(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}

func reads(_ context.Context, conn net.Conn) string {
	reply, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		return "unanswered"
	}
	defer reply.Body.Close()
	if _, err := io.Copy(io.Discard, reply.Body); err != nil {
		return "cut short"
	}
	return fmt.Sprint(reply.StatusCode)
}

func readsNothing(ctx context.Context, _ net.Conn) string {
	<-ctx.Done()
	return "unread"
}

func leaves(ctx context.Context, conn net.Conn) string {
	_ = conn.SetReadDeadline(time.Now().Add(500 * time.Millisecond)) // it fails only once ctx has ended
	return reads(ctx, conn)
}

func leavesAfterCRLF(ctx context.Context, conn net.Conn) string {
	pause(ctx, 100*time.Millisecond)
	_, _ = io.WriteString(conn, "\r\n")
	return "left"
}

func stays(ctx context.Context, conn net.Conn) string {
	if _, _ = io.Copy(io.Discard, conn); ctx.Err() == nil {
		return "closed"
	}
	return "held open"
}

// posts is a request with the hostile caller's key.
func posts(copies int, path string, body obj, then func(context.Context, net.Conn) string) []attack {
	text := testutil.Must(json.Marshal(body))
	request := fmt.Appendf(nil, "POST %s HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer key-hostile\r\nContent-Length: %d\r\n\r\n%s", path, len(text), text)
	return []attack{{copies: copies, bytes: request, then: then}}
}

// watches is gRPC connections that each open so many Health/Watch streams, with no key.
func watches(copies, streams int, moreFields ...[2]string) []attack {
	const data, headers, settings, windowUpdate, endStream, endHeaders = 0, 1, 4, 8, 1, 4
	out := []byte("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
	frame := func(kind, flags byte, stream int, payload []byte) {
		out = append(binary.BigEndian.AppendUint32(append(out, 0, 0, byte(len(payload)), kind, flags), uint32(stream)), payload...)
	}
	var block []byte // of HPACK literals
	for _, field := range append([][2]string{
		{":method", "POST"}, {":scheme", "http"}, {":authority", "localhost"}, {":path", "/grpc.health.v1.Health/Watch"}, {"content-type", "application/grpc"},
	}, moreFields...) {
		block = fmt.Appendf(block, "\x00%c%s%c%s", len(field[0]), field[0], len(field[1]), field[1])
	}
	frame(settings, 0, 0, nil)
	frame(windowUpdate, 0, 0, binary.BigEndian.AppendUint32(nil, 1<<30))
	for i := range streams {
		frame(headers, endHeaders, 2*i+1, block)
		frame(data, endStream, 2*i+1, make([]byte, 5)) // an empty message
	}
	return []attack{{copies: copies, grpc: true, bytes: out, then: stays}}
}
