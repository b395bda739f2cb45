package grpcserve

import (
	"slices"
	"sync/atomic"

	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"

	"github.com/penstock-llm/penstock/server/internal/call"
)

// outbox counts the bytes of a stream's messages that gRPC has yet to write. gRPC has no API for that,
// but it frees each of a message's buffers once it is written, so it is given chunks that count their freeing.
type outbox struct {
	held  atomic.Int64  // bytes, counted for each reference
	freed chan struct{} // holds a value if held may have fallen since it was last taken
}

// lend gives an encoded message in the form that [outboxCodec] passes on. The call is charged for it
// until gRPC has written it all.
func (o *outbox) lend(message []byte, memory *call.Reservation) (chunks mem.BufferSlice, _ error) {
	if len(message) == 0 {
		return nil, nil
	}
	l := &loan{outbox: o, memory: memory, bytes: queuedBytes + len(message)}
	if err := memory.Charge(l.bytes); err != nil {
		return nil, err
	}
	for data := range slices.Chunk(message, call.ChunkBytes) {
		chunks = append(chunks, &chunk{data, l})
	}
	chunks.Ref()
	return chunks, nil
}

// queuedBytes is what gRPC adds to a message in its queue, which is many times the size of a token's.
const queuedBytes = 320

// loan is one message in an outbox.
type loan struct {
	outbox     *outbox
	memory     *call.Reservation
	bytes      int
	references atomic.Int32 // to its chunks
}

func (o *outbox) hasUnsent() bool { return o.held.Load() > 0 }

// isLarge says that more is unwritten than gRPC lets small messages queue up to.
func (o *outbox) isLarge() bool { return o.held.Load() > 4*call.ChunkBytes }

type chunk struct {
	mem.SliceBuffer
	*loan
}

func (p *chunk) Ref() {
	p.references.Add(1)
	p.outbox.held.Add(int64(p.Len()))
}

func (p *chunk) Free() {
	if p.references.Add(-1) == 0 {
		p.memory.Refund(p.bytes)
	}
	p.outbox.held.Add(-int64(p.Len()))
	select {
	case p.outbox.freed <- struct{}{}:
	default:
	}
}

// outboxCodec is protobuf's codec, except that it sends the chunks of a message that is encoded already.
type outboxCodec struct{ encoding.CodecV2 }

func newOutboxCodec() outboxCodec { return outboxCodec{encoding.GetCodecV2(proto.Name)} }

func (outboxCodec) Marshal(chunks any) (mem.BufferSlice, error) { return chunks.(mem.BufferSlice), nil }
