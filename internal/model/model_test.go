package model

import (
	"cmp"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/kernels"
)

func TestTinyModelsMatchTransformers(t *testing.T) {
	for _, name := range fixture.TinyNames() {
		want := fixture.ReadReference(t, "tiny-"+name)
		for _, backend := range []string{"ref", "cpu"} {
			t.Run(name+"/"+backend, func(t *testing.T) {
				fresh := func() *sequence { return openTiny(t, backend, fixture.Tiny(t, name)) }
				wantClose(t, "prefill", fresh().prefill(want.Tokens), want.Logprobs)
				wantClose(t, "decode", fresh().score(want.Tokens, 0, 1), want.Logprobs)
				prompt, greedy := want.Tokens[:want.PromptLength], want.Tokens[want.PromptLength:]
				if got := fresh().generate(prompt, len(greedy)); !slices.Equal(got, greedy) {
					t.Errorf("generated %v, want %v", got, greedy)
				}
			})
		}
	}
}

// The variants spell settings in other ways, or leave them null or absent.
func TestConfigVariantsMatchTransformers(t *testing.T) {
	for _, name := range fixture.TinyNames() {
		want := fixture.ReadReference(t, "tiny-"+name)
		for title, variant := range want.Variants {
			t.Run(name+"/"+title, func(t *testing.T) {
				got := openTiny(t, "cpu", withConfig(t, name, variant.Set, variant.Remove...)).prefill(want.Tokens)
				wantClose(t, "prefill", got, variant.Logprobs)
				wantClose(t, "position 60", got[58:63], variant.Logprobs[58:63])
			})
		}
	}
}

// Agreement with transformers means something only if a mistake would break it.
func TestTinyModelsExposeMistakes(t *testing.T) {
	for _, name := range fixture.TinyNames() {
		t.Run(name, func(t *testing.T) {
			want := fixture.ReadReference(t, "tiny-"+name)
			exposed := func(mistake string, s *sequence) {
				t.Helper()
				if difference := meanDifference(t, s.prefill(want.Tokens), want.Logprobs); !(difference > 10*tolerance) {
					t.Errorf("%s: the mistake moves logprobs by only %.4f", mistake, difference)
				}
			}
			with := func(mistake func(*Model, *layer)) *sequence { // in the first layer alone
				device := newBackend(t, "cpu")
				m := testutil.Must(Load(device, fixture.Tiny(t, name), Options{MaxRows: 64}))
				mistake(m, &m.layers[0])
				return newSequence(t, device, m)
			}
			exposed("mask", with(func(m *Model, _ *layer) { m.config.Attention[0].Window = cmp.Or(m.config.Attention[0].Window, 31) + 1 }))
			exposed("scale", with(func(_ *Model, l *layer) { l.attention.Scale *= 1.2 }))
			exposed("layer's norm", with(func(_ *Model, l *layer) { l.mlpNorm.Weight = l.attentionNorm.Weight }))
			if name == "gpt-oss" {
				exposed("no sinks", with(func(_ *Model, l *layer) { l.attention.Sinks = kernels.Vector{} }))
				exposed("router", with(func(m *Model, l *layer) { l.mlp.(*moe).router = m.layers[1].mlp.(*moe).router }))
				exposed("limit", openTiny(t, "cpu", withConfig(t, name, map[string]any{"swiglu_limit": 3})))
				exposed("one expert fewer", openTiny(t, "cpu", withConfig(t, name, map[string]any{"num_experts_per_tok": 3})))
				for _, bias := range []string{"router.bias", "experts.gate_up_proj_bias", "experts.down_proj_bias"} {
					exposed(bias, openTiny(t, "cpu", withTensors(t, name, func(all tensors) { clear(all["model.layers.0.mlp."+bias].Data) })))
				}
			}
			exposed("final norm", with(func(m *Model, l *layer) { m.finalNorm.Weight = l.mlpNorm.Weight }))
			if name == "gpt2" {
				exposed("positions one late", openTiny(t, "cpu", withTensors(t, name, func(all tensors) {
					table := all["transformer.wpe.weight"]
					copy(table.Data, table.Data[len(table.Data)/table.Shape[0]:])
				})))
				return
			}
			exposed("positions a tenth too far", with(func(m *Model, _ *layer) {
				for i := range m.config.Attention[0].Frequencies {
					m.config.Attention[0].Frequencies[i] *= 1.1
				}
			}))
			exposed("theta doubled", with(func(m *Model, _ *layer) {
				for i := range m.config.Attention[0].Frequencies {
					m.config.Attention[0].Frequencies[i] *= float32(math.Exp2(-float64(2*i) / float64(m.config.HeadSize)))
				}
			}))
		})
	}
}

