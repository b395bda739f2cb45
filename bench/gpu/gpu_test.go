package main

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/penstock-llm/penstock/kernels/cuda"
)

func TestShares(t *testing.T) {
	runs := &tally{byName: map[string]kernelShare{}}
	runs.add(cuda.KernelRun{Name: "warm-up", Time: time.Hour})
	runs.take()
	runs.add(cuda.KernelRun{Name: "decode", Time: time.Second, Bytes: 75, Operations: 100})
	runs.add(cuda.KernelRun{Name: "prefill", Time: time.Second, Bytes: 10, Operations: 500})
	runs.add(cuda.KernelRun{Name: "prefill", Time: 2 * time.Second, Bytes: 20, Operations: 1000})
	runs.add(cuda.KernelRun{Name: "instant", Bytes: 1})
	want := []kernelShare{
		{Name: "prefill", Launches: 2, Seconds: 3, Bytes: 30, Operations: 1500, OfTime: 0.75, OfPeak: 0.5, Limit: "arithmetic"},
		{Name: "decode", Launches: 1, Seconds: 1, Bytes: 75, Operations: 100, OfTime: 0.25, OfPeak: 0.75, Limit: "bandwidth"},
		{Name: "instant", Launches: 1, Bytes: 1},
	}
	if got := shares(runs.take(), cuda.Peak{Bytes: 100, Operations: 1000}); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v", got)
	}
}

func TestCuBLASLtIsFoundOffThePath(t *testing.T) {
	if findFile("libcublasLt.so.*", loaderFolders(t.Context())) != "" {
		t.Skip("this machine has cuBLASLt on its library path")
	}
	root := t.TempDir()
	python, fromPip, fromToolkit := root+"/python", root+"/site/nvidia/cu13/lib/libcublasLt.so.13", root+"/toolkit/lib64/libcublasLt.so.12"
	for path, content := range map[string]string{python: "#!/bin/sh\necho '" + root + "/site'\n", fromPip: "", fromToolkit: ""} {
		if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(content), 0o777); err != nil {
			t.Fatal(err)
		}
	}
	t.Setenv("CUDA_HOME", root+"/toolkit")
	t.Setenv(libraryPath, "/first")
	// The second time, both are on the path already.
	for _, added := range []bool{true, false} {
		cublasLts, err := exposeCuBLASLt(t.Context(), python)
		if want := "/first:" + filepath.Dir(fromPip) + ":" + filepath.Dir(fromToolkit); err != nil || os.Getenv(libraryPath) != want {
			t.Fatalf("the path is %s, want %s: %v", os.Getenv(libraryPath), want, err)
		}
		b := bundle{cublasLts: cublasLts}
		b.noteCuBLASLt("NVIDIA L40S, CUDA 12.4 driver, cuBLASLt 12.9")
		if got := b.report.CuBLASLt; !strings.Contains(got, "12.9 from "+fromToolkit) || strings.Contains(got, "this run added") != added {
			t.Errorf("the report says %q", got)
		}
	}
}
