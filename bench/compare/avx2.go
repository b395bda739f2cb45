package main

import (
	"context"
	"fmt"
	"os"

	"github.com/penstock-llm/penstock/kernels/cpu"
)

const isaVariable = "PENSTOCK_CPU_ISA"

// timeAVX2 repeats chat7 and decode with AVX2 forced on the peaks, on penstock and on llama.cpp.
func (b *benchmark) timeAVX2(ctx context.Context, shapes []shape) error {
	usual, err := b.describeKernels()
	if err != nil {
		return err
	}
	defer os.Setenv(isaVariable, os.Getenv(isaVariable))
	if err := os.Setenv(isaVariable, "avx2"); err != nil {
		return err
	}
	switch forced, err := b.describeKernels(); {
	case err != nil:
		fmt.Printf("\nAVX2 is left out: %v\n", err)
		return nil
	case forced == usual:
		fmt.Println("\nAVX2 is in use already, so chat7 and decode are its comparison.")
		return nil
	}
	fmt.Println("\nWith AVX2 forced:")
	narrow := *b
	narrow.LlamaCpp, narrow.IKLlamaCpp, narrow.Chart = b.LlamaCppAVX2, "", ""
	if err := forEach(inIntegerFormats((*benchmark).timeChat7))(&narrow, ctx, shapes); err != nil {
		return err
	}
	return forEach((*benchmark).timeDecode)(&narrow, ctx, shapes)
}

// describeKernels names the instruction set and the threads that a server would use.
func (b *benchmark) describeKernels() (string, error) {
	backend, err := cpu.New(cpu.Options{Threads: b.Threads})
	if err != nil {
		return "", err
	}
	description := backend.Device().Description
	return description, backend.Close()
}
