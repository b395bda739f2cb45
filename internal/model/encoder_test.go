package model

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/kernels"
)

// logitTolerance bounds the difference of any of a classifier's logits from transformers'.
const logitTolerance = 0.01

// encoderRun runs an encoder on packed inputs.
type encoderRun struct {
	model  *Model
	runner kernels.Runner
}

func openEncoder(device kernels.Backend, dir string, o Options) encoderRun {
	o.MaxRows = 1024
	m := testutil.Must(Load(device, dir, o))
	return encoderRun{m, testutil.Must(device.NewRunner(m.RunnerSpec()))}
}

// logits runs the inputs in one step.
func (e encoderRun) logits(inputs [][]int32, seconds []int) []float32 {
	batch := &kernels.Batch{}
	for i, input := range inputs {
		batch.Outputs = append(batch.Outputs, int32(len(batch.Tokens)))
		batch.Tokens = append(batch.Tokens, input...)
		batch.Groups = append(batch.Groups, kernels.Group{Branches: []kernels.Branch{{Rows: len(input), Second: seconds[i]}}})
	}
	return slices.Clone(testutil.Must(kernels.RunStep(e.runner, batch, e.model.Forward, nil, e.model.ExportLogits)).Values)
}

func wantLogits(t *testing.T, what string, device kernels.Backend, c fixture.Classified, limit float64) {
	t.Helper()
	wantWithin(t, what, openEncoder(device, c.Dir, Options{}).logits(c.Inputs, c.Seconds), slices.Concat(c.Logits...), limit, limit)
}

// checkEncoders holds each tiny encoder, and each variant of its config, to transformers.
func checkEncoders(t *testing.T, device kernels.Backend, limit float64) {
	for _, name := range fixture.EncoderNames() {
		t.Run(name, func(t *testing.T) {
			c := fixture.Classifier(t, name+"-3")
			wantLogits(t, "three labels", device, c, limit)
			wantLogits(t, "one label", device, fixture.Classifier(t, name+"-1"), limit)
			for title, variant := range c.Variants {
				edited := c
				edited.Dir, edited.Logits = editConfig(t, c.Dir, variant.Set, variant.Remove...), variant.Logits
				wantLogits(t, title, device, edited, limit)
			}
		})
	}
}

func TestEncodersMatchTransformers(t *testing.T) {
	for _, backend := range []string{"ref", "cpu"} {
		t.Run(backend, func(t *testing.T) { checkEncoders(t, newBackend(t, backend), logitTolerance) })
	}
}

// Agreement with transformers means something only if a mistake would break it.
func TestTinyEncodersExposeMistakes(t *testing.T) {
	for _, name := range fixture.EncoderNames() {
		c := fixture.Classifier(t, name+"-3")
		mistakes := map[string]func(*Model){
			"scale":      func(m *Model) { m.layers[0].attention.Scale *= 1.5 },
			"first norm": func(m *Model) { m.layers[0].attentionNorm.Post = false },
			"mlp's norm": func(m *Model) { m.layers[1].mlpNorm.Post = !m.layers[1].mlpNorm.Post },
			"final norm": func(m *Model) { m.finalNorm.Weight = m.layers[0].mlpNorm.Weight },
			"pooling":    func(m *Model) { m.config.pooling.mean = !m.config.pooling.mean },
		}
		switch name {
		case "bert":
			mistakes["no types"] = func(m *Model) { m.types = nil }
		case "modernbert":
			mistakes["window"] = func(m *Model) { m.config.Attention[1].Window++ }
			mistakes["theta"] = func(m *Model) { m.config.Attention[0].Frequencies = m.config.Attention[1].Frequencies }
		}
		for title, mistake := range mistakes {
			device := newBackend(t, "cpu")
			m := testutil.Must(Load(device, c.Dir, Options{MaxRows: 512}))
			mistake(m)
			got := encoderRun{m, testutil.Must(device.NewRunner(m.RunnerSpec()))}.logits(c.Inputs, c.Seconds)
			if difference := meanDifference(t, got, slices.Concat(c.Logits...)); !(difference > 2*logitTolerance) {
				t.Errorf("%s, %s: the mistake moves logits by only %.4f", name, title, difference)
			}
		}
	}
}

