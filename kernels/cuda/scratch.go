//go:build cuda

package cuda

// matmulScratch is shared by every matmul of every model, since they follow each other on one stream.
type matmulScratch struct {
	codes [2]growableBuffer // rounded inputs
	// For cuBLASLt, in BF16: weights unpacked, and gated matmuls not yet finished.
	unpacked, gated growableBuffer
}

// scratchSize is the bytes that some matmuls need in each room.
type scratchSize struct{ codes, unpacked, gated int }

func (s *scratchSize) include(p problem, rows int, how method) {
	s.codes = max(s.codes, p.codesBytes(rows))
	if how.kernel == nil {
		s.unpacked, s.gated = max(s.unpacked, p.unpackedBytes()), max(s.gated, p.gatedBytes(rows))
	}
}

// reserveScratch grows the rooms at once, which wastes less than growing them matmul by matmul.
func (b *backend) reserveScratch(size scratchSize) error {
	s := &b.scratch
	for r, bytes := range map[*growableBuffer]int{&s.codes[0]: size.codes, &s.codes[1]: size.codes, &s.unpacked: size.unpacked, &s.gated: size.gated} {
		if err := b.growScratch(r, bytes); err != nil {
			return err
		}
	}
	return nil
}

// growScratch is fit for a room of the backend's own, which shrinks again if its memory is released early.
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
