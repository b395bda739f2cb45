//go:build cuda

package cuda

import (
	"cmp"
	"slices"

	"github.com/penstock-llm/penstock/kernels"
)

const (
	// keyTile is how many positions the attention kernels take at a time.
	keyTile = 64
	// leastPiece keeps a piece's partial result small beside the keys that it reads.
	leastPiece = 2 * keyTile
)

// planner cuts a step's attention into pieces, once for all the layers that have one window. The rows of
// a group's short branches take their shared pages together, and long ranges are split until they fill the GPU.
type planner struct {
	pageSize int
	// By kind: the rows that fit a block, and the pieces that the GPU runs at once.
	blockRows, slots [len(attentionKinds)]int
	// mostSharing bounds the rows that read shared pages together, and so the partial results.
	mostSharing int
	// window is how many positions a row sees. Older ones get no piece.
	window int

	spans, pieces [len(attentionKinds)][]piece // before and after splitting
	pages         []int32
	rowParts      []parts
	parts         int // partial results, each of a whole row
	// By kind, for profiles: the positions read, and those times their rows.
	keys, scores [len(attentionKinds)]int
}

func newPlanner(spec kernels.RunnerSpec, decodeBlocks, prefillBlocks int) planner {
	p := planner{pageSize: spec.PageSize, mostSharing: min(spec.MaxRows, 2048)}
	for kind, blocks := range []int{decode: decodeBlocks, prefill: prefillBlocks} {
		p.blockRows[kind] = blockQueries(kind, spec.HeadSize) / (spec.Heads / spec.KVHeads)
		p.slots[kind] = max(blocks/spec.KVHeads, 1)
	}
	return p
}

// mostParts bounds parts: a sharing row has two, and the spans that are split make at most two pieces a slot.
func (p *planner) mostParts() int {
	return 2 * (p.mostSharing + p.slots[decode]*p.blockRows[decode] + p.slots[prefill]*p.blockRows[prefill])
}

func (p *planner) plan(groups []kernels.Group, rows []row) {
	p.pages, p.spans[decode], p.spans[prefill] = p.pages[:0], p.spans[decode][:0], p.spans[prefill][:0]
	p.rowParts = append(p.rowParts[:0], make([]parts, len(rows))...)
	next, sharing := 0, 0
	for _, group := range groups {
		for branches := group.Branches; len(branches) > 0; {
			run, runRows := p.shortRun(branches, p.mostSharing-sharing)
			shared := 0
			if len(run) > 1 && group.SharedPages > 0 {
				shared, sharing = group.SharedPages, sharing+runRows
				earliest := slices.MinFunc(run, func(a, b kernels.Branch) int { return cmp.Compare(a.Position, b.Position) }).Position
				p.addSpans(decode, rows, next, runRows, run[0].Pages, p.oldestSeen(earliest), shared*p.pageSize)
			}
			for _, branch := range run {
				kind := decode
				if branch.Rows > p.blockRows[decode] {
					kind = prefill
				}
				p.addSpans(kind, rows, next, branch.Rows, branch.Pages, max(shared*p.pageSize, p.oldestSeen(branch.Position)), branch.Position+branch.Rows)
				next += branch.Rows
			}
			branches = branches[len(run):]
		}
	}
	p.split(decode)
	p.split(prefill)
	p.placeParts()
}

func (p *planner) oldestSeen(position int) int { return max(position+1-p.window, 0) }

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
		span := piece{firstRow: int32(first), rows: int32(len(block)), begin: int32(begin), pages: int32(table), earliest: block[0].position}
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

func (p *planner) split(kind int) {
	p.keys[kind], p.scores[kind] = 0, 0
	for _, span := range p.spans[kind] {
		p.keys[kind] += span.length()
		p.scores[kind] += span.length() * int(span.rows)
	}
	longest := max(ceilDiv(p.keys[kind], p.slots[kind]), leastPiece)
	pieces := p.pieces[kind][:0]
	for _, span := range p.spans[kind] {
		length := int32(roundUp(ceilDiv(span.length(), ceilDiv(span.length(), longest)), keyTile))
		// The rows of a span have all had equally many parts before it.
		covered := p.rowParts[span.firstRow:][:span.rows]
		next := span
		for next.part = covered[0].count; next.begin < span.end; next.begin, next.part = next.end, next.part+1 {
			next.end = next.begin + min(length, span.end-next.begin)
			pieces = append(pieces, next)
		}
		for i := range covered {
			covered[i].count = next.part
		}
	}
	// Blocks start in order, so the short pieces fill the gaps that the long ones leave.
	slices.SortFunc(pieces, func(a, b piece) int { return cmp.Compare(b.length(), a.length()) })
	p.pieces[kind] = pieces
}

func (p *planner) placeParts() {
	p.parts = 0
	for i := range p.rowParts {
		if row := &p.rowParts[i]; row.count > 1 {
			row.first = int32(p.parts)
			p.parts += int(row.count)
		}
	}
	for _, pieces := range p.pieces {
		for i := range pieces {
			if p.rowParts[pieces[i].firstRow].count == 1 {
				pieces[i].part = -1
			}
		}
	}
}

func (p piece) length() int { return int(p.end - p.begin) }
