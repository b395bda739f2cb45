// Command compare is `make bench`. It times penstock in turn with its peers on the same cores, and
// compares the results with what the processor's measured peaks would allow.
package main

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/alecthomas/kong"

	"github.com/penstock-llm/penstock/internal/cli"
	"github.com/penstock-llm/penstock/internal/model"
)

type benchmark struct {
	Shapes      []string `arg:"" type:"existingdir" help:"Folders that each hold a config.json."`
	Sections    string   `required:"" help:"What to measure, separated by spaces. SECTION:SHAPE takes only that shape."`
	Penstock    string   `default:"bin/penstock" help:"The server to time."`
	Baseline    string   `help:"Another build of penstock, to time beside it in ranked-turns."`
	GGUFDir     string   `name:"gguf-dir" default:".tools/gguf" help:"The folder that holds SHAPE.int8.gguf and SHAPE.int4.gguf."`
	OpenVINODir string   `name:"openvino-dir" default:".tools/openvino" help:"The folder that holds OpenVINO's SHAPE.int8 and SHAPE.int4."`
	ONNXDir     string   `name:"onnx-dir" default:".tools/onnx" help:"The folder that holds ONNX Runtime's SHAPE."`
	RealModel   string   `required:"" help:"The model for start-up and ranked-turns."`
	RealShape   string   `default:"smollm2-135m" help:"The name of its shape, for llama-server."`
	Chart       string   `help:"An SVG file for the results of chat7 and load."`

	ExpertsShape string `default:"bench/shapes/gpt-oss-20b" help:"The shape for the experts section."`
	EncoderShape string `default:"bench/shapes/minilm-l6" help:"The shape for the scoring section."`

	Repeats      int `default:"3" help:"Timed runs; their median is reported."`
	Threads      int `help:"Threads for every program (default: every core)."`
	LoadRequests int `default:"8" help:"Requests in each run of the load section."`

	LlamaCpp    string `help:"The folder that holds llama.cpp's llama-batched-bench and llama-server."`
	IKLlamaCpp  string `name:"ik-llama-cpp" help:"The folder that holds ik_llama.cpp's llama-batched-bench."`
	OpenVINO    string `name:"openvino" help:"A Python that has openvino-genai."`
	ONNXRuntime string `name:"onnxruntime" help:"A Python that has onnxruntime."`

	LlamaFlags    []string `sep:";" default:"-fa on -ctk f32 -ctv f32 -kvu -c 2048" help:"Settings for llama.cpp. Of several, separated by semicolons, the fastest is kept."`
	IKFlags       []string `name:"ik-flags" sep:";" default:"-rtr -mqkv -ub 256 -ctk q8_0 -ctv q8_0 -c 2048" help:"The same for ik_llama.cpp."`
	ServerFlags   []string `sep:";" default:"-fa on -kvu -np 56 -c 16384 --cache-ram 0;-fa on -ctk f32 -ctv f32 -kvu -np 56 -c 16384 --cache-ram 0" help:"The same for llama-server under load."`
	TurnsFlags    []string `sep:";" default:"-fa off -ctk f32 -ctv f32 -kvu -np 7 -c 2048 --cache-ram 0 | -fa on -ctk f32 -ctv f32 -np 1 -c 1024 --cache-ram 0" help:"The same for ranked-turns: the generator's, a bar, and the scorer's."`
	OpenVINOFlags []string `name:"openvino-flags" sep:";" default:"KV_CACHE_PRECISION=f16 DYNAMIC_QUANTIZATION_GROUP_SIZE=64;KV_CACHE_PRECISION=f16 DYNAMIC_QUANTIZATION_GROUP_SIZE=128" help:"The same for bench/time_openvino.py."`
	ONNXFlags     []string `name:"onnx-flags" sep:";" default:"fused.onnx --batch 1;fused.onnx --batch 2;fused.onnx --batch 7;plain.onnx --batch 1;plain.onnx --batch 7" help:"The same for bench/time_onnxruntime.py."`

	chart chart
}

