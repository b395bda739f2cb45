//go:build sim

package ptxsim

import (
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/penstock-llm/penstock/internal/base/floats"
	"github.com/penstock-llm/penstock/kernels"
)

// These tests calibrate the simulator on NVIDIA's own kernels, so that it can't share a misreading of the
// fragment layouts with ours.

var cutlassSM80, cutlassSM89 = compileCUTLASS("80"), compileCUTLASS("89")

func compileCUTLASS(architecture string) func() (string, error) {
	return sync.OnceValues(func() (string, error) {
		folder, err := os.MkdirTemp("", "cutlass")
		if err != nil {
			return "", err
		}
		defer os.RemoveAll(folder)
		const toolchain = "../../../../.tools/cuda"
		output := filepath.Join(folder, "gemm.ptx")
		log, err := exec.Command("python3", "../../compile.py", "testdata/cutlass_gemm.cu", output,
			"--toolchain", toolchain, "--architecture", architecture,
			"--include", toolchain+"/cutlass_library/source/include").CombinedOutput()
		if err != nil {
			return "", fmt.Errorf("compiling CUTLASS, which `make kernels` installs: %w\n%s", err, log)
		}
		source, err := os.ReadFile(output)
		return string(source), err
	})
}

// gemm is one of the kernels in testdata/cutlass_gemm.cu.
type gemm struct {
	name      string
	source    func() (string, error)
	random    func(r *rand.Rand) ([]byte, float64)
	rowMajorB bool
	integer   bool
}

var gemms = []gemm{
	{"bf16", cutlassSM80, randomHalf(kernels.BF16), false, false},
	{"bf16_row_major", cutlassSM80, randomHalf(kernels.BF16), true, false},
	{"f16", cutlassSM80, randomHalf(kernels.F16), false, false},
	{"e4m3", cutlassSM89, randomE4M3, false, false},
	{"s8", cutlassSM80, randomS8, false, true},
}

func randomHalf(dtype kernels.DType) func(*rand.Rand) ([]byte, float64) {
	return func(r *rand.Rand) ([]byte, float64) {
		stored, value := make([]byte, 2), []float32{float32(r.NormFloat64())}
		floats.Encode(stored, value, dtype)
		floats.Decode(value, stored, dtype)
		return stored, float64(value[0])
	}
}

func randomE4M3(r *rand.Rand) ([]byte, float64) {
	sign, exponent, fraction := r.IntN(2), r.IntN(16), r.IntN(8)
	if exponent == 15 {
		fraction = min(fraction, 6) // 7 is the NaN
	}
	value := math.Ldexp(float64(8*min(exponent, 1)+fraction)/8, max(exponent, 1)-7)
	return []byte{byte(sign<<7 | exponent<<3 | fraction)}, value * float64(1-2*sign)
}

func randomS8(r *rand.Rand) ([]byte, float64) {
	stored := byte(r.IntN(256))
	return []byte{stored}, float64(int8(stored))
}

// kernel compiles the matmul, replacing what matches a pattern in its PTX if one is given.
func (g gemm) kernel(t testing.TB, pattern, replacement string) *Kernel {
	source, err := g.source()
	if err != nil {
		t.Fatal(err)
	}
	if pattern != "" {
		source = regexp.MustCompile(pattern).ReplaceAllString(source, replacement)
	}
	return mustParse(t, source)[g.name]
}

// matmul is a launch on random matrices.
type matmul struct {
	memory  *Memory
	launch  Launch
	d       uint64
	a, b    []float64
	m, n, k int
}

func (g gemm) prepare(t testing.TB, m, n, k int) *matmul {
	p, r := &matmul{memory: NewMemory(0), m: m, n: n, k: k}, rand.New(rand.NewPCG(1, 2))
	matrix := func(size int) (address uint64, values []float64) {
		var data []byte
		for range size {
			stored, value := g.random(r)
			data, values = append(data, stored...), append(values, value)
		}
		return upload(t, p.memory, data), values
	}
	a, aValues := matrix(m * k)
	b, bValues := matrix(n * k)
	p.a, p.b, p.d = aValues, bValues, p.memory.Alloc(int64(4*m*n))
	p.launch = Launch{
		Grid: [3]int{(m + 63) / 64, (n + 63) / 64, 1}, Block: [3]int{128, 1, 1}, SharedBytes: 3 * (64 + 64) * 64,
		Args: []uint64{a, b, p.d, uint64(m), uint64(n), uint64(k)},
	}
	return p
}

