//go:build cuda && sim

package cuda

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/model"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/kernels/cuda/internal/ptxsim/libcuda"
)

// TestMain gives the simulated GPUs room for pools of a real size. Their memory is backed lazily.
func TestMain(m *testing.M) {
	libcuda.Configure(libcuda.Config{Memory: 80 << 30})
	libcuda.Inject(libcuda.PlantedFaults())
	m.Run()
}

// likeH100 has as many multiprocessors, and so splits work as finely.
var likeH100 = libcuda.Config{SMs: 132, SharedPerSM: 228 << 10}

func TestConformanceOnAWideGPU(t *testing.T) {
	t.Cleanup(libcuda.Configure(likeH100))
	b := openUntested(t)
	runChecks(t, b, b, checksNamed(b, "attention", "BF16, 8200", "BF16, 1100"))
}

// Each GPU takes other kernels. The slow tests give it the whole suite.
func TestConformanceOnEachGPU(t *testing.T) {
	onEachGPU(t, func(t *testing.T, b *backend) {
		runChecks(t, b, b, checksNamed(b, "linear/F8,", "extreme", "rows:140"))
	})
}

func onEachGPU(t *testing.T, test func(*testing.T, *backend)) {
	for _, capability := range []int{80, 89, 90} {
		t.Run(fmt.Sprint("sm_", capability), func(t *testing.T) {
			t.Cleanup(libcuda.Configure(libcuda.Config{Capability: capability, Truncating: true}))
			test(t, openUntested(t))
		})
	}
}

// counted is a small Llama with heads of 128, four to a KV head, and a cache full of zeros. With FP8
// weights the cache is FP8 too.
type counted struct {
	*backend
	matrices []*matrix
	model    *model.Model
	runner   *runner
}

const countedPage, countedPrompt, countedTail = 32, 43 * 32, 40

func (c *counted) LoadMatrix(spec kernels.MatrixSpec) (kernels.Matrix, error) {
	m, err := c.backend.LoadMatrix(spec)
	c.matrices = append(c.matrices, m.(*matrix))
	return m, err
}

func openCounted(t *testing.T, layers int, format kernels.Format, o Options) *counted {
	return openCountedIn(t, countedShape(t, layers, 576), format, kernels.Auto, o)
}

func countedShape(t *testing.T, layers, hidden int) string {
	dir := t.TempDir()
	config := fmt.Sprintf(`{"architectures": ["LlamaForCausalLM"], "model_type": "llama", "num_hidden_layers": %d, "vocab_size": 512,
		"hidden_size": %d, "intermediate_size": 1024, "num_attention_heads": 8, "num_key_value_heads": 2, "head_dim": 128,
		"max_position_embeddings": 4096, "tie_word_embeddings": false}`, layers, hidden)
	testutil.Must(0, os.WriteFile(filepath.Join(dir, "config.json"), []byte(config), 0o644))
	return dir
}

func openCountedIn(t *testing.T, dir string, format kernels.Format, arithmetic kernels.Arithmetic, o Options) *counted {
	c := &counted{backend: openUntested(t)}
	c.options = o
	c.model = testutil.Must(model.Load(c, dir, model.Options{Format: format, Arithmetic: arithmetic, RandomWeights: true, MaxRows: 512}))
	testutil.Must(0, c.Tune(512, c.model.Forward, c.model.Sample))
	spec := c.model.RunnerSpec()
	spec.PageSize, spec.Pages, spec.FP8Cache = countedPage, 1024, format == kernels.FP8
	c.openRunner(spec)
	return c
}

func (c *counted) openRunner(spec kernels.RunnerSpec) {
	c.runner = testutil.Must(c.NewRunner(spec)).(*runner)
	for _, g := range c.runner.attention.caches {
		testutil.Must(0, c.within(func() error { return c.clear(g.pages, len(g.Layers)*spec.Pages*g.layerPageBytes) }))
	}
}

// chatBatch has groups whose branches each add rows to a shared prompt and a tail of their own.
func chatBatch(groups, branches, rows int) *kernels.Batch {
	batch, next := &kernels.Batch{}, int32(0)
	take := func(count int) (pages []int32) {
		for ; len(pages) < count; next++ {
			pages = append(pages, next)
		}
		return pages
	}
	for range groups {
		group := kernels.Group{SharedPages: countedPrompt / countedPage}
		shared := take(group.SharedPages)
		for range branches {
			pages := slices.Concat(shared, take(ceilDiv(countedTail+rows, countedPage)))
			group.Branches = append(group.Branches, kernels.Branch{Position: countedPrompt + countedTail, Rows: rows, Tables: []kernels.PageTable{pages}})
			batch.Tokens = append(batch.Tokens, make([]int32, rows)...)
			batch.Outputs = append(batch.Outputs, int32(len(batch.Tokens)-1))
		}
		batch.Groups = append(batch.Groups, group)
	}
	return batch
}

