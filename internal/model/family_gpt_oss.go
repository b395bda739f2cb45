package model

import (
	"cmp"
	"fmt"

	"github.com/penstock-llm/penstock/internal/base/floats"
	"github.com/penstock-llm/penstock/internal/weights/checkpoint"
	"github.com/penstock-llm/penstock/internal/weights/round"
	"github.com/penstock-llm/penstock/kernels"
)

func init() {
	register(family{modelType: "gpt_oss", classPrefix: "GptOss", read: readGPTOSS})
}

// readGPTOSS ignores hidden_act, as transformers does.
func readGPTOSS(c *Config, s *checkpoint.Settings) layout {
	yarn := map[string]any{"rope_type": "yarn", "factor": 32.0, "truncate": false, "original_max_position_embeddings": 4096.0}
	c.readDecoder(s, decoderDefaults{
		vocabulary: 201088, context: 131072, layers: 36, hidden: 2880, intermediate: 2880, heads: 64, kvHeads: 8, headSize: 64,
		epsilon: 1e-5, ropeTheta: 150000, ropeScaling: yarn,
	})
	bias := s.Flag("attention_bias", true)
	c.Experts = s.Size("num_experts", s.Size("num_local_experts", 128, kernels.MaxExperts), kernels.MaxExperts)
	c.ChosenExperts = s.Size("num_experts_per_tok", 4, kernels.MaxTopK)
	limit := s.Positive("swiglu_limit", 7)
	if c.ChosenExperts > c.Experts {
		s.Failf("num_experts_per_tok (%d) is above num_local_experts (%d); correct them", c.ChosenExperts, c.Experts)
	}
	if alpha := s.Positive("swiglu_alpha", 1.702); alpha != 1.702 {
		s.Failf("swiglu_alpha %v is not supported; use a model with 1.702", alpha)
	}
	if c.Quantization.Format == kernels.MXFP4 && (c.Hidden%kernels.MXBlock != 0 || c.Intermediate%kernels.MXBlock != 0) {
		s.Failf("mxfp4 needs hidden_size (%d) and intermediate_size (%d) to be multiples of %d; correct them", c.Hidden, c.Intermediate, kernels.MXBlock)
	}
	c.readLayerTypes(s, readWindow(s, 128), func(layer int) bool { return layer%2 == 0 })
	return gptOSS{decoder{qkvBias: bias, outputBias: bias}, float32(limit)}
}

// gptOSS has Llama's attention with sinks, and a mixture of experts in every layer.
type gptOSS struct {
	decoder
	activationLimit float32 // see [kernels.ExpertsSpec]
}

func (g gptOSS) addLayer(p *plan, l *layer, index int) {
	name := p.names.layer(index)
	c := p.model.config
	g.addAttention(p, l, name)
	p.vector(&l.attention.Sinks, name+"self_attn.sinks", c.Heads)
	p.norm(&l.mlpNorm, name+"post_attention_layernorm", c.Hidden)
	g.addMoE(p, l, name+"mlp.")
}

func (g gptOSS) addMoE(p *plan, l *layer, name string) {
	c, mlp := p.model.config, &moe{}
	l.mlp = mlp
	// The router is tiny, and an error in it picks another expert, so it is never rounded.
	p.table(&mlp.router, name+"router.weight", c.Experts, kernels.MatrixSpec{Bias: p.values(name+"router.bias", c.Experts), Precise: true})

	gateUp, gateUpBias := p.expertProjection(name+"experts.gate_up_proj", c.Intermediate, c.Hidden, 2)
	down, downBias := p.expertProjection(name+"experts.down_proj", c.Hidden, c.Intermediate, 1)
	p.then(func() error {
		spec := kernels.ExpertsSpec{
			Count: c.Experts, TopK: c.ChosenExperts, Limit: g.activationLimit, MaxRows: p.bufferRows(),
			Gate: gateUp[0], Up: gateUp[1], Down: down[0],
		}
		err := cmp.Or(deinterleave(gateUpBias, &spec.GateBias, &spec.UpBias), deinterleave(downBias, &spec.DownBias))
		if err == nil {
			mlp.experts, err = p.backend.LoadExperts(spec)
		}
		if err != nil {
			return fmt.Errorf("loading %sexperts: %w", name, err)
		}
		p.model.weightBytes += mlp.experts.Bytes()
		return nil
	})
}

// expertProjection finds one projection of all the experts. It fuses several parts, such as gate and up,
// whose outputs alternate. The weights come back split by part, and the bias as it is stored.
func (p *plan) expertProjection(name string, outputs, inputs, parts int) (weights []kernels.Tensor, bias kernels.Tensor) {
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

// deinterleave reads a tensor of floats, and appends its numbers to the lists in turn.
func deinterleave(t kernels.Tensor, lists ...*[]float32) error {
	stored, values := make([]byte, t.Rows*t.RowBytes()), make([]float32, t.Rows*t.Cols)
	err := t.Read(stored, 0)
	floats.Decode(values, stored, t.DType)
	for i, x := range values {
		list := lists[i%len(lists)]
		*list = append(*list, x)
	}
	return err
}
