package conformance

import (
	"slices"

	"github.com/penstock-llm/penstock/kernels"
)

// Checks lists the suite that every backend takes.
func Checks() (checks []Check) {
	for _, e := range floatEncodings {
		checks = append(checks, embedCheck(e))
	}
	for _, width := range []int{5, 70, 576} {
		checks = append(checks, normCheck(width, false), normCheck(width, true))
	}
	return slices.Concat(checks, linearChecks(), quantizedChecks(), expertsChecks(), attentionChecks(), encoderChecks(), stepChecks(), samplingChecks())
}

// Quick is small enough to run at start-up, and reaches every kernel of a GPU. Each check needs
// few that the ones before it did not.
func Quick(device kernels.Device) []Check {
	stored, rounded := encoding{dtype: kernels.BF16}, encoding{dtype: kernels.F16, format: kernels.Int8}
	fp8, int4 := codes(kernels.F8, 0), codes(kernels.U4, 32)
	checks := []Check{embedCheck(stored), embedCheck(rounded), embedCheck(codes(kernels.I8, 0)), normCheck(70, true)}
	matmuls := inEachArithmetic(device, stored, rounded, fp8, int4)
	for _, e := range append(matmuls, codes(kernels.U4, 64).in(kernels.InInt8), codes(kernels.U4, 128).in(kernels.InInt8)) {
		unit := max(e.group, 1)
		// Enough inputs for the stages of each tile to wrap around, and for it to be split.
		for _, c := range []struct{ rows, inputs int }{{7, 3104}, {13, 2080}, {29, 1120}, {50, 1056}, {70, 1056}, {260, 544}} {
			if e.arithmetic == kernels.InInt8 && c.rows < 8 { // it has no tile so small
				continue
			}
			checks = append(checks, linearCase{[]int{c.rows}, (c.inputs + unit - 1) / unit * unit, []int{24}, true, kernels.Identity, precise}.exactCheck(e))
		}
	}
	checks = append(checks,
		linearCase{[]int{130}, 2080, []int{40}, false, kernels.Identity, ordinary}.check(stored),
		linearCase{[]int{3, 130}, 20, []int{40}, true, kernels.GELU, ordinary}.check(stored),
		linearCase{[]int{3, 770}, 20, []int{30, 30}, true, kernels.SwiGLU, ordinary}.check(rounded.in(kernels.InBF16)),
		linearCase{[]int{770}, 64, []int{40}, false, kernels.Identity, ordinary}.check(int4.in(kernels.InBF16)),
		linearCase{[]int{770}, 20, []int{40}, false, kernels.Identity, ordinary}.check(fp8.in(kernels.InBF16)),
		linearCase{[]int{130}, 1056, []int{40}, false, kernels.Identity, ordinary}.exactCheck(fp8),
		preciseWeights(), samplingCheck("penalties", 517), samplingCheck("all filters", 8200))
	checks = append(checks, stepChecks()...)
	for _, e := range []encoding{codes(kernels.MX4, 0), stored} {
		// A GPU's tile depends on the rows in all, and then its width on those of one expert.
		checks = append(checks,
			expertsCase{[]int{3}, 2, 1, 1056, 32}.check(e), expertsCase{[]int{9, 24, 70}, 3, 1, 416, 32}.check(e),
			expertsCase{[]int{150, 170}, 1, 1, 96, 32}.check(e))
	}
	for _, fp8 := range []bool{false, true} {
		for _, c := range []attentionCase{
			{heads: 2, kvHeads: 1, headSize: 64, pageSize: 32, prompt: 140, branches: 3, window: 100, rotate: true, sinks: true},
			{heads: 2, kvHeads: 1, headSize: 128, pageSize: 16, prompt: 70, branches: 3, rotate: true, normalize: true},
			{heads: 2, kvHeads: 1, headSize: 136, pageSize: 8, prompt: 18, branches: 2},
		} {
			c.fp8 = fp8
			checks = append(checks, c.check())
		}
	}
	for _, e := range inEachArithmetic(device, fp8, int4) {
		if e.arithmetic != kernels.InBF16 {
			checks = append(checks, layerCase{140, 16, 160, kernels.SwiGLU}.check(e))
		}
	}
	return append(append(checks, farPositions(), wideDecode()), quickEncoder()...)
}

// quickEncoder has what only encoders ask of those kernels. Each activation follows a GPU's own matmul, and then its library's.
func quickEncoder() []Check {
	checks := []Check{
		typesCheck(), postNormCheck(70), meanCheck(70),
		encoderCase{heads: 2, headSize: 32, window: 20, lengths: []int{3, 135}, rotate: true}.check(),
	}
	for _, c := range []linearCase{
		{parts: []int{40}, activation: kernels.ExactGELU}, {parts: []int{120, 120}, activation: kernels.GeGLU},
		{parts: []int{40}, activation: kernels.Tanh}, {parts: []int{40}, activation: kernels.ReLU},
	} {
		c.heights, c.inputs, c.bias = []int{3, 130}, 20, true
		checks = append(checks, c.check(encoding{dtype: kernels.BF16}))
	}
	return checks
}

