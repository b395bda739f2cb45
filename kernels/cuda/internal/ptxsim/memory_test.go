package ptxsim

import (
	"bytes"
	"math/rand/v2"
	"testing"
)

func TestMemoryActsAsBytes(t *testing.T) {
	const size = 3*pageBytes + 100
	memory, r := NewMemory(0), rand.New(rand.NewPCG(1, 2))
	base, want, got := memory.Alloc(size), bytes.Repeat([]byte{poison}, size), make([]byte, size)
	for step := range 100 {
		start := r.IntN(size)
		part, address := want[start:][:r.IntN(size-start+1)], base+uint64(start)
		var err error
		if step%2 == 0 {
			fillBytes(part, byte(step%3))
			err = memory.Fill(address, int64(len(part)), byte(step%3))
		} else {
			_, _ = rand.NewChaCha8([32]byte{byte(step)}).Read(part)
			err = memory.Write(address, part)
		}
		if err != nil || memory.Read(got, base) != nil || !bytes.Equal(got, want) {
			t.Fatalf("step %d: the bytes differ, with error %v", step, err)
		}
	}
}

func TestMemoryChecksBounds(t *testing.T) {
	memory := NewMemory(1 << 40)
	first, second := memory.Alloc(100), memory.Alloc(100)
	if base, size, err := memory.Extent(second + 99); first < 1<<40 || second%256 != 0 || base != second || size != 100 || err != nil {
		t.Errorf("allocations at %#x and %#x; extent %#x, %d, %v", first, second, base, size, err)
	}
	if err := memory.Free(second); err != nil {
		t.Error(err)
	}
	for name, err := range map[string]error{
		"read past the end":      memory.Read(make([]byte, 2), first+99),
		"write before the start": memory.Write(first-1, make([]byte, 2)),
		"negative fill":          memory.Fill(first+1, -1, 0),
		"read after free":        memory.Read(make([]byte, 1), second),
		"second free":            memory.Free(second),
		"free in the middle":     memory.Free(first + 1),
	} {
		if err == nil {
			t.Errorf("%s: no error", name)
		}
	}
}

func TestKernelReachesFarIntoLazyMemory(t *testing.T) {
	const size, far = 100 << 30, 99 << 30
	memory := NewMemory(0)
	base := memory.Alloc(size)
	if err := memory.Fill(base+far, size-far, 1); err != nil {
		t.Fatal(err)
	}
	kernel := mustParse(t, wrap(`ld.global.u32 %r0, [%buffer]; ld.global.u32 %r1, [%buffer+106300440576];
		sub.u32 %r0, %r1, %r0; st.global.u32 [%buffer+106300440580], %r0;`))["test"]
	if err := kernel.Run(memory, Launch{Grid: [3]int{1, 1, 1}, Block: [3]int{1, 1, 1}, Args: []uint64{base}}, nil); err != nil {
		t.Fatal(err)
	}
	if got := download[uint32](t, memory, base+far, pageBytes/2); got[1] != 0x01010102 || got[pageBytes/4+1] != 0x01010101 {
		t.Errorf("the word written is %#x, and that a page later %#x", got[1], got[pageBytes/4+1])
	}
}
