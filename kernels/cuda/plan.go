//go:build cuda

package cuda

import (
	"cmp"
	"math"
	"slices"

	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/kernels/internal/host"
)

const (
	// keyTile is how many positions the attention kernels take at a time.
	keyTile = 64
	// minSplit keeps a split's partial result small beside the keys that it reads.
	minSplit = 2 * keyTile
)

// planner cuts a step's attention into KV splits, once for all the layers of a cache group. A span is
// some rows over a range of positions: the shared pages for a group's short branches together, and then
// each branch's own. Long spans are split until they fill the GPU, and their partial results merged.
type planner struct {
	pageSize int
	// By kind: the rows that fit a block, and the splits that the GPU runs at once.
	blockRows, slots [len(attentionKinds)]int
	// maxSharing bounds the rows that read shared pages together, and so the partial results.
	maxSharing int
	// window is how many positions a row sees. Older ones get no split.
	window int
	// ahead is how many of those follow the row's own, which in a decoder is none.
	ahead int

	spans, splits [len(attentionKinds)][]kvSplit // before and after splitting
	pages         []int32
	rowPartials   []rowPartials
	partials      int // partial results, each of a whole row
	// By kind, for profiles: the positions read, and those times their rows.
	keys, scores [len(attentionKinds)]int
}

func newPlanner(spec kernels.RunnerSpec, g kernels.CacheGroup, decodeBlocks, prefillBlocks int) planner {
	p := planner{pageSize: spec.PageSize, maxSharing: min(spec.MaxRows, 2048), window: min(cmp.Or(g.Window, math.MaxInt32), math.MaxInt32)}
	if spec.Encoder {
		p.ahead = min(p.window, spec.MaxRows) - 1
		p.window = 2*p.ahead + 1
	}
	for kind, blocks := range []int{decode: decodeBlocks, prefill: prefillBlocks} {
		p.blockRows[kind] = blockQueries(kind, g.HeadSize) / (g.Heads / g.KVHeads)
		p.slots[kind] = max(blocks/g.KVHeads, 1)
	}
	return p
}

// maxPartials bounds the partial results: a row that reads shared pages has two, and splitting spans
// makes at most two splits for each slot.
func (p *planner) maxPartials() int {
	return 2 * (p.maxSharing + p.slots[decode]*p.blockRows[decode] + p.slots[prefill]*p.blockRows[prefill])
}

func (p *planner) plan(groups []kernels.Group, cache int, rows []row) {
	p.pages, p.spans[decode], p.spans[prefill] = p.pages[:0], p.spans[decode][:0], p.spans[prefill][:0]
	p.rowPartials = append(p.rowPartials[:0], make([]rowPartials, len(rows))...)
	next, sharing := 0, 0
	for _, group := range groups {
		for branches := group.Branches; len(branches) > 0; {
			run, runRows := p.shortRun(branches, p.maxSharing-sharing)
			shared := 0
			if len(run) > 1 && group.SharedPages > 0 {
				shared, sharing = group.SharedPages, sharing+runRows
				earliest := slices.MinFunc(run, func(a, b kernels.Branch) int { return cmp.Compare(a.Position, b.Position) }).Position
				p.addSpans(decode, rows, next, runRows, run[0].Tables[cache], p.oldestSeen(earliest), shared*p.pageSize)
			}
			for _, branch := range run {
				p.addSpans(p.kindFor(branch.Rows), rows, next, branch.Rows, branch.Tables[cache], max(shared*p.pageSize, p.oldestSeen(branch.Position)), branch.Position+branch.Rows)
				next += branch.Rows
			}
			branches = branches[len(run):]
		}
	}
	p.split(decode)
	p.split(prefill)
	p.placePartials()
}

