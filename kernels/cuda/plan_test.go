//go:build cuda

package cuda

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/penstock-llm/penstock/kernels"
)

// randomGroups gives each page a number of its own, and says which pages each row sees.
func randomGroups(random *rand.Rand, pageSize int) (groups []kernels.Group, rows []row, pagesOf [][]int32) {
	next := int32(0)
	extend := func(pages []int32, count int) []int32 {
		for pages = slices.Clone(pages); len(pages) < count; next++ {
			pages = append(pages, next)
		}
		return pages
	}
	for range 1 + random.IntN(5) {
		group := kernels.Group{SharedPages: random.IntN(1<<random.IntN(12)) / pageSize}
		shared := extend(nil, group.SharedPages)
		for range 1 + random.IntN(1<<random.IntN(6)) {
			b := kernels.Branch{Position: len(shared)*pageSize + random.IntN(1<<random.IntN(10)), Rows: 1 + random.IntN(1<<random.IntN(7))}
			b.Pages = extend(shared, ceilDiv(b.Position+b.Rows, pageSize))
			group.Branches = append(group.Branches, b)
			for i := range b.Rows {
				rows, pagesOf = append(rows, row{position: int32(b.Position + i)}), append(pagesOf, b.Pages)
			}
		}
		groups = append(groups, group)
	}
	return groups, rows, pagesOf
}

func TestPlansCoverEachPositionOnce(t *testing.T) {
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		spec := kernels.RunnerSpec{KVHeads: 1 + random.IntN(8), HeadSize: 64 << random.IntN(3), PageSize: 1 + random.IntN(50)}
		spec.Heads = spec.KVHeads * (1 + random.IntN(1<<random.IntN(7)))
		groups, rows, pagesOf := randomGroups(random, spec.PageSize)
		spec.MaxRows = len(rows)
		p := newPlanner(spec, 1+random.IntN(400), 1+random.IntN(200))
		p.mostSharing >>= random.IntN(3)
		if p.window = math.MaxInt32; seed%2 == 0 {
			p.window = 1 + random.IntN(1<<random.IntN(12))
		}
		p.plan(groups, rows)
		if p.parts > p.mostParts() {
			t.Fatalf("seed %d: %d partial results, with room for %d", seed, p.parts, p.mostParts())
		}

		byRow := make([][]piece, len(rows))
		for kind, pieces := range p.pieces {
			for _, piece := range pieces {
				if int(piece.rows) > p.blockRows[kind] {
					t.Fatalf("seed %d: %+v does not fit a block", seed, piece)
				}
				if kind == prefill && int(piece.earliest-piece.begin) >= p.window {
					t.Fatalf("seed %d: %+v starts before a window of %d", seed, piece, p.window)
				}
				for i := piece.firstRow; i < piece.firstRow+piece.rows; i++ {
					byRow[i] = append(byRow[i], piece)
				}
			}
		}
		for i, pieces := range byRow {
			slices.SortFunc(pieces, func(a, b piece) int { return int(a.begin - b.begin) })
			reached, position, size := int32(0), rows[i].position, int32(spec.PageSize)
			oldest := int32(max(int(position)+1-p.window, 0)) // a gap before this does no harm
			for part, piece := range pieces {
				if len(pieces) == 1 {
					part = -1
				}
				first, end := piece.begin/size, (piece.end-1)/size+1
				if piece.begin < reached || piece.begin > max(reached, oldest) || int(piece.part) != part ||
					position < piece.earliest || position > piece.latest ||
					!slices.Equal(p.pages[piece.pages+first:piece.pages+end], pagesOf[i][first:end]) {
					t.Fatalf("seed %d: row %d at %d has pieces %+v", seed, i, position, pieces)
				}
				reached = piece.end
			}
			if reached <= position || int(p.rowParts[i].count) != len(pieces) {
				t.Fatalf("seed %d: row %+v has pieces %+v", seed, rows[i], pieces)
			}
		}
	}
}