// samplesOf has a chat's sample for each output.
func samplesOf(batch *kernels.Batch) (samples []kernels.Sample) {
	sampling := &kernels.Sampling{RepetitionPenalty: 1, Temperature: 0.9, TopK: 80, TopP: 1, MinP: 0.05}
	for output := range int32(len(batch.Outputs)) {
		samples = append(samples, kernels.Sample{Output: output, Sampling: sampling})
	}
	return samples
}

// queue starts a step that samples each output.
func queue(r kernels.Runner, m *model.Model, batch *kernels.Batch) {
	testutil.Must(0, r.Forward(batch, m.Forward))
	testutil.Must(0, r.Sample(samplesOf(batch), m.Sample))
}

func generate(r kernels.Runner, m *model.Model, batch *kernels.Batch) *kernels.Result {
	queue(r, m, batch)
	return testutil.Must(r.Collect())
}

// graphsPerStep are those of a decode step: its body's and its head's.
const graphsPerStep = 2

// stats are those of a step that follows some others like it.
func (c *counted) stats(batch *kernels.Batch, after int) libcuda.Stats {
	for range after {
		generate(c.runner, c.model, batch)
	}
	libcuda.TakeStats(0)
	generate(c.runner, c.model, batch)
	return libcuda.TakeStats(0)
}

// wantCleanMainLoops checks how the weights and the cache get to the tensor cores.
func (c *counted) wantCleanMainLoops(t *testing.T, stats libcuda.Stats) {
	streamed := []address{c.runner.attention.caches[0].pages}
	for _, m := range c.matrices {
		streamed = append(streamed, m.weights, m.groups)
	}
	for name, k := range stats.Kernels {
		if !strings.HasPrefix(name, "linear") && !strings.HasPrefix(name, "attend") {
			continue
		}
		if k.TensorInstructions == 0 || k.BankConflicts.LoadMatrix+k.BankConflicts.AsyncCopy > 0 {
			t.Errorf("%s: %d tensor instructions, and bank conflicts %+v", name, k.TensorInstructions, k.BankConflicts)
		}
		for _, memory := range streamed {
			if narrow := k.Global[memory].LoadedNarrow; narrow > 0 {
				t.Errorf("%s read %d bytes by narrow loads", name, narrow)
			}
		}
	}
}

var allFormats = []kernels.Format{kernels.AsStored, kernels.Int8, kernels.FP8, kernels.Int4}

func TestDecodeStepsWasteNothing(t *testing.T) {
	t.Cleanup(libcuda.Configure(likeH100))
	for _, format := range allFormats {
		for _, size := range []struct{ groups, branches int }{{1, 1}, {1, 7}, {1, 16}, {3, 7}, {4, 16}} {
			t.Run(fmt.Sprintf("%s, %d groups of %d", format, size.groups, size.branches), func(t *testing.T) {
				c := openCounted(t, 1, format, Options{})
				stats := c.stats(chatBatch(size.groups, size.branches, 1), 2)
				total := stats.Total()
				if stats.GraphLaunches != graphsPerStep || stats.EagerLaunches != 0 || stats.Captures != 0 || stats.Waits != 1 {
					t.Errorf("%d graph launches, %d others, %d captures and %d waits", stats.GraphLaunches, stats.EagerLaunches, stats.Captures, stats.Waits)
				}
				if want := int64(size.groups * size.branches * candidateBytes); stats.BytesToHost != want {
					t.Errorf("%d bytes came back, want %d", stats.BytesToHost, want)
				}

				worst := 0.0
				for i, m := range c.matrices {
					times := float64(total.Global[m.weights].Loaded+total.Global[m.groups].Loaded) / float64(m.rows*(m.rowBytes()+m.groupBytes()))
					if isEmbedding := i == 1; !(times <= 1.05) || times < 1 && !isEmbedding {
						t.Errorf("the %d × %d weights were loaded %.3f times", m.rows, m.cols, times)
					}
					worst = max(worst, times)
				}
				tokenBytes := int(c.runner.Spec.PageBytes()) / countedPage
				tails := size.groups * size.branches * (countedTail + 1) * tokenBytes
				shared := float64(int(total.Global[c.runner.attention.caches[0].pages].Loaded)-tails) / float64(size.groups*countedPrompt*tokenBytes)
				if shared < 1 || !(shared <= 1.25) {
					t.Errorf("the shared pages were loaded %.3f times", shared)
				}
				t.Logf("weights loaded %.3f times, shared pages %.3f times; %d kernels", worst, shared, total.Runs)
				c.wantCleanMainLoops(t, stats)
			})
		}
	}
}

func TestALayerTakesFewKernels(t *testing.T) {
	const most = 9
	for _, format := range allFormats {
		kernelsFor := func(layers int) int {
			return openCounted(t, layers, format, Options{}).stats(chatBatch(1, 7, 1), 0).Total().Runs
		}
		one, two := kernelsFor(1), kernelsFor(2)
		t.Logf("%v: %d kernels a layer, and %d besides", format, two-one, 2*one-two)
		if two-one > most || two > 2*most+8 {
			t.Errorf("%v: one layer takes %d kernels, and two take %d", format, one, two)
		}
	}
}

