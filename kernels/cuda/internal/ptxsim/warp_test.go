package ptxsim

import (
	"slices"
	"testing"
)

func TestThreadsWorkingTogether(t *testing.T) {
	const odd = "and.b32 %r1, %t, 1; setp.eq.u32 %p0, %r1, 1;"
	for _, c := range []struct {
		name, body string // which leaves its result in %r0
		want       func(thread int) int
	}{
		{"butterfly", "shfl.sync.bfly.b32 %r0, %t, 5, 31, -1;", func(t int) int { return t ^ 5 }},
		{"index within eights", "shfl.sync.idx.b32 %r0, %t, 11, 0x181f, -1;", func(t int) int { return t&^7 + 3 }},
		{"up, in place", "mov.u32 %r0, %t; shfl.sync.up.b32 %r0|%p0, %r0, 3, 0, -1; @!%p0 add.u32 %r0, %r0, 100;",
			func(t int) int { return t - 3 + 103*int(bit(t%32 < 3)) }},
		{"barrier or", `setp.eq.u32 %p0, %t, 40; bar.red.or.pred %p1, 0, %p0; setp.eq.u32 %p0, %t, 99; bar.red.or.pred %p2, 0, %p0;
			selp.u32 %r0, 1, 0, %p1; @%p2 mov.u32 %r0, 2;`, func(int) int { return 1 }},
		{"loops of different lengths", `mov.u32 %r1, 0; mov.u32 %r2, 0;
			again: add.u32 %r2, %r2, %r1; add.u32 %r1, %r1, 1; setp.le.u32 %p0, %r1, %t; @%p0 bra again;
			shfl.sync.bfly.b32 %r0, %r2, 31, 31, -1;`, func(t int) int { return (t ^ 31) * (t ^ 31 + 1) / 2 }},
		{"a branch laid out after the join", odd + `mov.u32 %r2, %t; @%p0 bra rare;
			join: shfl.sync.bfly.b32 %r0, %r2, 1, 31, -1; bra done;
			rare: mul.lo.u32 %r3, %t, 10; add.u32 %r2, %r3, 0; bra join; done:`, func(t int) int { return (t ^ 1) * (10 - t%2*9) }},
		{"a barrier laid out before the branch", odd + `@%p0 bra rare; st.shared.u32 [%sword], 1;
			join: bar.sync 0; xor.b32 %r1, %sword, 132; ld.shared.u32 %r0, [%r1]; bra done;
			rare: st.shared.u32 [%sword], 2; bra join; done:`, func(t int) int { return 2 - t%2 }},
		{"a partial copy", `cp.async.cg.shared.global [%sline], [%buffer+2048], 16, 6; cp.async.wait_all;
			ld.shared.v4.u32 {%r0, %r1, %r2, %r3}, [%sline]; add.u32 %r0, %r1, %r3;`, func(int) int { return 513 }},
	} {
		o := execute(t, 1, 64, c.body+"st.global.u32 [%word], %r0;")
		for thread, got := range o.words[:64] {
			if want := uint32(c.want(thread)); o.err != nil || got != want {
				t.Errorf("%s: thread %d has %d and %v, want %d", c.name, thread, got, o.err, want)
				break
			}
		}
	}
}

func TestBlocksRunOnceEachOutOfOrder(t *testing.T) {
	for _, blocks := range []int{2, 3, 4, 16, 30, 1000} {
		// Each block takes a ticket, and the count wraps to zero with the last.
		const body = `mov.u32 %r0, %nctaid.x; sub.u32 %r0, %r0, 1; atom.global.inc.u32 %r0, [%buffer], %r0;
			mov.u32 %r1, %ctaid.x; mad.wide.u32 %d0, %r1, 4, %buffer; st.global.u32 [%d0+4], %r0;`
		o := execute(t, blocks, 1, body)
		tickets := o.words[1:][:blocks]
		if o.err != nil || o.words[0] != 0 || slices.IsSorted(tickets) || !slices.Equal(o.words, execute(t, blocks, 1, body).words) {
			t.Fatalf("%d blocks: tickets %v, count %d, error %v", blocks, tickets, o.words[0], o.err)
		}
		if slices.Sort(tickets); len(slices.Compact(tickets)) != blocks {
			t.Errorf("%d blocks: some got the same ticket", blocks)
		}
	}
}

func TestParametersSharedVariablesAndCoordinates(t *testing.T) {
	kernel := mustParse(t, `.target sm_89
		.extern .shared .align 64 .b8 dynamic[];
		.shared .align 4 .b8 unused[1000];
		.entry test(.param .u16 small, .param .align 8 .b8 fields[8]) {
			.reg .b32 %r<4>; .reg .b64 %d<2>; .shared .align 2 .b8 first[6]; .shared .f32 second;
			mov.u32 %r0, %tid.z; mov.u32 %r1, %tid.y; mov.u32 %r2, %ctaid.z; mov.u32 %r3, %ctaid.y;
			mad.lo.u32 %r0, %r0, 2, %r1; mad.lo.u32 %r2, %r2, 3, %r3; mad.lo.u32 %r0, %r2, 4, %r0;
			mov.u64 %d0, fields; ld.param.u64 %d0, [%d0]; mad.wide.u32 %d1, %r0, 16, %d0;
			ld.param.s16 %r0, [small]; mov.u32 %r1, first; mov.u32 %r2, second; mov.u32 %r3, dynamic;
			st.global.v4.u32 [%d1], {%r0, %r1, %r2, %r3};
		}`)["test"]
	if !slices.Equal(kernel.ParamBytes, []int{2, 8}) || kernel.StaticShared != 64 {
		t.Errorf("parameters %v, %d shared bytes", kernel.ParamBytes, kernel.StaticShared)
	}
	const threads = 6 * 4
	memory := NewMemory(0)
	out := memory.Alloc(16 * threads)
	err := kernel.Run(memory, Launch{Grid: [3]int{1, 3, 2}, Block: [3]int{1, 2, 2}, Args: []uint64{1<<64 - 5, out}}, nil)
	if got := download[int32](t, memory, out, 4*threads); err != nil || !slices.Equal(got, slices.Repeat([]int32{-5, 0, 8, 64}, threads)) {
		t.Errorf("got %v and %v", got, err)
	}
}