func TestOnlyOutputsGetLogits(t *testing.T) {
	dir := withConfig(t, "llama", map[string]any{"max_position_embeddings": 256})
	tokens := slices.Repeat(fixture.ReadReference(t, "tiny-llama").Tokens, 4)
	const skipped, vocabulary = 30, 512
	for _, backend := range []string{"ref", "cpu"} {
		t.Run(backend, func(t *testing.T) {
			// A step without outputs, then one whose outputs have gaps and take the head three passes.
			s := open(t, backend, dir, Options{MaxRows: 256})
			if logits := s.logits(s.batch(tokens[:skipped], 0)); len(logits) != 0 {
				t.Fatalf("a step without outputs gave %d logits", len(logits))
			}
			batch := s.batch(tokens[skipped:255], skipped)
			var samples []kernels.Sample
			for row := range int32(len(batch.Tokens)) {
				if row%3 != 0 {
					samples = append(samples, kernels.Sample{Output: int32(len(batch.Outputs)), Token: tokens[skipped+row+1]})
					batch.Outputs = append(batch.Outputs, row)
				}
			}
			logits := slices.Clone(s.logits(batch))
			results := s.sample(batch, samples...)
			if len(logits) != len(batch.Outputs)*vocabulary {
				t.Fatalf("got %d logits for %d outputs", len(logits), len(batch.Outputs))
			}

			oneByOne := open(t, backend, dir, Options{MaxRows: 256}).score(tokens, 0, 1)
			var exported, sampled, want []float32
			for i, row := range batch.Outputs {
				exported = append(exported, logSoftmax(logits[i*vocabulary:][:vocabulary], samples[i].Token))
				sampled = append(sampled, results[i].Logprob)
				want = append(want, oneByOne[skipped+row])
			}
			wantClose(t, "exported", exported, want)
			wantClose(t, "sampled", sampled, want)
		})
	}
}

// tally stands in for a backend's operations, and notes the rows of each product.
type tally struct {
	rows, outputs int
	products      []int
}

func (o *tally) Rows() int    { return o.rows }
func (o *tally) Outputs() int { return o.outputs }
func (o *tally) Linear(out, _ kernels.Buffer, _ kernels.Matrix) {
	o.products = append(o.products, out.Rows)
}
func (*tally) Embed(_ kernels.Buffer, _, _, _ kernels.Matrix)  {}
func (*tally) Mean(_, _ kernels.Buffer)                        {}
func (*tally) AddNorm(_, _, _ kernels.Buffer, _ kernels.Norm)  {}
func (*tally) RotateStore(kernels.Buffer, kernels.Attention)   {}
func (*tally) Attend(_, _ kernels.Buffer, _ kernels.Attention) {}
func (*tally) MoE(_, _, _ kernels.Buffer, _ kernels.Experts)   {}
func (*tally) Select(_, _ kernels.Buffer)                      {}
func (*tally) SampleLogits(kernels.Buffer, int)                {}
func (*tally) Export(kernels.Buffer)                           {}

func TestForwardDoesNoNeedlessWork(t *testing.T) {
	model := testutil.Must(Load(newBackend(t, "ref"), fixture.Tiny(t, "llama"), Options{MaxRows: 100}))
	for outputs, want := range map[int][]int{
		0:  {90, 90, 90, 90, 90},
		1:  {90, 90, 90, 90, 90, 1, 1, 1, 1},
		70: {90, 90, 90, 90, 90, 70, 70, 70, 64, 6},
	} {
		ops := &tally{rows: 90, outputs: outputs}
		allocations := testing.AllocsPerRun(5, func() {
			ops.products = ops.products[:0]
			model.Forward(ops)
			model.Sample(ops)
		})
		if !slices.Equal(ops.products, want) || allocations != 0 {
			t.Errorf("%d outputs: products of %v rows and %v allocations, want %v and none", outputs, ops.products, allocations, want)
		}
	}
}

func TestScriptedModelsFollowTheirScripts(t *testing.T) {
	var long []string
	for i := range 40 {
		long = append(long, strings.Repeat("x", i+2))
	}
	for name, test := range map[string]struct {
		script fixture.Script
		text   string
	}{
		"words":          {fixture.Script{Pieces: []string{"red", " fo", "x r", "uns"}}, "red fox runs"},
		"bytes":          {fixture.Script{Pieces: []string{"\xf0\x9f", "\xa6", "\x8a", "\x80", "\xad\n"}}, "🦊\x80\xad\n"},
		"sentence piece": {fixture.Script{Pieces: []string{"▁one", " two", "\n", "▁six"}, SentencePiece: true}, " one two\n six"},
		"ids":            {fixture.Script{Pieces: []string{"hi", fixture.ID(7), fixture.ID(505), "12"}, NoBOS: true}, "hi<|end|>12"},
		"long":           {fixture.Script{Pieces: long}, strings.Join(long, "")},
		"empty":          {fixture.Script{}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			dir := fixture.Scripted(t, test.script)
			text := loadTokenizer(t, dir)
			prompt := encode(t, text, "A red fox said hi")
			if (prompt[0] == 1) == test.script.NoBOS {
				t.Errorf("the prompt starts with id %d", prompt[0])
			}
			var got []byte
			for _, id := range openTiny(t, "cpu", dir).generate(prompt, len(test.script.Pieces)+1) {
				got = append(got, text.Piece(id)...)
			}
			if want := test.text + "</s>"; string(got) != want {
				t.Errorf("generated %q, want %q", got, want)
			}
		})
	}
}
