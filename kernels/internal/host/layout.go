package host

import (
	"slices"

	"github.com/penstock-llm/penstock/kernels"
)

// Layout says what a runner's layers share, so that a step does that work once for all of them.
type Layout struct {
	Spec   kernels.RunnerSpec
	Caches []kernels.CacheGroup
	RoPEs  [][]float32 // the layers' distinct frequencies, nil included
	Layers []Layer
}

// Layer is a layer's place in a [Layout].
type Layer struct {
	Cache, RoPE int // indices into Caches and RoPEs
	Index       int // among its cache group's layers
}

func newLayout(spec kernels.RunnerSpec) Layout {
	l := Layout{Spec: spec, Caches: spec.CacheGroups(), Layers: make([]Layer, len(spec.Layers))}
	for cache, group := range l.Caches {
		for index, layer := range group.Layers {
			frequencies := spec.Layers[layer].Frequencies
			rope := slices.IndexFunc(l.RoPEs, func(other []float32) bool { return slices.Equal(other, frequencies) })
			if rope < 0 {
				rope, l.RoPEs = len(l.RoPEs), append(l.RoPEs, frequencies)
			}
			l.Layers[layer] = Layer{Cache: cache, RoPE: rope, Index: index}
		}
	}
	return l
}