// shape is a folder with a config.json.
type shape struct {
	name, dir string
	config    *model.Config
}

func readShape(dir string) (shape, error) {
	config, err := model.ReadConfig(dir)
	return shape{filepath.Base(dir), dir, config}, err
}

func main() {
	var b benchmark
	command := kong.Parse(&b)
	if b.Repeats < 1 || b.Threads < 0 || b.LoadRequests < loadClients {
		command.Fatalf("--repeats must be at least 1, --load-requests at least %d, and --threads must not be negative", loadClients)
	}
	b.Threads = cmp.Or(b.Threads, runtime.GOMAXPROCS(0))
	command.FatalIfErrorf(b.run(cli.UntilSignal()))
}

// run goes on past a section that fails, since the others take minutes too.
func (b *benchmark) run(ctx context.Context) error {
	tasks, err := b.plan()
	if err != nil {
		return err
	}
	hardware, err := b.describeKernels()
	if err != nil {
		return err
	}
	b.chart.note = cmp.Or(procField("/proc/cpuinfo", "model name"), runtime.GOARCH) + ", " + hardware
	fmt.Printf("%s; random weights unless a model is named; figures are medians of the runs in brackets, which took turns\n", b.chart.note)
	if b.LlamaCpp == "" && b.IKLlamaCpp == "" && b.OpenVINO == "" && b.ONNXRuntime == "" {
		fmt.Println("To compare with peers, build them for this CPU with BLAS off, and say where they are:\n" +
			"  make bench LLAMA_CPP=folder IK_LLAMA_CPP=folder OPENVINO=python ONNXRUNTIME=python")
	}
	var failed []string
	for _, t := range tasks {
		start := time.Now()
		if err := sections[t.section](b, ctx, t.shapes); ctx.Err() != nil {
			return ctx.Err()
		} else if err != nil {
			fmt.Fprintf(os.Stderr, "%s failed: %v\n", t.section, err)
			failed = append(failed, t.section)
		}
		fmt.Fprintf(os.Stderr, "(%s took %.0f s)\n", t.section, time.Since(start).Seconds())
	}
	if len(failed) > 0 {
		return fmt.Errorf("these sections failed: %s", strings.Join(failed, ", "))
	}
	return nil
}

type task struct {
	section string
	shapes  []shape
}

// plan finds mistakes in the arguments before anything is measured.
func (b *benchmark) plan() (tasks []task, err error) {
	var shapes []shape
	for _, dir := range b.Shapes {
		s, err := readShape(dir)
		if err != nil {
			return nil, err
		}
		shapes = append(shapes, s)
	}
	for word := range strings.FieldsSeq(b.Sections) {
		name, only, _ := strings.Cut(word, ":")
		if sections[name] == nil {
			return nil, fmt.Errorf("there is no section %q; choose among %s", name, strings.Join(slices.Sorted(maps.Keys(sections)), ", "))
		}
		chosen := slices.DeleteFunc(slices.Clone(shapes), func(s shape) bool { return only != "" && s.name != only })
		if len(chosen) == 0 {
			return nil, fmt.Errorf("the section %s names a shape that is not in SHAPES; add it there", word)
		}
		tasks = append(tasks, task{name, chosen})
	}
	for _, dir := range []string{b.LlamaCpp, b.IKLlamaCpp} {
		if _, err := os.Stat(filepath.Join(dir, batchedBench)); dir != "" && err != nil {
			return nil, fmt.Errorf("a peer's folder must hold its %s: %w", batchedBench, err)
		}
	}
	for _, program := range []string{b.OpenVINO, b.ONNXRuntime, b.Baseline} {
		if _, err := exec.LookPath(program); program != "" && err != nil {
			return nil, fmt.Errorf("OPENVINO, ONNXRUNTIME and BASELINE must each name a program: %w", err)
		}
	}
	if _, err := os.Stat(filepath.Dir(b.Chart)); err != nil {
		return nil, fmt.Errorf("the chart needs a folder that exists: %w", err)
	}
	return tasks, nil
}
