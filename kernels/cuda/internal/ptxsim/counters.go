package ptxsim

import "math/bits"

// Counters add up what kernels did. The zero value is ready for use.
type Counters struct {
	Global             map[uint64]Traffic // by the base address of the allocation
	BankConflicts      BankConflicts
	TensorInstructions int64 // mma, per warp
	WarpInstructions   int64
}

// Traffic is the bytes that threads asked of one allocation. No cache is modelled.
type Traffic struct {
	Loaded       int64
	LoadedNarrow int64 // the part of Loaded that came by accesses of under 16 bytes
	Stored       int64
}

// BankConflicts counts the extra passes over shared memory that accesses would need, by kind of instruction.
type BankConflicts struct {
	LoadMatrix, AsyncCopy, Other int64
}

// AddTraffic counts traffic for the allocation that starts at base.
func (c *Counters) AddTraffic(base uint64, t Traffic) {
	if c.Global == nil {
		c.Global = map[uint64]Traffic{}
	}
	sum := c.Global[base]
	c.Global[base] = Traffic{sum.Loaded + t.Loaded, sum.LoadedNarrow + t.LoadedNarrow, sum.Stored + t.Stored}
}

// Add counts everything in other.
func (c *Counters) Add(other *Counters) {
	for base, t := range other.Global {
		c.AddTraffic(base, t)
	}
	c.BankConflicts.LoadMatrix += other.BankConflicts.LoadMatrix
	c.BankConflicts.AsyncCopy += other.BankConflicts.AsyncCopy
	c.BankConflicts.Other += other.BankConflicts.Other
	c.TensorInstructions += other.TensorInstructions
	c.WarpInstructions += other.WarpInstructions
}

// bankConflicts counts the extra passes that an access needs. One pass serves 128 bytes from 32 four-byte banks, so
// 8- and 16-byte accesses go by half and quarter warps. Lanes that want the same word share it.
func bankConflicts(addresses *[warpSize]uint32, active mask, size uint32) (extra int64) {
	shift := bits.TrailingZeros32(max(size, 4))
	width := 128 >> shift // both the lanes in a pass, and the units of that size in a row of banks
	for first := 0; first < warpSize; first += width {
		pass := active & (allLanes >> (warpSize - width) << first)
		var banks mask
		for _, address := range addresses[first : first+width] {
			banks |= 1 << (address % 128 >> (shift & 31) & 31)
		}
		if pass != 0 && banks.count() < width {
			extra += deepestBank(addresses, pass, shift) - 1
		}
	}
	return extra
}

// deepestBank is the most different units of 1<<shift bytes that the lanes want from one bank.
func deepestBank(addresses *[warpSize]uint32, pass mask, shift int) (deepest int64) {
	var wanted [warpSize]mask // by bank: a lane for each different unit
	for lane := range pass.each {
		bank, isNew := &wanted[addresses[lane]%128>>shift], true
		for other := range bank.each {
			isNew = isNew && addresses[other]>>shift != addresses[lane]>>shift
		}
		*bank |= bit(isNew) << lane
		deepest = max(deepest, int64(bank.count()))
	}
	return deepest
}