func TestPackedInputsScoreAsTheyDoAlone(t *testing.T) {
	for _, name := range fixture.EncoderNames() {
		for _, format := range []kernels.Format{kernels.AsStored, kernels.Int8, kernels.FP8, kernels.Int4} {
			c := fixture.Classifier(t, name+"-3")
			e := openEncoder(newBackend(t, "cpu"), c.Dir, Options{Format: format})
			var alone []float32
			for i := range c.Inputs {
				alone = append(alone, e.logits(c.Inputs[i:i+1], c.Seconds[i:i+1])...)
			}
			testutil.Equal(t, e.logits(c.Inputs, c.Seconds), alone, name+" in "+format.String())
		}
	}
}

func TestQuantizedEncodersStayClose(t *testing.T) {
	for _, name := range fixture.EncoderNames() {
		c := fixture.Classifier(t, name+"-3")
		// Random weights suffer far more than trained ones.
		for format, limit := range map[kernels.Format]float64{kernels.Int8: 0.04, kernels.FP8: 0.15, kernels.Int4: 0.35} {
			got := openEncoder(newBackend(t, "cpu"), c.Dir, Options{Format: format}).logits(c.Inputs, c.Seconds)
			wantWithin(t, name+" in "+format.String(), got, slices.Concat(c.Logits...), limit, 4*limit)
		}
	}
}

func TestAModelWithOneTypeReadsPairsAsThat(t *testing.T) {
	c := fixture.Classifier(t, "roberta-3")
	c.Seconds = slices.Repeat([]int{1}, len(c.Inputs))
	wantLogits(t, "pairs", newBackend(t, "ref"), c, logitTolerance)
}

func TestAnEncodersLastLayerKeepsOnlyWhatIsPooled(t *testing.T) {
	for name, want := range map[string][]int{
		"bert-1":       {90, 90, 90, 90, 90, 3, 3, 3, 3, 3},
		"modernbert-1": append(slices.Repeat([]int{90}, 16), 3, 3),
	} {
		m, ops := testutil.Must(Load(newBackend(t, "ref"), fixture.Classifier(t, name).Dir, Options{MaxRows: 100})), &tally{rows: 90, outputs: 3}
		m.Forward(ops)
		m.ExportLogits(ops)
		testutil.Equal(t, ops.products, want, name+"'s products")
	}
}

func TestAnEncodersContextIsWhatItCanRead(t *testing.T) {
	for _, name := range fixture.EncoderNames() {
		testutil.Equal(t, testutil.Must(ReadConfig(fixture.Classifier(t, name+"-3").Dir)).Context, 128, name+"'s context")
	}
}

func TestAnEncodersClosingTokenIsNotPadding(t *testing.T) {
	dir := fixture.Classifier(t, "modernbert-3").Dir
	testutil.Equal(t, testutil.Must(ReadConfig(dir)).PadToken, 0, "the pad token")
	testutil.Equal(t, testutil.Must(ReadConfig(editConfig(t, dir, map[string]any{"pad_token_id": 3}))).PadToken, -1, "[SEP] as the pad token")
}

func renamed(replacer *strings.Replacer) func(tensors) {
	return func(all tensors) {
		original := maps.Clone(all)
		clear(all)
		for name, tensor := range original {
			all[replacer.Replace(name)] = tensor
		}
	}
}

func TestOldAndBareEncoderCheckpoints(t *testing.T) {
	for name, leftovers := range map[string][]string{
		"bert":       {"bert.embeddings.position_ids", "cls.predictions.bias", "cls.seq_relationship.weight"},
		"roberta":    {"roberta.embeddings.position_ids", "roberta.pooler.dense.weight", "lm_head.dense.weight"},
		"distilbert": {"vocab_transform.weight", "vocab_projector.bias"},
		"modernbert": {"decoder.bias"},
	} {
		c := fixture.Classifier(t, name+"-3")
		c.Dir = editTensors(t, c.Dir, func(all tensors) {
			for _, leftover := range leftovers {
				all[leftover] = fixture.NewTensor(kernels.F32, []float32{1}, 1)
			}
		})
		for _, edit := range []*strings.Replacer{
			strings.NewReplacer("LayerNorm.weight", "LayerNorm.gamma", "LayerNorm.bias", "LayerNorm.beta"),
			strings.NewReplacer(name+".", "", "model.", ""),
		} {
			c.Dir = editTensors(t, c.Dir, renamed(edit))
			wantLogits(t, name, newBackend(t, "cpu"), c, logitTolerance)
		}
	}
}

