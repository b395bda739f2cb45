package ptxsim

import (
	wire "encoding/binary"
	"errors"
	"testing"
)

func mustParse(t testing.TB, source string) Module {
	t.Helper()
	module, err := Parse(source)
	if err != nil {
		t.Fatal(err)
	}
	return module
}

func encode(value any) []byte {
	data, err := wire.Append(nil, wire.LittleEndian, value)
	if err != nil {
		panic(err)
	}
	return data
}

func upload(t testing.TB, memory *Memory, data []byte) uint64 {
	t.Helper()
	address := memory.Alloc(int64(len(data)))
	if err := memory.Write(address, data); err != nil {
		t.Fatal(err)
	}
	return address
}

func download[T number](t testing.TB, memory *Memory, address uint64, count int) []T {
	t.Helper()
	data, values := make([]byte, count*bitsOf[T]()/8), make([]T, count)
	if err := memory.Read(data, address); err != nil {
		t.Fatal(err)
	}
	if _, err := wire.Decode(data, wire.LittleEndian, values); err != nil {
		t.Fatal(err)
	}
	return values
}

// wantFault expects no error if kind is empty.
func wantFault(t *testing.T, err error, kind FaultKind) {
	t.Helper()
	if fault, ok := errors.AsType[*Fault](err); ok && fault.Kind == kind || err == nil && kind == "" {
		return
	}
	t.Fatalf("got %v, want a fault of kind %q", err, kind)
}

// wrap makes a kernel of some instructions. They find the thread's index in %t, and these addresses:
// the buffer in %buffer, the thread's word of it in %word and its 16 bytes in %line; and in shared memory,
// the thread's word in %sword and its 16 bytes in %sline.
func wrap(body string) string {
	return `.version 8.8
.target sm_80
.address_size 64
.extern .shared .align 16 .b8 dynamic[];
.visible .entry test(.param .u64 buffer) .maxntid 256, 1, 1 {
	.reg .pred %p<4>; .reg .b16 %h<4>; .reg .b32 %t, %sword, %sline, %r<8>; .reg .b64 %buffer, %word, %line, %d<4>;
	ld.param.u64 %buffer, [buffer]; mov.u32 %t, %tid.x;
	mad.wide.u32 %word, %t, 4, %buffer; mad.wide.u32 %line, %t, 16, %buffer;
	mad.lo.u32 %sword, %t, 4, dynamic; mad.lo.u32 %sline, %t, 16, dynamic;
` + body + "\n}"
}

const bufferBytes, sharedBytes = 4096, 8192

// outcome is what a wrapped kernel did.
type outcome struct {
	err      error
	words    []uint32 // the buffer
	traffic  Traffic
	counters Counters
}

// execute runs a wrapped kernel on a buffer in which word i holds i.
func execute(t *testing.T, blocks, threads int, body string) outcome {
	t.Helper()
	return executeAs(t, Launch{Grid: [3]int{blocks, 1, 1}, Block: [3]int{threads, 1, 1}}, body)
}

func executeAs(t *testing.T, launch Launch, body string) outcome {
	t.Helper()
	memory, words := NewMemory(0), make([]uint32, bufferBytes/4)
	for i := range words {
		words[i] = uint32(i)
	}
	buffer := upload(t, memory, encode(words))
	launch.SharedBytes, launch.Args = sharedBytes, []uint64{buffer}
	var o outcome
	o.err = mustParse(t, wrap(body))["test"].Run(memory, launch, &o.counters)
	o.words, o.traffic = download[uint32](t, memory, buffer, len(words)), o.counters.Global[buffer]
	return o
}
