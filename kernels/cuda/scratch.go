//go:build cuda

package cuda

// matmulScratch is shared by every matmul of every model, since they follow each other on one stream.
type matmulScratch struct {
	codes [2]growableBuffer // quantized inputs
	// For cuBLASLt, in BF16: unpacked weights, and a SwiGLU matmul's output before its epilogue.
	unpacked, gated growableBuffer
}

// scratchSize is the bytes that some matmuls need in each of those buffers.
type scratchSize struct{ codes, unpacked, gated int }

func (s *scratchSize) include(p problem, rows int, how method) {
	s.codes = max(s.codes, p.codesBytes(rows))
	if how.kernel == nil {
		s.unpacked, s.gated = max(s.unpacked, p.unpackedBytes()), max(s.gated, p.gateUpBytes(rows))
	}
}

// reserveScratch grows each buffer once, which wastes less than growing it matmul by matmul.
func (b *backend) reserveScratch(size scratchSize) error {
	s := &b.scratch
	for r, bytes := range map[*growableBuffer]int{&s.codes[0]: size.codes, &s.codes[1]: size.codes, &s.unpacked: size.unpacked, &s.gated: size.gated} {
		if err := b.growScratch(r, bytes); err != nil {
			return err
		}
	}
	return nil
}

// growScratch is grow for one of the backend's own buffers. If [backend.temporarily] frees the new memory, the buffer reverts to the old.
func (b *backend) growScratch(r *growableBuffer, bytes int) error {
	before := *r
	if bytes <= before.bytes {
		return nil
	}
	b.own(func() error {
		*r = before
		return nil
	})
	return b.grow(r, bytes)
}
