package ptxsim

import (
	"errors"
	"reflect"
	"strings"
	"testing"
)

func TestPlantedFaults(t *testing.T) {
	const (
		write     = "st.shared.u32 [%sword], %t;"
		readLane  = "xor.b32 %r1, %sword, 4; ld.shared.u32 %r0, [%r1];"   // the next lane's word
		readWarp  = "xor.b32 %r1, %sword, 128; ld.shared.u32 %r0, [%r1];" // the other warp's
		readFirst = "ld.shared.u32 %r0, [dynamic];"
		block     = "bar.sync 0;"
		warp      = "bar.warp.sync -1;"
		fetch     = "cp.async.cg.shared.global [%sline], [%line], 16;"
		commit    = "cp.async.commit_group;"
		wait      = "cp.async.wait_group 0;"
		readCopy  = "ld.shared.u32 %r0, [%sline+12];"
		readOther = "xor.b32 %r1, %sline, 512; ld.shared.u32 %r0, [%r1];"
		matrices  = "ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%r0, %r1, %r2, %r3}, [%sline];"
		count     = "atom.shared.add.u32 %r0, [dynamic], 1;"
		split     = "setp.lt.u32 %p0, %t, 16;"
	)
	for _, c := range []struct {
		name, body string
		want       FaultKind // none for the repaired kernel
	}{
		{"last global word", "ld.global.u32 %r0, [%buffer+4092];", ""},
		{"global load past the end", "ld.global.u32 %r0, [%buffer+4096];", OutOfBounds},
		{"global store before the start", "st.global.u8 [%buffer+-1], 0;", OutOfBounds},
		{"null pointer", "ld.global.u32 %r0, [0];", OutOfBounds},
		{"unset pointer", "ld.global.u8 %r0, [%d0];", OutOfBounds},
		{"shared past the end", "ld.shared.u32 %r0, [dynamic+8192];", OutOfBounds},
		{"shared before the start", "ld.shared.u32 %r0, [%sword+-4];", OutOfBounds},
		{"parameter past the end", "ld.param.u32 %r0, [buffer+8];", OutOfBounds},
		{"copy from past the end", "cp.async.cg.shared.global [%sline], [%line+4096], 16, 1;", OutOfBounds},
		{"copy of nothing from there", "cp.async.cg.shared.global [%sline], [%line+4096], 16, 0;", ""},
		{"misaligned global vector", "ld.global.v2.u32 {%r0, %r1}, [%word];", Misaligned},
		{"misaligned shared word", "st.shared.u32 [%sword+2], 0;", Misaligned},
		{"misaligned copy", "cp.async.cg.shared.global [%sline], [%word], 16;", Misaligned},

		{"read after write", write + readWarp, Race},
		{"write after read", readWarp + write, Race},
		{"write after write", "st.shared.u32 [dynamic], %t;", Race},
		{"write after many reads", readFirst + "setp.eq.u32 %p0, %t, 63; " + warp + "@%p0 st.shared.u32 [dynamic], 0;", Race},
		{"block barriers", write + block + readWarp + block + write, ""},
		{"warp barrier between warps", write + warp + readWarp, Race},
		{"read after another lane's write", write + readLane, Race},
		{"write after another lane's read", readLane + write, Race},
		{"warp barriers", write + warp + readLane + warp + write, ""},
		{"one flag raised by all", "st.shared.u32 [dynamic], 1;", ""},
		{"a byte each", "st.shared.u8 [%t], %t;", ""},
		{"a byte of a wide write", "st.shared.v4.u32 [%sline], {0, 0, 0, 0}; xor.b32 %r1, %sline, 527; ld.shared.u8 %r0, [%r1];", Race},
		{"matrices after a write", "st.shared.u32 [%sline+4], 0;" + matrices, Race},
		{"a write after matrices", matrices + "st.shared.u32 [%sline+4], 0;", ""},
		{"atomics", count + count + block + readFirst, ""},
		{"read after atomics", count + warp + readFirst, Race},
		{"atomics after a write", write + warp + count, Race},

		{"own copy", fetch + commit + wait + readCopy, ""},
		{"no wait", fetch + commit + block + readCopy, MissingWait},
		{"no commit", fetch + wait + readCopy, MissingWait},
		{"weak wait", fetch + commit + "cp.async.wait_group 1;" + readCopy, MissingWait},
		{"older group", fetch + commit + commit + "cp.async.wait_group 1;" + readCopy, ""},
		{"wait by some lanes", fetch + split + "@%p0 cp.async.wait_all;" + block + readCopy, MissingWait},
		{"write under a copy", fetch + "st.shared.u32 [%sline], 0;", MissingWait},
		{"barrier before the wait", fetch + commit + block + wait + "setp.ge.u32 %p0, %t, 32; @%p0 ld.shared.u32 %r0, [dynamic];", MissingWait},
		{"no barrier after the wait", fetch + commit + wait + readOther, Race},
		{"barrier after the wait", fetch + commit + wait + block + readOther, ""},
		{"copy over what is being read", "xor.b32 %r1, %sline, 16; ld.shared.u32 %r0, [%r1];" + fetch, Race},
		{"copy left to the next block", readCopy + fetch, ""},

		{"different barriers", "shr.u32 %r0, %t, 5; bar.sync %r0;", Deadlock},
		{"barrier on both sides", split + "@%p0 bra other; bar.sync 0; ret; other: bar.sync 0;", MissingLanes},
		{"barrier without those that exited", split + "@!%p0 ret;" + block, ""},
		{"shuffle against a barrier", split + "@%p0 shfl.sync.bfly.b32 %r0, %t, 1, 31, -1;" + block, MissingLanes},
		{"shuffle among those named", split + "@%p0 shfl.sync.bfly.b32 %r0, %t, 1, 31, 0xffff;" + block, ""},
		{"lane outside its mask", "bar.warp.sync 0xffff;", MissingLanes},
		{"matrices without a whole warp", split + "@%p0 ret;" + matrices, MissingLanes},
		{"endless loop", "again: bra again;", Runaway},
	} {
		t.Run(c.name, func(t *testing.T) { wantFault(t, execute(t, 2, 64, c.body).err, c.want) })
	}
}

