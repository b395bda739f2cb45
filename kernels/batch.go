package kernels

// Batch is the input of one forward pass, as plain integers. Each token to compute is a row.
type Batch struct {
	// Copies happen first, in order.
	Copies []PageCopy
	Tokens []int32
	// Placeholders are the rows whose tokens the previous step is still sampling.
	Placeholders []Placeholder
	// Groups cover the rows in order, without gaps.
	Groups []Group
	// Outputs are the rows that need logits, ascending.
	Outputs []int32
}

// PageCopy copies a page's keys and values in every layer of one [CacheGroup].
type PageCopy struct{ Cache, From, To int32 }

// Placeholder tells the device to fill in a row's token from a sample of the runner's previous step.
type Placeholder struct{ Row, Sample int32 }

// Group is the sequences that share a prefix, which attention reads once for all of them.
type Group struct {
	// SharedPages counts the leading pages that every branch has in common, in each table. They
	// are full, and lie before every branch's first row.
	SharedPages int
	Branches    []Branch
}

// Branch is a run of consecutive rows that continue one sequence.
type Branch struct {
	Position int // of its first row
	Rows     int
	// Second is the position at which an encoder's pair has its second text. Tokens from there on are of
	// type 1, and all others of type 0. Zero is no second text.
	Second int
	// Tables has the sequence's pages in each [CacheGroup].
	Tables []PageTable
}

// PageTable lists a sequence's pages in one pool, from position 0 through its last row.
type PageTable []int32
