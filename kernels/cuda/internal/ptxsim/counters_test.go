package ptxsim

import (
	"strings"
	"testing"
)

func TestTraffic(t *testing.T) {
	for body, want := range map[string]Traffic{ // for one thread
		"ld.global.nc.v4.u32 {%r0, %r1, %r2, %r3}, [%line];":    {Loaded: 16},
		"ld.global.v2.u32 {%r0, %r1}, [%line];":                 {Loaded: 8, LoadedNarrow: 8},
		"cp.async.cg.shared.global [%sline], [%line], 16;":      {Loaded: 16},
		"cp.async.cg.shared.global [%sline], [%line], 16, 6;":   {Loaded: 6},
		"cp.async.cg.shared.global [%sline], [%line], 16, 0;":   {},
		"st.global.u16 [%word], 0;":                             {Stored: 2},
		"setp.lt.s32 %p0, %t, 0; @%p0 st.global.u8 [%word], 0;": {},
		"atom.global.inc.u32 %r0, [%word], 9;":                  {Loaded: 4, LoadedNarrow: 4, Stored: 4},
	} {
		const threads = 3 * 40
		want = Traffic{threads * want.Loaded, threads * want.LoadedNarrow, threads * want.Stored}
		if o := execute(t, 3, 40, body); o.err != nil || o.traffic != want {
			t.Errorf("%s: got %+v and %v, want %+v", body, o.traffic, o.err, want)
		}
	}
}

func TestBankConflicts(t *testing.T) {
	const (
		word     = "ld.shared.u32 %r0, [%r7];"
		pair     = "ld.shared.v2.u32 {%r0, %r1}, [%r7];"
		quad     = "st.shared.v4.u32 [%r7], {0, 0, 0, 0};"
		matrices = "ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%r0, %r1}, [%r7];"
		fetch    = "cp.async.cg.shared.global [%r7], [%line], 16;"
	)
	stride := func(bytes string) string { return "mul.lo.u32 %r7, %t, " + bytes + ";" }
	for body, want := range map[string]BankConflicts{
		stride("0") + word:                              {},
		stride("4") + word:                              {},
		stride("8") + word:                              {Other: 1},
		stride("128") + word:                            {Other: 31},
		stride("132") + word:                            {},
		stride("2") + "st.shared.u16 [%r7], 0;":         {},
		stride("128") + "and.b32 %r7, %r7, 384;" + word: {Other: 3},
		stride("8") + pair:                              {},
		stride("16") + pair:                             {Other: 2},
		stride("16") + quad:                             {},
		stride("32") + quad:                             {Other: 4},
		stride("144") + matrices:                        {},
		stride("128") + matrices:                        {LoadMatrix: 2 * 7},
		stride("16") + fetch:                            {},
		stride("64") + fetch:                            {AsyncCopy: 4 * 3},
	} {
		if o := execute(t, 1, 32, body); o.err != nil || o.counters.BankConflicts != want {
			t.Errorf("%s: got %+v and %v, want %+v", body, o.counters.BankConflicts, o.err, want)
		}
	}
}

func TestInstructionCounts(t *testing.T) {
	const blocks, warps, wrapping = 3000, 2, 7 // enough blocks to run in parallel
	const multiply = "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%r0, %r1, %r2, %r3}, {0, 0, 0, 0}, {0, 0}, {0, 0, 0, 0};"
	o := execute(t, blocks, 32*warps, multiply+strings.Repeat("mov.u32 %r0, 0;", 8)+multiply)
	if c := o.counters; o.err != nil || c.TensorInstructions != 2*blocks*warps || c.WarpInstructions != (wrapping+10)*blocks*warps {
		t.Errorf("got %+v and %v", c, o.err)
	}
}