func TestFaultSaysWhere(t *testing.T) {
	// Only one block is at fault, in a grid large enough to run in parallel.
	err := execute(t, 2000, 256, `mov.u32 %r0, %ctaid.x; setp.eq.u32 %p0, %r0, 1234;
		@%p0 st.global.u32 	[%word+3936], 0;`).err
	fault, _ := errors.AsType[*Fault](err)
	if fault == nil {
		t.Fatalf("got %v", err)
	}
	want := Fault{
		Kind: OutOfBounds, Kernel: "test", Line: 11, Instruction: "@%p0 st.global.u32 [%word+3936], 0",
		Block: [3]int{1234, 0, 0}, Thread: [3]int{40, 0, 0}, Detail: fault.Detail,
	}
	if *fault != want || !strings.Contains(err.Error(), "offset 4096 in the allocation of 4096 bytes") {
		t.Errorf("got %v, want %v", fault, &want)
	}
}

func TestUnwrittenValuesArePoison(t *testing.T) {
	// Each block leaves zeros behind, which the next must not see.
	o := execute(t, 3, 1, `ld.shared.u32 %r1, [dynamic]; shfl.sync.idx.b32 %r2, %t, 5, 31, 1;
		st.global.v4.u32 [%buffer], {%r0, %r1, %r2, 7}; mov.u32 %r0, 0; st.shared.u32 [dynamic], %r0;`)
	if want := []uint32{1<<32 - 1, 1<<32 - 1, 1<<32 - 1, 7}; o.err != nil || !reflect.DeepEqual(o.words[:4], want) {
		t.Errorf("got %x and %v, want %x", o.words[:4], o.err, want)
	}
}

func TestBadLaunches(t *testing.T) {
	kernel, one, pointer := mustParse(t, wrap(""))["test"], [3]int{1, 1, 1}, []uint64{0}
	for name, c := range map[string]struct {
		launch Launch
		want   FaultKind
	}{
		"at the limits":  {Launch{one, [3]int{16, 8, 2}, 0, pointer, false}, ""},
		"no argument":    {Launch{one, one, 0, nil, false}, BadArguments},
		"extra argument": {Launch{one, one, 0, []uint64{0, 0}, false}, BadArguments},
		"over .maxntid":  {Launch{one, [3]int{129, 2, 1}, 0, pointer, false}, BadLaunch},
		"empty grid":     {Launch{[3]int{1, 0, 1}, one, 0, pointer, false}, BadLaunch},
		"tall grid":      {Launch{[3]int{1, 65536, 1}, one, 0, pointer, false}, BadLaunch},
	} {
		t.Run(name, func(t *testing.T) { wantFault(t, kernel.Run(NewMemory(0), c.launch, nil), c.want) })
	}
	narrow := mustParse(t, ".entry test(.param .u32 n) {}")["test"]
	wantFault(t, narrow.Check(Launch{Grid: one, Block: one, Args: []uint64{1 << 32}}), BadArguments)
	unbounded := mustParse(t, ".entry test() {}")["test"]
	wantFault(t, unbounded.Check(Launch{Grid: one, Block: [3]int{32, 32, 1}}), "")
	wantFault(t, unbounded.Check(Launch{Grid: one, Block: [3]int{32, 33, 1}}), BadLaunch)
}

func TestParseNamesWhatItLacks(t *testing.T) {
	for body, want := range map[string]string{
		"wgmma.fence.sync.aligned;":       "line 10: unsupported instruction wgmma.fence.sync.aligned",
		"add.sat.s32 %r0, %r0, 1;":        "unsupported instruction add.sat.s32",
		"add.s32 %r0, %d0, 1;":            "unsupported operands in add.s32 %r0, %d0, 1",
		"mov.u32 1, %r0;":                 "unsupported operands",
		"mov.u32 %r0, %smid;":             "unsupported register %smid",
		"mov.f32 %r0, 1.5;":               `unsupported number "1.5"`,
		".local .b8 spill[8];":            `unsupported directive ".local"`,
		"bra nowhere;":                    `"nowhere" is not`,
		"@%r0 ret;":                       `"%r0" is not a predicate`,
		"{ .reg .b32 x; } mov.u32 x, %t;": `"x" is not`,
	} {
		if _, err := Parse(wrap(body)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", body, err, want)
		}
	}
	source := wrap("@!%p0 ld.global.v2.u32 {%r0, %r1}, [%word+-4];")
	for end := strings.Index(source, ".entry") + 1; end < len(source); end++ {
		if _, err := Parse(source[:end]); err == nil {
			t.Fatalf("no error for a source cut short at %q", source[:end])
		}
	}
}
