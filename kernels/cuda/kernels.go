//go:build cuda

package cuda

import (
	"embed"
	"fmt"

	"gorgonia.org/cu"

	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/kernels/cuda/internal/driver"
)

// compiled has a fatbin for each file in device: run `make kernels`.
//
//go:embed compiled/*.fatbin
var compiled embed.FS

type kernel struct {
	name        string
	function    cu.Function
	threads     int // in a block, unless a launch says otherwise
	sharedBytes int
	slots       int  // how many blocks the whole GPU runs at once
	tile        tile // of a matmul
}

type kernelSet struct {
	beginStep, copyPages, embed, selectRows, addNorm, mergeAttention, sample *kernel
	packBF16, packInt8, packBytes, packInt4, packMXFP4, route, sumExperts    *kernel
	quantizeInputs, epilogue, meanRows                                       *kernel
	peakRead, peakMultiply, fillRandom                                       *kernel

	unpack [formats]*kernel
	// linear and experts have a kernel for each tile. tiled lists the kernels of both.
	linear  map[family][]*kernel
	experts [formats][]*kernel
	tiled   []*kernel

	f16Cache, fp8Cache cacheKernels
}

// cacheKernels are those that depend on the type of the KV cache.
type cacheKernels struct {
	rotateStore *kernel
	attend      [len(headSizes)][len(attentionKinds)]*kernel
}

// kernelFinder loads modules as their kernels are asked for, and keeps the first error.
type kernelFinder struct {
	backend *backend
	modules map[string]cu.Module
	err     error
}

func (b *backend) loadKernels() error {
	f := &kernelFinder{backend: b, modules: map[string]cu.Module{}}
	b.kernels = kernelSet{
		beginStep:      f.find("begin", "begin_step", 128, 0),
		copyPages:      f.find("begin", "copy_pages", 256, 0),
		embed:          f.find("embed", "embed", 256, 0),
		selectRows:     f.find("select", "select_rows", 256, 0),
		meanRows:       f.find("select", "mean_rows", 256, 0),
		addNorm:        f.find("norm", "add_norm", 1024, 0),
		mergeAttention: f.find("merge", "merge_attention", 512, 0),
		sample:         f.find("sample", "sample", 1024, 0),
		packBF16:       f.find("pack", "pack_bf16", 128, 0),
		packInt8:       f.find("pack", "pack_int8", 128, 0),
		packBytes:      f.find("pack", "pack_bytes", 128, 0),
		packInt4:       f.find("pack", "pack_int4", 128, 0),
		packMXFP4:      f.find("pack", "pack_mxfp4", 128, 0),
		route:          f.find("route", "route", 128, 0),
		sumExperts:     f.find("route", "sum_experts", 512, 0),
		quantizeInputs: f.find("quantize", "quantize_inputs", 512, 0),
		epilogue:       f.find("cublaslt", "matmul_epilogue", 512, 0),
		peakRead:       f.find("peak", "peak_read", 256, 0),
		peakMultiply:   f.find("peak", "peak_multiply", 256, 0),
		fillRandom:     f.find("peak", "fill_random", 256, 0),
		f16Cache:       f.findForCache("f16"),
		fp8Cache:       f.findForCache("fp8"),
		linear:         map[family][]*kernel{},
	}
	for _, format := range []kernels.Format{kernels.Int8, kernels.FP8, kernels.Int4} {
		b.kernels.unpack[format] = f.find("cublaslt", "unpack_"+format.String(), 128, 0)
	}
	for _, family := range b.gpu.families() {
		b.kernels.linear[family] = f.findTiles(family.source())
	}
	b.kernels.experts[kernels.AsStored] = f.findTiles("experts_bf16", expertTiles[:])
	b.kernels.experts[kernels.MXFP4] = f.findTiles("experts_mxfp4", expertTiles[:])
	return f.err
}

func (f *kernelFinder) findTiles(file string, tiles []tile) (found []*kernel) {
	for _, t := range tiles {
		k := f.find(file, fmt.Sprintf("%s_%dx%d", file, t.tokens, t.features), t.threads, t.sharedKiB<<10)
		k.tile, found = t, append(found, k)
	}
	f.backend.kernels.tiled = append(f.backend.kernels.tiled, found...)
	return found
}

func (f *kernelFinder) findForCache(cache string) cacheKernels {
	found := cacheKernels{rotateStore: f.find("rotate", "rotate_store_"+cache, 128, 0)}
	for i, size := range headSizes {
		for kind, name := range attentionKinds {
			found.attend[i][kind] = f.find("attend_"+cache, fmt.Sprintf("attend_%s_%s_%d", cache, name, size),
				2*blockQueries(kind, size), attentionSharedBytes(kind, size))
		}
	}
	return found
}

func (f *kernelFinder) find(file, name string, threads, sharedBytes int) *kernel {
	k := &kernel{name: name, threads: threads, sharedBytes: sharedBytes}
	if f.err == nil {
		if err := f.load(k, file); err != nil {
			f.err = fmt.Errorf("loading the kernel %s: %w", name, driver.Explain(err))
		}
	}
	return k
}

func (f *kernelFinder) load(k *kernel, file string) error {
	module, loaded := f.modules[file]
	if !loaded {
		image, err := compiled.ReadFile("compiled/" + file + ".fatbin")
		if err == nil {
			module, err = cu.LoadData(string(image))
		}
		if err != nil {
			return err
		}
		f.modules[file] = module
		f.backend.own(module.Unload)
	}
	function, err := module.Function(k.name)
	if err != nil {
		return err
	}
	if err := driver.SetSharedLimit(function, k.sharedBytes); err != nil {
		return err
	}
	resident, err := function.MaxActiveBlocksPerMultiProcessor(k.threads, int64(k.sharedBytes))
	k.function, k.slots = function, max(resident, 1)*f.backend.gpu.multiprocessors
	return err
}
