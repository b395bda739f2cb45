package ref

import (
	"math"
	"slices"

	"github.com/penstock-llm/penstock/internal/base/floats"
	"github.com/penstock-llm/penstock/kernels"
)

func (r *runner) page(id pageID) []float32 {
	if r.pages[id] == nil {
		g := r.Caches[id.cache]
		r.pages[id] = make([]float32, len(g.Layers)*r.Spec.PageSize*2*g.KVHeads*g.HeadSize)
	}
	return r.pages[id]
}

// stored returns one token's key heads, followed by its value heads.
func (r *runner) stored(layer int, page int32, offset int) []float32 {
	spec, place := r.Spec.Layers[layer], r.Layers[layer]
	width := 2 * spec.KVHeads * spec.HeadSize
	return r.page(pageID{int32(place.Cache), page})[(place.Index*r.Spec.PageSize+offset)*width:][:width]
}

func headOf(heads []float32, index, size int) []float32 { return heads[index*size:][:size] }

func (r *runner) RotateStore(qkv kernels.Buffer, layer kernels.Attention) {
	spec, slots := r.Spec.Layers[layer.Layer], r.Slots[r.Layers[layer.Layer].Cache]
	keyScale, valueScale := r.CacheScales(layer)
	for i := range qkv.Rows {
		heads := row(qkv, i)
		for h := range spec.Heads + spec.KVHeads {
			head, norm := headOf(heads, h, spec.HeadSize), layer.QueryNorm
			if h >= spec.Heads {
				norm = layer.KeyNorm
			}
			if norm.Weight.Len > 0 {
				normalize(head, head, norm)
			}
			rotate(head, r.Positions[i], spec.Frequencies)
		}
		if r.Spec.Encoder { // its keys and values stay in qkv
			continue
		}
		size := int32(r.Spec.PageSize)
		stored := r.stored(layer.Layer, slots[i]/size, int(slots[i]%size))
		for j, x := range heads[spec.Heads*spec.HeadSize:] {
			scale := keyScale
			if j >= len(stored)/2 {
				scale = valueScale
			}
			stored[j] = r.asCached(x*(1/scale)) * scale
		}
	}
}

func (r *runner) asCached(x float32) float32 {
	if r.Spec.FP8Cache {
		return floats.FromF8(floats.ToF8(x))
	}
	if max(x, -x) > floats.MaxF16 {
		return float32(math.NaN())
	}
	return floats.FromF16(floats.ToF16(x))
}

func rotate(head []float32, position int32, frequencies []float32) {
	for i, frequency := range frequencies {
		// The angle is rounded to float32, as in transformers.
		sin, cos := math.Sincos(float64(float32(position) * frequency))
		x, y := float64(head[i]), float64(head[i+len(frequencies)])
		head[i], head[i+len(frequencies)] = float32(x*cos-y*sin), float32(y*cos+x*sin)
	}
}

func (r *runner) Attend(out, qkv kernels.Buffer, layer kernels.Attention) {
	if r.Spec.Encoder {
		r.attendBothWays(out, qkv, layer)
		return
	}
	spec, cache := r.Spec.Layers[layer.Layer], r.Layers[layer.Layer].Cache
	i := 0
	for _, group := range r.Batch.Groups {
		for _, branch := range group.Branches {
			for range branch.Rows {
				var visible [][]float32
				for position := range int(r.Positions[i]) + 1 {
					if spec.Window == 0 || position > int(r.Positions[i])-spec.Window {
						page := branch.Tables[cache][position/r.Spec.PageSize]
						visible = append(visible, r.stored(layer.Layer, page, position%r.Spec.PageSize))
					}
				}
				for h := range spec.Heads {
					r.attendHead(headOf(row(out, i), h, spec.HeadSize), headOf(row(qkv, i), h, spec.HeadSize), visible, h, layer)
				}
				i++
			}
		}
	}
}

func (r *runner) attendBothWays(out, qkv kernels.Buffer, layer kernels.Attention) {
	spec := r.Spec.Layers[layer.Layer]
	for i := range r.Rows() {
		input := r.InputOf(int32(i))
		var visible [][]float32
		for j := int(input.First); j < int(input.First+input.Rows); j++ {
			if spec.Window == 0 || max(i-j, j-i) < spec.Window {
				visible = append(visible, row(qkv, j)[spec.Heads*spec.HeadSize:])
			}
		}
		for h := range spec.Heads {
			r.attendHead(headOf(row(out, i), h, spec.HeadSize), headOf(row(qkv, i), h, spec.HeadSize), visible, h, layer)
		}
	}
}

func (r *runner) attendHead(out, query []float32, visible [][]float32, head int, layer kernels.Attention) {
	spec := r.Spec.Layers[layer.Layer]
	kvHead := head / (spec.Heads / spec.KVHeads)
	scores := make([]float64, len(visible))
	for t, stored := range visible {
		scores[t] = dot(query, headOf(stored, kvHead, spec.HeadSize)) * float64(layer.Scale)
	}
	if layer.Sinks.Len > 0 {
		scores = append(scores, float64(layer.Sinks.Storage.([]float32)[head]))
	}
	total := logSumExp(scores)
	sum := make([]float64, len(out))
	for t, stored := range visible {
		weight := math.Exp(scores[t] - total)
		for d, value := range headOf(stored, spec.KVHeads+kvHead, spec.HeadSize) {
			sum[d] += weight * float64(value)
		}
	}
	for d := range out {
		out[d] = float32(sum[d])
	}
}

func logSumExp(values []float64) float64 {
	largest, sum := slices.Max(values), 0.0
	for _, x := range values {
		sum += math.Exp(x - largest)
	}
	return largest + math.Log(sum)
}
