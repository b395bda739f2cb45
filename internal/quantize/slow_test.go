//go:build slow

package quantize

import (
	"encoding/json/v2"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/quantize/corpus"
	"github.com/penstock-llm/penstock/internal/quantize/eval"
	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/kernels/cpu"
)

func TestSlowTransformersLoadsEveryProfile(t *testing.T) {
	dirs, root, args := everyModel(t), t.TempDir(), []string{fixture.Testdata(t, "score_quantized.py")}
	dirs["wide"] = wideGPT2(t, 128)
	for name, dir := range dirs {
		for _, o := range []Options{{Format: kernels.Int8}, {Format: kernels.FP8}, calibrated(prose(t))} {
			args = append(args, filepath.Join(root, name+"-"+o.Format.String()))
			if err := os.Rename(write(t, dir, o), args[len(args)-1]); err != nil {
				t.Fatal(err)
			}
		}
	}
	var scores map[string]struct {
		Tokens   []int32   `json:"tokens"`
		Outputs  []float32 `json:"outputs"`
		AsLoaded []float32 `json:"as_loaded"`
	}
	if err := json.Unmarshal([]byte(testutil.Output(t, fixture.Python(t, "requirements-quantized.txt"), args...)), &scores); err != nil {
		t.Fatal(err)
	}
	for _, dir := range args[1:] {
		want := scores[filepath.Base(dir)]
		all := logits(t, dir, kernels.AsStored, want.Tokens)
		rows := slices.Collect(slices.Chunk(all, len(all)/len(want.Tokens)))
		got := rows[len(rows)-1]
		if isGenerator := len(want.Outputs) != len(got); isGenerator {
			got = nil
			for i, token := range want.Tokens[1:] {
				sum := 0.0
				for _, logit := range rows[i] {
					sum += math.Exp(float64(logit - rows[i][token]))
				}
				got = append(got, float32(-math.Log(sum)))
			}
		}
		// As it loads them, transformers also rounds activations: in FP8, to three bits.
		exact, asLoaded := distance(got, want.Outputs), distance(got, want.AsLoaded)
		if t.Logf("%s: %.4f, and %.4f as loaded", filepath.Base(dir), exact, asLoaded); !(exact < 0.005 && asLoaded < 0.3) {
			t.Errorf("%s disagrees", filepath.Base(dir))
		}
	}
}

// TestSlowRealModelKeepsItsQuality gives the tables in docs/quantization.md.
func TestSlowRealModelKeepsItsQuality(t *testing.T) {
	dir, rival := fixture.Real(t, fixture.SmolLM2), filepath.Join(t.TempDir(), "q4_0")
	testutil.Output(t, fixture.Python(t, "requirements-quantized.txt"), fixture.Testdata(t, "make_q4_0.py"), dir, rival)
	goRoot := strings.TrimSpace(testutil.Output(t, "go", "env", "GOROOT"))
	text := testutil.Must(corpus.Open(filepath.Join(goRoot, "src", "testdata", "Isaac.Newton-Opticks.txt")))
	open := func() (kernels.Backend, error) { return cpu.New(cpu.Options{}) }
	// A subject that names an arithmetic gets a GPU's rounding.
	measure := func(name string, subject eval.Subject, against *eval.Subject) eval.Report {
		backend := testutil.Must(open())
		defer backend.Close()
		if subject.Arithmetic != kernels.Auto {
			backend, name = emulateGPU(backend), name+" with a GPU's "+subject.Arithmetic.String()+" activations"
		}
		r := testutil.Must(eval.Run(backend, text, subject, eval.Options{Against: against, MaxTokens: 20480}))
		if t.Logf("%s: perplexity %.3f", name, r.Perplexity); against != nil {
			t.Logf("    against %.3f: KL %.4f, agreement %.1f%%", r.Against.Perplexity, r.Against.KL, 100*r.Against.Agreement)
		}
		return r
	}

	original := &eval.Subject{Dir: dir}
	q40 := measure("Q4_0", eval.Subject{Dir: rival}, original)
	originalPerplexity, q40KL := q40.Against.Perplexity, q40.Against.KL
	int8Dir, fp8Dir := write(t, dir, Options{Format: kernels.Int8}), write(t, dir, Options{Format: kernels.FP8})
	for _, test := range []struct {
		name    string
		subject eval.Subject
		against *eval.Subject // only for the log, and it doubles the time
		limit   float64
	}{
		{"int8", eval.Subject{Dir: int8Dir}, original, 0.01},
		{"int8", eval.Subject{Dir: int8Dir, Arithmetic: kernels.InBF16}, nil, 0.01},
		{"int8", eval.Subject{Dir: int8Dir, Arithmetic: kernels.InInt8}, nil, 0.01},
		{"fp8", eval.Subject{Dir: fp8Dir}, original, 0.02},
		{"fp8", eval.Subject{Dir: fp8Dir, Arithmetic: kernels.InBF16}, nil, 0.02},
		{"fp8", eval.Subject{Dir: fp8Dir, Arithmetic: kernels.InFP8}, nil, 0.03},
		{"FP8 KV", eval.Subject{Dir: dir, FP8Cache: true}, original, 0.03},
	} {
		rise := measure(test.name, test.subject, test.against).Perplexity/originalPerplexity - 1
		if t.Logf("    %+.2f%%", 100*rise); !(rise < test.limit) {
			t.Errorf("%s with %v activations raises perplexity by more than %v%%", test.name, test.subject.Arithmetic, 100*test.limit)
		}
	}
	int4Dir := write(t, dir, Options{Format: kernels.Int4, Calibration: &Calibration{OpenBackend: open}})
	for _, arithmetic := range []kernels.Arithmetic{kernels.Auto, kernels.InBF16, kernels.InInt8} {
		if r := measure("int4", eval.Subject{Dir: int4Dir, Arithmetic: arithmetic}, original); !(r.Against.KL < q40KL) {
			t.Errorf("int4 with %v activations is further from the model than Q4_0", arithmetic)
		}
	}
}

func TestSlowTransformersRefusesGPT2(t *testing.T) {
	const script = `
import sys, transformers
for folder in sys.argv[1:]:
    try:
        transformers.AutoModelForCausalLM.from_pretrained(folder)
    except ValueError as error:
        print(error)`
	dir, args := wideGPT2(t, 128), []string{"-c", script}
	for _, format := range formats {
		args = append(args, write(t, dir, Options{Format: format}))
	}
	if said := testutil.Output(t, fixture.Python(t, "requirements-quantized.txt"), args...); strings.Count(said, conv1DStatus) != len(formats) {
		t.Errorf("transformers said: %s", said)
	}
}
