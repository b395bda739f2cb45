package model

import (
	"cmp"
	"fmt"

	"github.com/penstock-llm/penstock/internal/base/floats"
	"github.com/penstock-llm/penstock/internal/weights/round"
	"github.com/penstock-llm/penstock/kernels"
)

// addMixture plans a layer's router and experts.
func (p *plan) addMixture(l *layer, name string) {
	c := p.model.config
	// The router is tiny, and an error in it picks another expert, so it is never rounded.
	p.table(&l.router, name+"router.weight", c.Experts, kernels.MatrixSpec{Bias: p.values(name+"router.bias", c.Experts), Precise: true})

	gateUp, gateUpBias := p.projection(name+"experts.gate_up_proj", c.Intermediate, c.Hidden, 2)
	down, downBias := p.projection(name+"experts.down_proj", c.Hidden, c.Intermediate, 1)
	p.then(func() error {
		spec := kernels.ExpertsSpec{
			Count: c.Experts, TopK: c.ChosenExperts, Limit: c.ActivationLimit, MaxRows: p.bufferRows(),
			Gate: gateUp[0], Up: gateUp[1], Down: down[0],
		}
		err := cmp.Or(dealOut(gateUpBias, &spec.GateBias, &spec.UpBias), dealOut(downBias, &spec.DownBias))
		if err == nil {
			l.experts, err = p.backend.LoadExperts(spec)
		}
		if err != nil {
			return fmt.Errorf("loading %sexperts: %w", name, err)
		}
		p.model.weightBytes += l.experts.Bytes()
		return nil
	})
}

// projection finds the experts' weights, and their biases, whose parts alternate.
func (p *plan) projection(name string, outputs, inputs, parts int) (weights []kernels.Tensor, bias kernels.Tensor) {
	c := p.model.config
	weights, err := p.source.Experts(c.Quantization, name, c.Experts, outputs, inputs, parts)
	bias, biasErr := p.source.Matrix(name+"_bias", c.Experts, parts*outputs)
	if p.err = cmp.Or(p.err, err, biasErr); p.err != nil {
		return weights, bias
	}
	for i, t := range weights {
		switch {
		case t.DType == kernels.MX4:
			p.foundCodes = true
		case p.format == kernels.Int4 && inputs%kernels.MXBlock == 0:
			weights[i] = round.MXFP4(t)
		case p.format != kernels.AsStored:
			p.err = fmt.Errorf("%s can't be converted to %v: experts are held as stored or, with the profile int4 and widths that are "+
				"multiples of %d, in MXFP4", name, p.format, kernels.MXBlock)
		}
		held := kernels.MatrixSpec{Parts: weights[i:], Format: weights[i].DType.Format()}
		p.bytes += int64(t.Rows) * int64(p.rowBytes(held)+kernels.F32.Size())
	}
	return weights, bias
}

// dealOut reads a tensor of floats, and gives its numbers to the lists in turn.
func dealOut(t kernels.Tensor, lists ...*[]float32) error {
	stored, values := make([]byte, t.Rows*t.RowBytes()), make([]float32, t.Rows*t.Cols)
	err := t.Read(stored, 0)
	floats.Decode(values, stored, t.DType)
	for i, x := range values {
		list := lists[i%len(lists)]
		*list = append(*list, x)
	}
	return err
}