// wrong counts the results that are further from the exact ones than summing in float32 can explain.
// Integers must be exact.
func (g gemm) wrong(t *testing.T, p *matmul) (count int) {
	for at, bits := range download[uint32](t, p.memory, p.d, p.m*p.n) {
		var want, scale float64
		for i := range p.k {
			b := p.b[at%p.n*p.k+i]
			if g.rowMajorB {
				b = p.b[i*p.n+at%p.n]
			}
			term := p.a[at/p.n*p.k+i] * b
			want, scale = want+term, scale+math.Abs(term)
		}
		got, allowed := float64(math.Float32frombits(bits)), 1e-6*scale
		if g.integer {
			got, allowed = float64(int32(bits)), 0
		}
		if !(math.Abs(got-want) <= allowed) {
			count++
		}
	}
	return count
}

func TestCUTLASSMatchesFloat64(t *testing.T) {
	for _, g := range gemms {
		kernel := g.kernel(t, "", "")
		for _, shape := range [][3]int{{1, 8, 16}, {64, 64, 64}, {70, 72, 208}, {129, 200, 336}} {
			t.Run(fmt.Sprint(g.name, shape), func(t *testing.T) {
				p, counters := g.prepare(t, shape[0], shape[1], shape[2]), Counters{}
				if err := kernel.Run(p.memory, p.launch, &counters); err != nil {
					t.Fatal(err)
				}
				if wrong := g.wrong(t, p); wrong > 0 {
					t.Errorf("%d of %d results are wrong", wrong, p.m*p.n)
				}
				// CUTLASS's layouts are designed to have none.
				if counters.BankConflicts != (BankConflicts{}) {
					t.Errorf("bank conflicts: %+v", counters.BankConflicts)
				}
			})
		}
	}
}

// With few inputs and no FP8, truncation stays within the same bound, so this checks that mode's layouts.
func TestCUTLASSMatchesFloat64WhenTruncating(t *testing.T) {
	g := gemms[0]
	p := g.prepare(t, 70, 72, 48)
	p.launch.Truncating = true
	if err := g.kernel(t, "", "").Run(p.memory, p.launch, nil); err != nil {
		t.Fatal(err)
	}
	if wrong := g.wrong(t, p); wrong > 0 {
		t.Errorf("%d of %d results are wrong", wrong, p.m*p.n)
	}
}

func TestFaultsPlantedInCUTLASS(t *testing.T) {
	for _, c := range []struct {
		name, pattern, replacement string
		want                       FaultKind // or none, if only the results can show it
	}{
		{"no barrier after the wait", `(wait_group 1;[^;]*?)bar.sync\s+0;`, "$1", Race},
		{"no barrier after the epilogue's stores", `(st.shared[^;]*;\s*)bar.sync\s+0;`, "$1", Race},
		{"no barrier before the epilogue's stores", `(st.global[^:]*?)bar.sync\s+0;`, "$1", Race},
		{"weakened wait", `wait_group 1`, "wait_group 2", MissingWait},
		{"no commit", `cp.async.commit_group;`, "", MissingWait},
		{"unguarded stores", `@p st.global`, "st.global", OutOfBounds},
		{"no zero fill", `(cp.async.cg[^;]*, 16), %r\d+`, "$1", OutOfBounds},
		{"shifted rows", `(ldmatrix[^;]*)\]`, "$1+8]", Misaligned},
		{"swapped fragments", `(mma.sync[^;]*?\}, \{%r\d+),(%r\d+),(%r\d+)`, "$1,$3,$2", ""},
		{"unset accumulators", `mov.f32\s+%f\d+, 0f00000000;`, "", ""},
	} {
		for _, g := range gemms {
			if g.integer && strings.Contains(c.pattern, "f32") {
				continue // its accumulators can't be told from its other registers
			}
			t.Run(c.name+"/"+g.name, func(t *testing.T) {
				p := g.prepare(t, 70, 72, 208)
				err := g.kernel(t, c.pattern, c.replacement).Run(p.memory, p.launch, nil)
				if wantFault(t, err, c.want); c.want == "" && g.wrong(t, p) == 0 {
					t.Error("the results are still right")
				}
			})
		}
	}
}

func BenchmarkCUTLASS(b *testing.B) {
	for _, g := range gemms {
		b.Run(g.name, func(b *testing.B) { g.benchmark(b, false) })
	}
	b.Run("truncating", func(b *testing.B) { gemms[0].benchmark(b, true) })
}

func (g gemm) benchmark(b *testing.B, truncating bool) {
	kernel, p, counters := g.kernel(b, "", ""), g.prepare(b, 128, 256, 512), Counters{}
	p.launch.Truncating = truncating
	for b.Loop() {
		if err := kernel.Run(p.memory, p.launch, &counters); err != nil {
			b.Fatal(err)
		}
	}
	b.ReportMetric(float64(counters.TensorInstructions)/b.Elapsed().Seconds(), "mma/s")
}
