package quantize

import (
	"bytes"
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/model"
	"github.com/penstock-llm/penstock/internal/quantize/corpus"
	"github.com/penstock-llm/penstock/internal/quantize/eval"
	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/kernels/cpu"
	"github.com/penstock-llm/penstock/kernels/ref"
)

var formats = []kernels.Format{kernels.Int8, kernels.FP8, kernels.Int4}

func openCPU() (kernels.Backend, error) { return cpu.New(cpu.Options{Threads: 1}) }

// calibrated asks for 4 bits, on a text or else on the model's own.
func calibrated(text string) Options {
	return Options{Format: kernels.Int4, Calibration: &Calibration{Text: corpus.Of(text), OpenBackend: openCPU}}
}

func write(t *testing.T, dir string, o Options) string {
	t.Helper()
	dest := t.TempDir()
	if err := Write(t.Context(), dest, dir, o); err != nil {
		t.Fatal(err)
	}
	return dest
}

func prose(t *testing.T) string {
	return string(testutil.Must(os.ReadFile(fixture.Testdata(t, "prose.txt"))))
}

// logits gives a row for each token, from the reference backend.
func logits(t *testing.T, dir string, format kernels.Format, tokens []int32) []float32 {
	t.Helper()
	backend := ref.New()
	m := testutil.Must(model.Load(backend, dir, model.Options{Format: format, MaxRows: len(tokens)}))
	batch := &kernels.Batch{Tokens: tokens, Groups: []kernels.Group{continuing(m.RunnerSpec(), 0, 0, len(tokens))}, Outputs: countFrom(0, len(tokens))}
	return testutil.Must(kernels.RunStep(testutil.Must(newRunner(backend, m, 1)), batch, m.Forward, nil, m.ExportLogits)).Values
}

func distance(a, b []float32) (mean float64) {
	for i := range a {
		mean += math.Abs(float64(a[i]-b[i])) / float64(len(a))
	}
	return mean
}

// everyModel gives a folder of each architecture, as generators and as classifiers.
func everyModel(t *testing.T) map[string]string {
	dirs := map[string]string{}
	for _, name := range fixture.TinyNames() {
		dirs[name] = fixture.Tiny(t, name)
	}
	delete(dirs, "gpt-oss") // whose experts are refused
	for _, name := range []string{"llama-2", "gpt2-1", "qwen3-1", "bert-2", "roberta-1", "distilbert-2", "modernbert-3"} {
		dirs[name] = fixture.Classifier(t, name).Dir
	}
	dirs["value head"] = fixture.ValueHead(t, "llama").Dir
	return dirs
}

// wideGPT2 gives the tiny GPT-2 other widths, and new weights.
func wideGPT2(t *testing.T, inner int) string {
	const hidden = 64
	dir, random := fixture.Copy(t, fixture.Tiny(t, "gpt2")), rand.New(rand.NewPCG(1, 2))
	fixture.EditJSON(t, filepath.Join(dir, "config.json"), func(config map[string]any) { config["n_embd"], config["n_inner"] = hidden, inner })
	fixture.EditTensors(t, filepath.Join(dir, "model.safetensors"), func(all map[string]fixture.Tensor) {
		for name, tensor := range all {
			count := 1
			for i, size := range tensor.Shape {
				if wider, found := map[int]int{36: hidden, 108: 3 * hidden, 100: inner}[size]; found {
					tensor.Shape[i] = wider
				}
				count *= tensor.Shape[i]
			}
			values := make([]float32, count)
			for i := range values {
				values[i] = float32(random.NormFloat64() / math.Sqrt(float64(count/tensor.Shape[len(tensor.Shape)-1])))
			}
			all[name] = fixture.NewTensor(kernels.F32, values, tensor.Shape...)
		}
	})
	return dir
}

func TestAFolderIsTheModelAsQuantizedAtLoad(t *testing.T) {
	dirs, tokens := everyModel(t), countFrom(40, 6)
	dirs["wide"] = wideGPT2(t, 8203) // several strips, and a last word of zero points that is not full
	for name, dir := range dirs {
		for _, format := range formats {
			got, want := logits(t, write(t, dir, Options{Format: format}), kernels.AsStored, tokens), logits(t, dir, format, tokens)
			// A stored scale is in BF16, and one that a backend makes for Int8 is not.
			if d := distance(got, want); format != kernels.Int8 && d != 0 || !(d < 0.1) {
				t.Errorf("%s in %v: the logits differ by %v", name, format, d)
			}
		}
	}
}