// Wide is one layer and the sampler at Mistral-Nemo's widths, gpt-oss's experts, attention and
// sampler at theirs, and encoders' layers. Matmuls of up to mostWeights also take a whole prefill.
func Wide(device kernels.Device, mostWeights int) []Check {
	const hidden, heads, kvHeads, headSize, inner, vocabulary = 5120, 32, 8, 128, 14336, 131072
	rows := []int{7, 105, 260}
	checks := []Check{
		normCheck(hidden, false), samplingCheck("chat", vocabulary), samplingCheck("top-p", vocabulary),
		attentionCase{heads: heads, kvHeads: kvHeads, headSize: headSize, pageSize: 32, prompt: 1000, branches: 7, rotate: true}.check(),
	}
	for _, e := range inEachArithmetic(device, encoding{dtype: kernels.BF16}, encoding{dtype: kernels.BF16, format: kernels.Int8}, codes(kernels.F8, 0), codes(kernels.U4, 128)) {
		for _, c := range []linearCase{
			{rows, hidden, []int{heads * headSize, kvHeads * headSize, kvHeads * headSize}, false, kernels.Identity, ordinary},
			{rows, heads * headSize, []int{hidden}, false, kernels.Identity, ordinary},
			{rows[:2], hidden, []int{1000}, false, kernels.Identity, precise},
			{rows, hidden, []int{inner, inner}, false, kernels.SwiGLU, ordinary},
			{rows, inner, []int{hidden}, false, kernels.Identity, ordinary},
		} {
			if c.inputs*c.outputs() <= mostWeights {
				c.heights = append(slices.Clone(c.heights), 1505)
			}
			checks = append(checks, c.repeatedCheck(e))
		}
		// The kernels that round or scale for a matmul take its hidden width, and then its inner one.
		if e.arithmetic != kernels.InBF16 {
			checks = append(checks,
				layerCase{66, headSize, 128, kernels.SwiGLU}.checkWith(e, hidden/headSize, 4), layerCase{260, 32, inner, kernels.SwiGLU}.check(e))
		}
	}
	for _, e := range []encoding{codes(kernels.MX4, 0), {dtype: kernels.BF16}} {
		checks = append(checks, expertsCase{[]int{1, 20, 280}, 4, 2, 2880, 2880}.check(e), expertsCase{[]int{1, 200}, 128, 4, 2880, 32}.check(e))
	}
	checks = append(checks, samplingCheck("chat", 201088),
		attentionCase{heads: 64, kvHeads: 8, headSize: 64, pageSize: 32, prompt: 600, branches: 7, window: 128, rotate: true, sinks: true}.check())
	return append(checks, wideEncoders(device)...)
}

// wideEncoders has MiniLM's widths for seven replies of 256 tokens, and ModernBERT's, with one small head over its longest input.
func wideEncoders(device kernels.Device) []Check {
	checks := []Check{
		postNormCheck(768), meanCheck(768),
		encoderCase{heads: 12, headSize: 32, window: 65, lengths: slices.Repeat([]int{256}, 7)}.check(),
		encoderCase{heads: 12, headSize: 64, window: 65, lengths: []int{600, 1, 60}, rotate: true}.check(),
		encoderCase{heads: 1, headSize: 8, window: 65, lengths: []int{5, 8192}, rotate: true}.check(),
	}
	for _, e := range inEachArithmetic(device, encoding{dtype: kernels.BF16}, codes(kernels.I8, 0), codes(kernels.F8, 0), codes(kernels.U4, 128)) {
		checks = append(checks,
			linearCase{[]int{7, 7 * 256}, 384, []int{1536}, true, kernels.ExactGELU, ordinary}.repeatedCheck(e),
			linearCase{[]int{7, 600}, 768, []int{1152, 1152}, false, kernels.GeGLU, ordinary}.repeatedCheck(e))
	}
	return checks
}

// Deep has Mistral-Nemo's longest sums, for few outputs.
func Deep(device kernels.Device) (checks []Check) {
	for _, e := range inEachArithmetic(device, encoding{dtype: kernels.BF16}, codes(kernels.I8, 0), codes(kernels.F8, 0), codes(kernels.U4, 128)) {
		checks = append(checks, linearCase{[]int{7, 105, 260}, 14336, []int{300}, false, kernels.Identity, ordinary}.repeatedCheck(e))
	}
	return checks
}
