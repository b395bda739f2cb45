// Package host is the bookkeeping that backends do on the host's processor.
package host

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/penstock-llm/penstock/kernels"
)

// Step is the step that a runner is working on, spelled out row by row. It checks the step, so that
// no kernel has to, and keeps the results that wait to be collected.
type Step struct {
	Spec kernels.RunnerSpec
	// Layers share cache groups and RoPEs, so that a step does the work for each only once.
	Caches []kernels.CacheGroup
	RoPEs  [][]float32 // the layers' distinct frequencies, nil included
	Layers []Layer

	Batch   *kernels.Batch
	Samples []kernels.Sample

	Tokens    []int32 // with the placeholders filled in, on a backend that has run the previous step
	Positions []int32
	Types     []int32   // see [kernels.Branch.Second]
	Slots     [][]int32 // by cache group, page × PageSize + offset: where a row's key and value go
	Inputs    []Span    // an encoder's branches, which have no slots
	Result    *kernels.Result

	// These count the steps that have reached each stage.
	Forwarded, Sampled, Collected int

	results  [2]kernels.Result
	mentions mentions
}

// Span is a run of a step's rows.
type Span struct{ First, Rows int32 }

// InputOf gives the input of an encoder's that has a row.
func (s *Step) InputOf(row int32) Span {
	i, _ := slices.BinarySearchFunc(s.Inputs, row, func(input Span, row int32) int { return int(input.First + input.Rows - 1 - row) })
	return s.Inputs[i]
}

// Layer is a layer's place in a [Step]'s lists.
type Layer struct {
	Cache, RoPE int // indices into Caches and RoPEs
	Index       int // among its cache group's layers
}

// NewStep is ready for a runner's first step.
func NewStep(spec kernels.RunnerSpec) Step {
	caches := spec.CacheGroups()
	s := Step{Spec: spec, Caches: caches, Layers: make([]Layer, len(spec.Layers)), Slots: make([][]int32, len(caches))}
	for cache, group := range caches {
		for index, layer := range group.Layers {
			frequencies := spec.Layers[layer].Frequencies
			rope := slices.IndexFunc(s.RoPEs, func(other []float32) bool { return slices.Equal(other, frequencies) })
			if rope < 0 {
				rope, s.RoPEs = len(s.RoPEs), append(s.RoPEs, frequencies)
			}
			s.Layers[layer] = Layer{Cache: cache, RoPE: rope, Index: index}
		}
	}
	return s
}

// BeginForward starts a step.
func (s *Step) BeginForward(batch *kernels.Batch) error {
	switch {
	case s.Sampled < s.Forwarded:
		return errors.New("the previous step has not been sampled")
	case s.Forwarded-s.Collected == len(s.results):
		return errors.New("two steps are already waiting to be collected")
	}
	s.Batch, s.Samples = batch, nil
	if err := errors.Join(s.fillTokens(), s.fillPositions(), s.checkReferences()); err != nil {
		return fmt.Errorf("malformed batch: %w", err)
	}
	s.Result = &s.results[s.Forwarded%2]
	s.Result.Values = s.Result.Values[:0]
	s.Forwarded++
	return nil
}

// BeginSample starts the step's second half.
func (s *Step) BeginSample(samples []kernels.Sample) error {
	if s.Sampled == s.Forwarded {
		return errors.New("no step is waiting to be sampled")
	}
	for i := range samples {
		if output := samples[i].Output; outside(output, s.Outputs()) || i > 0 && output < samples[i-1].Output {
			return fmt.Errorf("a sample's output %d is out of range or out of order", output)
		}
	}
	s.Samples = samples
	s.Result.Tokens = slices.Grow(s.Result.Tokens[:0], len(samples))[:len(samples)]
	s.Sampled++
	return nil
}

func (s *Step) fillTokens() error {
	s.Tokens = append(s.Tokens[:0], s.Batch.Tokens...)
	previous := s.results[(s.Forwarded+1)%2].Tokens
	for _, p := range s.Batch.Placeholders {
		if outside(p.Row, len(s.Tokens)) || outside(p.Sample, len(previous)) {
			return fmt.Errorf("cannot fill row %d from sample %d", p.Row, p.Sample)
		}
		s.Tokens[p.Row] = previous[p.Sample].Token
	}
	return nil
}

func (s *Step) fillPositions() error {
	s.Positions, s.Types, s.Inputs = s.Positions[:0], s.Types[:0], s.Inputs[:0]
	for cache := range s.Slots {
		s.Slots[cache] = s.Slots[cache][:0]
	}
	for _, group := range s.Batch.Groups {
		for _, branch := range group.Branches {
			if err := s.place(group, branch); err != nil {
				return err
			}
			for position := branch.Position; position < branch.Position+branch.Rows; position++ {
				var tokenType int32
				if branch.Second > 0 && position >= branch.Second {
					tokenType = 1
				}
				s.Positions, s.Types = append(s.Positions, int32(position)), append(s.Types, tokenType)
			}
		}
	}
	if rows := len(s.Batch.Tokens); len(s.Positions) != rows || rows > s.Spec.MaxRows {
		return fmt.Errorf("%d tokens in groups of %d rows, with room for %d", rows, len(s.Positions), s.Spec.MaxRows)
	}
	return nil
}

