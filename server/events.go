package server

import (
	"context"
	"net"
	"net/http"
	"strconv"
)

// A server-sent event is one line of JSON between these.
const (
	eventStart = "data: "
	eventEnd   = "\n\n"
)

// writeEvents sends server-sent events in one write, after the stream's headers if they are due.
func writeEvents(w http.ResponseWriter, c *call, events []byte) error {
	if c.streaming && c.chunked != nil && len(events) > 0 && len(events) <= maxDirectChunk {
		return cancelled(writeChunk(c.chunked, events))
	}
	if !c.streaming {
		c.streaming = true
		w.Header().Set("Content-Type", "text/event-stream")
		w.Header().Set("Cache-Control", "no-cache")
		w.Header().Set("X-Accel-Buffering", "no") // or nginx holds the events back
		w.WriteHeader(http.StatusOK)
	}
	if _, err := w.Write(events); err != nil {
		return cancelled(err)
	}
	return cancelled(http.NewResponseController(w).Flush())
}

const maxDirectChunk = 4096

// writeChunk adds to a chunked body that net/http has flushed. Going round it spares each token two
// buffers of its connection's own, which among hundreds of streams are never in the processor's cache.
func writeChunk(conn net.Conn, data []byte) error {
	chunk := eventBuffers.Get().(*[]byte)
	defer eventBuffers.Put(chunk)
	header := append(strconv.AppendInt((*chunk)[:0], int64(len(data)), 16), "\r\n"...)
	*chunk = append(append(header, data...), "\r\n"...)
	_, err := conn.Write(*chunk)
	if err != nil {
		_ = conn.Close() // or net/http would end the body as if it were whole
	}
	return err
}

type connKey struct{}

// withConn is an [http.Server.ConnContext].
func withConn(ctx context.Context, conn net.Conn) context.Context {
	return context.WithValue(ctx, connKey{}, conn)
}

// chunkedConn is the connection of a request to which a stream would go in chunks, or else nil.
func chunkedConn(r *http.Request) net.Conn {
	if r.ProtoMajor != 1 || r.ProtoMinor < 1 {
		return nil
	}
	conn, _ := r.Context().Value(connKey{}).(net.Conn)
	return conn
}
