//go:build cuda

package cuda

// productScratch is shared by every product of every model, since they follow each other on one stream.
type productScratch struct {
	codes [2]room // rounded inputs
	// For cuBLASLt, in BF16: weights unpacked, and gated products not yet finished.
	unpacked, gated room
}

// scratchSize is the bytes that some products need in each room.
type scratchSize struct{ codes, unpacked, gated int }

func (s *scratchSize) include(p problem, rows int, how method) {
	s.codes = max(s.codes, p.codesBytes(rows))
	if how.kernel == nil {
		s.unpacked, s.gated = max(s.unpacked, p.unpackedBytes()), max(s.gated, p.gatedBytes(rows))
	}
}

// reserveScratch grows the rooms at once, which wastes less than growing them product by product.
func (b *backend) reserveScratch(size scratchSize) error {
	s := &b.scratch
	for r, bytes := range map[*room]int{&s.codes[0]: size.codes, &s.codes[1]: size.codes, &s.unpacked: size.unpacked, &s.gated: size.gated} {
		if err := b.fitScratch(r, bytes); err != nil {
			return err
		}
	}
	return nil
}

// fitScratch is fit for a room of the backend's own, which shrinks again if its memory is released early.
func (b *backend) fitScratch(r *room, bytes int) error {
	before := *r
	if bytes <= before.bytes {
		return nil
	}
	b.own(func() error {
		*r = before
		return nil
	})
	return b.fit(r, bytes)
}