// planInputs is plan for an encoder, whose rows each have the page of their own number. Its spans are
// never split, so an input's attention is summed in the same order whatever shares its step.
func (p *planner) planInputs(inputs []host.Span) {
	p.pages, p.splits[decode], p.splits[prefill] = p.pages[:0], p.splits[decode][:0], p.splits[prefill][:0]
	for _, input := range inputs {
		kind := p.kindFor(int(input.Rows))
		for first, blockRows := int32(0), int32(p.blockRows[kind]); first < input.Rows; first += blockRows {
			rows := min(blockRows, input.Rows-first)
			p.splits[kind] = append(p.splits[kind], kvSplit{
				firstRow: input.First + first, rows: rows, pages: input.First, earliest: first, latest: first + rows - 1, partial: -1,
				begin: int32(p.oldestSeen(int(first))), end: min(first+rows+int32(p.ahead), input.Rows),
			})
		}
		for row := range input.Rows {
			p.pages = append(p.pages, input.First+row)
		}
	}
	for kind, splits := range p.splits {
		p.countWork(kind, splits)
		longestFirst(splits)
	}
}

func (p *planner) kindFor(rows int) int {
	if rows > p.blockRows[decode] {
		return prefill
	}
	return decode
}

func (p *planner) oldestSeen(position int) int { return max(position+p.ahead+1-p.window, 0) }

// shortRun gives the leading branches that each fit a decode block, or else just the first.
func (p *planner) shortRun(branches []kernels.Branch, maxRows int) (run []kernels.Branch, rows int) {
	for i, branch := range branches {
		if branch.Rows > p.blockRows[decode] || rows+branch.Rows > maxRows {
			return branches[:max(i, 1)], rows
		}
		rows += branch.Rows
	}
	return branches, rows
}

// addSpans covers count rows, a block's worth at a time, over the positions from begin to end.
func (p *planner) addSpans(kind int, rows []row, first, count int, pages []int32, begin, end int) {
	if begin >= end {
		return
	}
	table := len(p.pages) - begin/p.pageSize
	p.pages = append(p.pages, pages[begin/p.pageSize:ceilDiv(end, p.pageSize)]...)
	for block := range slices.Chunk(rows[first:first+count], p.blockRows[kind]) {
		span := kvSplit{firstRow: int32(first), rows: int32(len(block)), begin: int32(begin), pages: int32(table), earliest: block[0].position}
		for _, row := range block {
			span.earliest, span.latest = min(span.earliest, row.position), max(span.latest, row.position)
		}
		span.end = min(int32(end), span.latest+1)
		if kind == prefill { // shared spans must stay alike, since a branch's rows may lie in two
			span.begin = int32(p.oldestSeen(int(span.earliest)))
		}
		p.spans[kind] = append(p.spans[kind], span)
		first += len(block)
	}
}

func (p *planner) countWork(kind int, spans []kvSplit) {
	p.keys[kind], p.scores[kind] = 0, 0
	for _, span := range spans {
		p.keys[kind] += span.length()
		p.scores[kind] += span.length() * int(span.rows)
	}
}

func (p *planner) split(kind int) {
	p.countWork(kind, p.spans[kind])
	longest := max(ceilDiv(p.keys[kind], p.slots[kind]), minSplit)
	splits := p.splits[kind][:0]
	for _, span := range p.spans[kind] {
		length := int32(roundUp(ceilDiv(span.length(), ceilDiv(span.length(), longest)), keyTile))
		// The rows of a span have all had equally many partials before it.
		covered := p.rowPartials[span.firstRow:][:span.rows]
		next := span
		for next.partial = covered[0].count; next.begin < span.end; next.begin, next.partial = next.end, next.partial+1 {
			next.end = next.begin + min(length, span.end-next.begin)
			splits = append(splits, next)
		}
		for i := range covered {
			covered[i].count = next.partial
		}
	}
	longestFirst(splits)
	p.splits[kind] = splits
}

// longestFirst lets the short splits fill the gaps that the long ones leave, since blocks start in order.
func longestFirst(splits []kvSplit) {
	slices.SortFunc(splits, func(a, b kvSplit) int { return cmp.Compare(b.length(), a.length()) })
}

func (p *planner) placePartials() {
	p.partials = 0
	for i := range p.rowPartials {
		if row := &p.rowPartials[i]; row.count > 1 {
			row.first = int32(p.partials)
			p.partials += int(row.count)
		}
	}
	for _, splits := range p.splits {
		for i := range splits {
			if p.rowPartials[splits[i].firstRow].count == 1 {
				splits[i].partial = -1
			}
		}
	}
}

func (p kvSplit) length() int { return int(p.end - p.begin) }
