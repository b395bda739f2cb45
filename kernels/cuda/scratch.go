//go:build cuda

package cuda

// matmulScratch is shared by every matmul of every model, since they follow each other on one stream.
type matmulScratch struct {
	codes [2]growableBuffer // quantized inputs
	// For cuBLASLt, in BF16: unpacked weights, and a gated matmul's output before its epilogue.
	unpacked, gated growableBuffer
}

// reserveScratch grows each buffer once, to the most that any workload needs. That wastes less than
// growing it matmul by matmul.
func (b *backend) reserveScratch(workloads []*workload) error {
	var codes, unpacked, gated int
	for _, w := range workloads {
		codes = max(codes, w.codesBytes(w.maxRows))
		if b.methodFor(w.problem, w.maxRows).kernel == nil {
			unpacked, gated = max(unpacked, w.unpackedBytes()), max(gated, w.gateUpBytes(w.maxRows))
		}
	}
	s := &b.scratch
	for r, bytes := range map[*growableBuffer]int{&s.codes[0]: codes, &s.codes[1]: codes, &s.unpacked: unpacked, &s.gated: gated} {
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