func TestEncodersWithNoHeadAreRefused(t *testing.T) {
	const want = "the model has no classification head"
	dir := fixture.Classifier(t, "bert-2").Dir
	for _, class := range []string{"BertModel", "BertForMaskedLM", "BertForTokenClassification"} {
		_, err := ReadConfig(editConfig(t, dir, map[string]any{"architectures": []string{class}}))
		testutil.ErrorContains(t, err, want, class)
	}
	for _, missing := range []string{"classifier.weight", "bert.pooler.dense.weight"} {
		_, err := Load(newBackend(t, "ref"), editTensors(t, dir, func(all tensors) { delete(all, missing) }), Options{MaxRows: 1})
		testutil.ErrorContains(t, err, want, missing)
	}
}

func TestAnEncodersClassUnderAnotherName(t *testing.T) {
	c := fixture.Classifier(t, "xlm-roberta-3")
	c.Dir = editConfig(t, c.Dir, map[string]any{"architectures": []string{"RobertaForSequenceClassification"}})
	wantLogits(t, "xlm-roberta", newBackend(t, "cpu"), c, logitTolerance)

	_, err := ReadConfig(editConfig(t, c.Dir, map[string]any{"architectures": []string{"XLMRobertaForMultiLabelSequenceClassification"}}))
	testutil.ErrorContains(t, err, "if it computes what XLMRobertaForSequenceClassification does")
}

func TestRefusedEncoderSettings(t *testing.T) {
	for _, test := range []struct {
		name, key string
		value     any
		want      string
	}{
		{"bert", "model_type", "deberta-v2", `model_type is "deberta-v2", which is not supported`},
		{"bert", "position_embedding_type", "relative_key", `position_embedding_type is "relative_key"`},
		{"bert", "is_decoder", true, "is_decoder is not supported"},
		{"bert", "is_causal", true, "is_causal true is not supported"},
		{"bert", "hidden_act", "mish", `hidden_act is "mish"`},
		{"bert", "num_attention_heads", 5, "the hidden size (64) must be the number of heads (5) times"},
		{"bert", "auto_map", map[string]any{"AutoModelForSequenceClassification": "own.Model"}, "a model's own code"},
		{"roberta", "pad_token_id", 129, "leaves no position"},
		{"distilbert", "activation", "silu", `activation is "silu"`},
		{"modernbert", "classifier_pooling", "max", `classifier_pooling is "max"`},
		{"modernbert", "hidden_activation", "relu", `hidden_activation is "relu"`},
		{"modernbert", "rope_parameters", map[string]any{"rope_theta": 5}, "rope_parameters.rope_theta is 5; it must be an object"},
		{"modernbert", "rope_scaling", map[string]any{"rope_type": "dynamic"}, `rope_type is "dynamic"`},
	} {
		_, err := ReadConfig(editConfig(t, fixture.Classifier(t, test.name+"-3").Dir, map[string]any{test.key: test.value}))
		testutil.ErrorContains(t, err, test.want)
	}
}

func TestEncodersTakeRandomWeights(t *testing.T) {
	for _, name := range fixture.EncoderNames() {
		c := fixture.Classifier(t, name+"-3")
		for _, format := range []kernels.Format{kernels.AsStored, kernels.Int4} {
			logits := openEncoder(newBackend(t, "cpu"), c.Dir, Options{Format: format, RandomWeights: true}).logits(c.Inputs, c.Seconds)
			if size := largest(logits); !(size < 10) || logits[0] == logits[3] {
				t.Errorf("%s in %v gives %v", name, format, logits)
			}
		}
	}
}
