package ptxsim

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