// place finds where the next branch's keys and values go.
func (s *Step) place(group kernels.Group, branch kernels.Branch) error {
	if s.Spec.Encoder {
		if branch.Rows < 1 || branch.Position != 0 || len(branch.Tables) > 0 {
			return fmt.Errorf("an encoder's input has %d rows from position %d, and %d page tables", branch.Rows, branch.Position, len(branch.Tables))
		}
		s.Inputs = append(s.Inputs, Span{int32(len(s.Positions)), int32(branch.Rows)})
		return nil
	}
	if branch.Rows < 1 || len(branch.Tables) != len(s.Caches) {
		return fmt.Errorf("a branch has %d rows, and %d page tables for %d cache groups", branch.Rows, len(branch.Tables), len(s.Caches))
	}
	for cache := range s.Caches {
		if err := s.appendSlots(cache, group, branch); err != nil {
			return err
		}
	}
	return nil
}

func (s *Step) appendSlots(cache int, group kernels.Group, branch kernels.Branch) error {
	pages, shared, size, end := branch.Tables[cache], group.SharedPages, s.Spec.PageSize, branch.Position+branch.Rows
	switch {
	case shared < 0 || branch.Position < shared*size || end > len(pages)*size:
		return fmt.Errorf("positions %d to %d don't fit %d pages, %d of them shared", branch.Position, end, len(pages), shared)
	case slices.ContainsFunc(pages, func(page int32) bool { return outside(page, s.Spec.Pages) }):
		return fmt.Errorf("a page of %v is outside the pool of %d", pages, s.Spec.Pages)
	case !slices.Equal(pages[:shared], group.Branches[0].Tables[cache][:shared]):
		return errors.New("a group's shared pages differ between its branches")
	}
	for position := branch.Position; position < end; position++ {
		s.Slots[cache] = append(s.Slots[cache], pages[position/size]*int32(size)+int32(position%size))
	}
	return nil
}

func (s *Step) checkReferences() error {
	for _, c := range s.Batch.Copies {
		if outside(c.Cache, len(s.Caches)) || outside(c.From, s.Spec.Pages) || outside(c.To, s.Spec.Pages) {
			return fmt.Errorf("cannot copy page %d to %d in cache group %d, a pool of %d", c.From, c.To, c.Cache, s.Spec.Pages)
		}
	}
	for i, row := range s.Batch.Outputs {
		if outside(row, len(s.Batch.Tokens)) || i > 0 && row <= s.Batch.Outputs[i-1] {
			return fmt.Errorf("output row %d is out of range or out of order", row)
		}
	}
	return nil
}

func outside(index int32, length int) bool { return index < 0 || int(index) >= length }

// Collect implements [kernels.Runner].
func (s *Step) Collect() (*kernels.Result, error) {
	if s.Collected == s.Sampled {
		return nil, errors.New("no step is waiting to be collected")
	}
	s.Collected++
	return &s.results[(s.Collected-1)%2], nil
}

// Rows implements [kernels.Ops].
func (s *Step) Rows() int { return len(s.Tokens) }

// Outputs implements [kernels.Ops].
func (s *Step) Outputs() int { return len(s.Batch.Outputs) }

// IsDecode says that every branch continues its sequence by one row.
func (s *Step) IsDecode() bool {
	branches := 0
	for _, group := range s.Batch.Groups {
		branches += len(group.Branches)
	}
	return branches == len(s.Tokens) && branches > 0 && !s.Spec.Encoder
}

// CacheScales gives what a layer's stored keys and values must be multiplied by.
func (s *Step) CacheScales(layer kernels.Attention) (key, value float32) {
	if !s.Spec.FP8Cache {
		return cmp.Or(layer.F16KeyScale, 1), cmp.Or(layer.F16ValueScale, 1)
	}
	return cmp.Or(layer.KeyScale, 1), cmp.Or(layer.ValueScale, 1)
}

// SamplesFor returns the range of the samples that use count outputs, starting at first.
func (s *Step) SamplesFor(first, count int) (from, to int) {
	byOutput := func(sample kernels.Sample, output int) int { return int(sample.Output) - output }
	from, _ = slices.BinarySearchFunc(s.Samples, first, byOutput)
	to, _ = slices.BinarySearchFunc(s.Samples, first+count, byOutput)
	return from, to
}