func TestPrefillHasCleanMainLoops(t *testing.T) {
	t.Cleanup(libcuda.Configure(libcuda.Config{NoCuBLASLt: true}))
	for format, arithmetics := range (deviceProperties{major: 9}).arithmetics() {
		for _, arithmetic := range arithmetics {
			for _, rows := range []int{100, 260} {
				c := openCountedIn(t, countedShape(t, 1, 576), format, arithmetic, Options{})
				stats := c.stats(chatBatch(1, 1, rows), 0)
				matmul := c.nativeMethod(c.problemOf(c.matrices[2], rows, false), rows).kernel
				if matmul.tile.tokens != 128 || stats.Kernels[matmul.name].Runs == 0 ||
					stats.Kernels["attend_f16_prefill_128"].Runs+stats.Kernels["attend_fp8_prefill_128"].Runs == 0 {
					t.Errorf("%d rows of %v in %v did not use the prefill kernels", rows, format, arithmetic)
				}
				c.wantCleanMainLoops(t, stats)
			}
		}
	}
}

func TestWideDecodeStepsCaptureCuBLASLt(t *testing.T) {
	c := openCounted(t, 1, kernels.AsStored, Options{})
	batch := chatBatch(1, 130, 1)
	batch.Groups[0].SharedPages = 0
	for i := range batch.Groups[0].Branches {
		branch := &batch.Groups[0].Branches[i]
		branch.Position, branch.Tables[0] = 0, []int32{int32(i)}
	}
	first := slices.Clone(generate(c.runner, c.model, batch).Tokens)
	stats := c.stats(batch, 0)
	if stats.GraphLaunches != graphsPerStep || stats.EagerLaunches != 0 || stats.Kernels[libcuda.MatmulKernel].Runs != 4 {
		t.Errorf("%d graph launches, %d others, %d matmuls by cuBLASLt", stats.GraphLaunches, stats.EagerLaunches, stats.Kernels[libcuda.MatmulKernel].Runs)
	}
	for i, token := range generate(c.runner, c.model, batch).Tokens {
		if token.Candidate != first[i].Candidate {
			t.Fatalf("the graph sampled %+v, and the same kernels without it %+v", token, first[i])
		}
	}
}

func TestOnlyCollectWaits(t *testing.T) {
	c, batch := openCounted(t, 1, kernels.AsStored, Options{}), chatBatch(1, 2, 1)
	libcuda.TakeStats(0)
	queue(c.runner, c.model, batch)
	queue(c.runner, c.model, batch)
	if stats := libcuda.TakeStats(0); stats.Waits != 0 || stats.Total().Runs != 0 {
		t.Errorf("%d waits and %d kernels before any Collect", stats.Waits, stats.Total().Runs)
	}
	testutil.Must(c.runner.Collect())
	if samples := libcuda.TakeStats(0).Kernels["sample"].Runs; samples != 1 {
		t.Errorf("collecting the first step waited for %d", samples)
	}
}

func TestCollectLeavesTheNextBodyRunning(t *testing.T) {
	c, batch := openCounted(t, 1, kernels.AsStored, Options{}), chatBatch(1, 2, 1)
	queue(c.runner, c.model, batch)
	testutil.Must(0, c.runner.Forward(batch, c.model.Forward))
	libcuda.TakeStats(0)
	testutil.Must(c.runner.Collect())
	testutil.Must(0, c.runner.Sample(samplesOf(batch), c.model.Sample))
	if stats := libcuda.TakeStats(0); stats.Waits != 1 || stats.Kernels["embed"].Runs != 1 {
		t.Errorf("%d waits, for %d bodies", stats.Waits, stats.Kernels["embed"].Runs)
	}
}

func TestProfilesAccountForTheTraffic(t *testing.T) {
	claimed, runs := map[string]float64{}, 0
	c := openCounted(t, 2, kernels.AsStored, Options{OnKernel: func(run KernelRun) {
		claimed[run.Name] += run.Bytes
		runs++
	}})
	stats := c.stats(chatBatch(1, 7, 1), 0)
	if runs != stats.Total().Runs {
		t.Errorf("%d kernels were reported, and %d ran", runs, stats.Total().Runs)
	}
	if got, want := claimed["attend_f16_decode_128"], stats.Total().Global[c.runner.attention.caches[0].pages].Loaded; got != float64(want) {
		t.Errorf("attention claims %.0f bytes, and read %d of the cache", got, want)
	}
	moved := 0.0
	for _, traffic := range stats.Kernels["linear_bf16_8x64"].Global {
		moved += float64(traffic.Loaded + traffic.Stored)
	}
	if got := claimed["linear_bf16_8x64"]; !(got <= moved) || got < 0.75*moved {
		t.Errorf("the matmuls claim %.0f bytes, and moved %.0f", got, moved)
	}
}
