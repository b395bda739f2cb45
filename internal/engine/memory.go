package engine

import (
	"context"
	"sync/atomic"
	"unsafe"
)

// Memory is told what the engine holds for a call as its requests run. It is safe for concurrent use.
type Memory interface {
	// Charge adds bytes or, if negative, gives them back. If they don't fit, it must cancel the call's context.
	Charge(bytes int) error
}

// What the engine holds, with the slack of slices that grow.
const (
	// branchBytes is a running choice with its text stream and parser, and its sequence in the scheduler.
	branchBytes = 1024
	// stopWordBytes is a choice's state for each stop word, and matcherBytes a matcher's for each byte of one.
	stopWordBytes, matcherBytes = 8, 6
	// keptTokenBytes is a token of a choice that will arrive whole, and streamedTokenBytes one in a mailbox.
	keptTokenBytes, streamedTokenBytes = 40, 320
	// inputTokenBytes is a token of a reward model's input, with its text.
	inputTokenBytes = 12
)

// TokenBytes is what a token holds until its reply has arrived whole, but for its text.
func TokenBytes(topLogprobs int) int {
	return keptTokenBytes + topLogprobs*int(unsafe.Sizeof(Token{}.Candidate))
}

// Bytes is what a delta holds, but for its reward.
func (d *Delta) Bytes() int {
	bytes := len(d.Text) + len(d.Reasoning)
	if len(d.Tokens) > 0 {
		bytes += len(d.Tokens) * TokenBytes(len(d.Tokens[0].TopLogprobs))
	}
	return bytes
}

// MatcherBytes is what it takes to look for stop words.
func MatcherBytes(words []string) int { return matcherBytes * lengthOf(words) }

func lengthOf(words []string) (bytes int) {
	for _, word := range words {
		bytes += len(word)
	}
	return bytes
}

// Charged is what the call's [Memory] was charged for events. Their reader gives it back once it has dropped them.
func Charged(events []Event) (bytes int) {
	for _, event := range events {
		bytes += event.charged
	}
	return bytes
}

// account is a job's part of its call's [Memory].
type account struct {
	memory Memory // nil if nobody counts
	// working is given back when the job has answered. unsent goes with its next event.
	working, unsent int
}

func (a *account) charge(part *int, bytes int) error {
	if a.memory == nil || bytes == 0 {
		return nil
	}
	*part += bytes
	return a.memory.Charge(bytes)
}

// After a failure of these, the job ends with its context.
func (a *account) chargeWork(bytes int)   { _ = a.charge(&a.working, bytes) }
func (a *account) chargeOutput(bytes int) { _ = a.charge(&a.unsent, bytes) }

// holding is what a [ScoreFunc] has charged.
type holding struct {
	memory Memory
	bytes  atomic.Int64
}

type holdingKey struct{}

// Hold charges a call for bytes that its [ScoreFunc] is about to take, until that returns. Any goroutine
// that the function waits for may call it. Under any other context it does nothing.
func Hold(ctx context.Context, bytes int) error {
	h, ok := ctx.Value(holdingKey{}).(*holding)
	if !ok || h.memory == nil || bytes == 0 {
		return nil
	}
	h.bytes.Add(int64(bytes))
	return h.memory.Charge(bytes)
}

func (a *account) takeUnsent() int {
	bytes := a.unsent
	a.unsent = 0
	return bytes
}
