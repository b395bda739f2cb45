//go:build cuda

package cuda

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/kernels/internal/host"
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
			b.Tables = []kernels.PageTable{extend(shared, ceilDiv(b.Position+b.Rows, pageSize))}
			group.Branches = append(group.Branches, b)
			for i := range b.Rows {
				rows, pagesOf = append(rows, row{position: int32(b.Position + i)}), append(pagesOf, b.Tables[0])
			}
		}
		groups = append(groups, group)
	}
	return groups, rows, pagesOf
}

func TestPlansCoverEachPositionOnce(t *testing.T) {
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		cache := kernels.CacheGroup{KVHeads: 1 + random.IntN(8), HeadSize: 64 << random.IntN(3)}
		spec := kernels.RunnerSpec{PageSize: 1 + random.IntN(50)}
		cache.Heads = cache.KVHeads * (1 + random.IntN(1<<random.IntN(7)))
		groups, rows, pagesOf := randomGroups(random, spec.PageSize)
		spec.MaxRows = len(rows)
		p := newPlanner(spec, cache, 1+random.IntN(400), 1+random.IntN(200))
		p.maxSharing >>= random.IntN(3)
		if seed%2 == 0 {
			p.window = 1 + random.IntN(1<<random.IntN(12))
		}
		p.plan(groups, 0, rows)
		if p.partials > p.maxPartials() {
			t.Fatalf("seed %d: %d partial results, with room for %d", seed, p.partials, p.maxPartials())
		}

		byRow := make([][]kvSplit, len(rows))
		for kind, splits := range p.splits {
			for _, split := range splits {
				if int(split.rows) > p.blockRows[kind] {
					t.Fatalf("seed %d: %+v does not fit a block", seed, split)
				}
				if kind == prefill && int(split.earliest-split.begin) >= p.window {
					t.Fatalf("seed %d: %+v starts before a window of %d", seed, split, p.window)
				}
				for i := split.firstRow; i < split.firstRow+split.rows; i++ {
					byRow[i] = append(byRow[i], split)
				}
			}
		}
		for i, splits := range byRow {
			slices.SortFunc(splits, func(a, b kvSplit) int { return int(a.begin - b.begin) })
			reached, position, size := int32(0), rows[i].position, int32(spec.PageSize)
			oldest := int32(max(int(position)+1-p.window, 0)) // a gap before this does no harm
			for partial, split := range splits {
				if len(splits) == 1 {
					partial = -1
				}
				first, end := split.begin/size, (split.end-1)/size+1
				if split.begin < reached || split.begin > max(reached, oldest) || int(split.partial) != partial ||
					position < split.earliest || position > split.latest ||
					!slices.Equal(p.pages[split.pages+first:split.pages+end], pagesOf[i][first:end]) {
					t.Fatalf("seed %d: row %d at %d has splits %+v", seed, i, position, splits)
				}
				reached = split.end
			}
			if reached <= position || int(p.rowPartials[i].count) != len(splits) {
				t.Fatalf("seed %d: row %+v has splits %+v", seed, rows[i], splits)
			}
		}
	}
}

func TestAnEncodersPlansCoverEachWindowOnce(t *testing.T) {
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		var inputs []host.Span
		spec := kernels.RunnerSpec{Encoder: true, PageSize: 1}
		for range 1 + random.IntN(6) {
			rows := 1 + random.IntN(1<<random.IntN(14))
			inputs, spec.MaxRows = append(inputs, host.Span{First: int32(spec.MaxRows), Rows: int32(rows)}), spec.MaxRows+rows
		}
		cache := kernels.CacheGroup{Heads: 12, KVHeads: 12, HeadSize: 64 << random.IntN(3), Window: random.IntN(1 << random.IntN(15))}
		p, reach := newPlanner(spec, cache, 300, 100), int32(cmp.Or(cache.Window, spec.MaxRows)-1)
		p.planInputs(inputs[:1]) // which must leave nothing behind
		p.planInputs(inputs)

		step, next := host.Step{Inputs: inputs}, int32(0)
		splits := slices.SortedFunc(slices.Values(slices.Concat(p.splits[:]...)), func(a, b kvSplit) int { return int(a.firstRow - b.firstRow) })
		for _, split := range splits {
			input := step.InputOf(next)
			first, last := next-input.First, next+split.rows-1-input.First
			want := kvSplit{next, split.rows, max(first-reach, 0), min(last+reach+1, input.Rows), input.First, first, last, -1}
			if split != want || last >= input.Rows || p.pages[split.pages+last] != input.First+last {
				t.Fatalf("seed %d: got %+v, want %+v", seed, split, want)
			}
			next += split.rows
		}
		if int(next) != spec.MaxRows || len(p.pages) != spec.MaxRows {
			t.Fatalf("seed %d: %d of %d rows are planned, in %d pages", seed, next, spec.MaxRows, len(p.pages))
		}
	}
}