func TestTheFolderIsComplete(t *testing.T) {
	dir := fixture.Copy(t, fixture.Tiny(t, "mistral"))
	for _, name := range []string{"LICENSE", "chat_template.jinja", "training_args.bin"} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(name), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	var names []string
	for _, entry := range testutil.Must(os.ReadDir(write(t, dir, Options{Format: kernels.FP8}))) {
		names = append(names, entry.Name())
	}
	want := "LICENSE chat_template.jinja config.json generation_config.json model.safetensors tokenizer.json tokenizer_config.json"
	if got := strings.Join(names, " "); got != want {
		t.Errorf("the folder holds %s", got)
	}
}

// divergence is the KL divergence of a quantized model from its source.
func divergence(t *testing.T, quantized, source, text string) float64 {
	t.Helper()
	backend := testutil.Must(openCPU())
	defer backend.Close()
	return testutil.Must(eval.Run(backend, corpus.Of(text), eval.Subject{Dir: quantized}, eval.Options{Against: &eval.Subject{Dir: source}})).Against.KL
}

func TestARewardModelKeepsItsScores(t *testing.T) {
	for _, name := range []string{"llama-2", "gpt2-1", "mistral-1", "qwen3-1"} {
		c := fixture.Classifier(t, name)
		want := slices.Concat(c.Logits...)
		size := distance(want, make([]float32, len(want)))
		// These are shares of the logits' size. Random weights suffer far more than trained ones.
		for limit, o := range map[float64]Options{0.05: {Format: kernels.Int8}, 0.2: {Format: kernels.FP8}, 0.5: calibrated(prose(t)[:3000])} {
			var got []float32
			dir := write(t, c.Dir, o)
			for i, input := range c.Inputs {
				all := logits(t, dir, kernels.AsStored, input)
				got = append(got, all[len(all)-len(c.Logits[i]):]...)
			}
			if share := distance(got, want) / size; !(share < limit) {
				t.Errorf("%s in %v is off from transformers by %.0f%%", name, o.Format, 100*share)
			}
		}
	}
}

func TestCalibrationBringsTheModelCloser(t *testing.T) {
	text := prose(t)
	seen, unseen := text[:len(text)*3/4], text[len(text)*3/4:]
	for name, dir := range map[string]string{"qwen3": fixture.Tiny(t, "qwen3"), "llama2": fixture.Tiny(t, "llama2")} {
		measure := func(o Options) float64 { return divergence(t, write(t, dir, o), dir, unseen) }
		plain, given, own := measure(Options{Format: kernels.Int4}), measure(calibrated(seen)), measure(calibrated(""))
		if t.Logf("%s: KL %.4f plain, %.4f on a text, %.4f on its own", name, plain, given, own); !(max(given, own) < plain) {
			t.Errorf("%s gained nothing", name)
		}
	}
}

func TestEveryModelCanBeCalibratedOnAnyText(t *testing.T) {
	dirs, tokens := everyModel(t), countFrom(40, 6)
	dirs["wide"] = wideGPT2(t, 128)
	for name, dir := range dirs {
		exact := logits(t, dir, kernels.AsStored, tokens)
		plain := distance(logits(t, dir, kernels.Int4, tokens), exact)
		for _, text := range []string{"a", prose(t)[:3000]} {
			if d := distance(logits(t, write(t, dir, calibrated(text)), kernels.AsStored, tokens), exact); !(d < 2.5*plain) {
				t.Errorf("%s on %d bytes is off by %v, and by %v without calibration", name, len(text), d, plain)
			}
		}
	}
}

func TestTheResultRepeatsWithAnyThreads(t *testing.T) {
	var files [][]byte
	for _, threads := range []int{1, 3} {
		o := calibrated("")
		o.Threads = threads
		files = append(files, testutil.Must(os.ReadFile(filepath.Join(write(t, fixture.Tiny(t, "llama"), o), "model.safetensors"))))
	}
	if !bytes.Equal(files[0], files[1]) {
		t.Error("the files differ")
	}
}

// withValues copies the tiny Llama, and overwrites the start of a tensor.
func withValues(t *testing.T, name string, values ...float32) string {
	dir := fixture.Copy(t, fixture.Tiny(t, "llama"))
	fixture.EditTensors(t, filepath.Join(dir, "model.safetensors"), func(all map[string]fixture.Tensor) {
		copy(all[name].Data, fixture.NewTensor(kernels.F32, values).Data)
	})
	return dir
}

func everyWay() []Options {
	return []Options{{Format: kernels.Int8}, {Format: kernels.FP8}, {Format: kernels.Int4}, calibrated("Some words."), calibrated("")}
}

func TestZeroAndTinyRowsStayFinite(t *testing.T) {
	const name = "model.layers.0.mlp.up_proj.weight"
	zeros, tokens := withValues(t, name, make([]float32, 64)...), countFrom(40, 6)
	tiny := withValues(t, name, append(make([]float32, 32), slices.Repeat([]float32{1e-12}, 32)...)...)
	for _, o := range everyWay() {
		if d := distance(logits(t, write(t, tiny, o), kernels.AsStored, tokens), logits(t, write(t, zeros, o), kernels.AsStored, tokens)); !(d < 1e-5) {
			t.Errorf("%+v: a tiny row and a zero row differ by %v", o, d)
		}
	}
}

func TestBadSourcesAreRefusedByName(t *testing.T) {
	nan, infinity := float32(math.NaN()), float32(math.Inf(1))
	extra := fixture.Copy(t, fixture.Tiny(t, "llama"))
	fixture.EditTensors(t, filepath.Join(extra, "model.safetensors"), func(all map[string]fixture.Tensor) { all["extra"] = all["lm_head.weight"] })
	// A config that lists no scheme does not make the tensors floats.
	unlisted := fixture.Copy(t, fixture.Testdata(t, "quantized", "w8a8"))
	fixture.EditJSON(t, filepath.Join(unlisted, "config.json"), func(config map[string]any) {
		delete(config["quantization_config"].(map[string]any), "config_groups")
	})
	for want, dir := range map[string]string{
		"already quantized (compressed-tensors)":           unlisted,
		"model.layers.0.self_attn.v_proj.weight holds NaN": withValues(t, "model.layers.0.self_attn.v_proj.weight", 1, nan),
		"model.layers.1.mlp.down_proj.weight holds +Inf":   withValues(t, "model.layers.1.mlp.down_proj.weight", infinity),
		"model.norm.weight holds NaN":                      withValues(t, "model.norm.weight", nan),
		"already quantized (gptq)":                         fixture.Testdata(t, "quantized", "gptq"),
		`"extra" is unexpected`:                            extra,
	} {
		for _, o := range everyWay() {
			if err := Write(t.Context(), t.TempDir(), dir, o); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%+v gave %v, want %q", o, err, want)
			}
		}
	}
}

func TestCalibrationNeedsRoomForText(t *testing.T) {
	dir := fixture.Copy(t, fixture.Tiny(t, "qwen3"))
	fixture.EditJSON(t, filepath.Join(dir, "config.json"), func(config map[string]any) { config["max_position_embeddings"] = 1 })
	if err := Write(t.Context(), t.TempDir(), dir, calibrated("")); err == nil || !strings.Contains(err.Error(), "--no-calibration") {
		t.Errorf("a context of one token gave %v", err)
	}
}

func TestCancellingStopsTheWork(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	opened, o := 0, calibrated("Some words.")
	o.Calibration.OpenBackend = func() (kernels.Backend, error) {
		opened++
		cancel()
		return openCPU()
	}
	for _, o := range []Options{o, {Format: kernels.Int8}} {
		if err := Write(ctx, t.TempDir(), fixture.Tiny(t, "llama"), o); !errors.Is(err, context.Canceled) || opened != 1 {
			t.Errorf("got %v after %d layers", err, opened)
		}
	}
}

func TestProgressFollowsEachStage(t *testing.T) {
	var log strings.Builder
	o := calibrated("")
	o.Progress = &log
	write(t, fixture.Tiny(t, "llama"), o)
	for _, want := range []string{"before calibrating: 100%\n", "calibrating on 4096 tokens: 100%\n"} {
		if !strings.Contains(log.String(), want) {
			t.Errorf("the log lacks %q:\n%s", want, &log)
		}
	}
}
