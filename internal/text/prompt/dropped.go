package prompt

import (
	"context"
	"fmt"
	"hash/maphash"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/penstock-llm/penstock/internal/text/meter"
)

// A sentinel replaces a message's content, to show whether and where a template writes that message. It is all digits,
// so that no filter changes it.
const (
	sentinelStart = "73019"
	sentinelSize  = len(sentinelStart) + 7
)

func sentinel(n int) string { return fmt.Sprintf("%s%07d", sentinelStart, n) }

// findSentinels returns the numbers of the sentinels in a prompt.
func findSentinels(text string) map[int]bool {
	shown := map[int]bool{}
	for {
		at := strings.Index(text, sentinelStart)
		if at < 0 || at+sentinelSize > len(text) {
			return shown
		}
		if n, err := strconv.Atoi(text[at+len(sentinelStart) : at+sentinelSize]); err == nil {
			shown[n] = true
		}
		text = text[at+1:]
	}
}

// checkNoneDropped refuses a conversation if the template would leave out a message that has text. It renders sentinels,
// because two real messages may have the same text.
func (t *Template) checkNoneDropped(ctx context.Context, cost *meter.Meter, messages []Message, o RenderOptions) error {
	shape := shapeOf(messages, o)
	cached := &t.safeShapes[shape%uint64(len(t.safeShapes))]
	if cached.Load() == shape {
		return nil
	}
	marked := make([]Message, len(messages))
	for i, m := range messages {
		if marked[i] = m; !blank(m.Content) {
			marked[i].Content = sentinel(i)
		}
	}
	if o.MaxBytes > 0 {
		o.MaxBytes += len(messages) * sentinelSize
	}
	text, err := t.Render(ctx, marked, o)
	if cost.Spend(len(text)*characterSteps) != nil || err != nil {
		return cost.Err() // or else the template rejects the sentinels' form, but accepted the real messages
	}
	shown := findSentinels(text)
	for i, m := range messages {
		if !blank(m.Content) && !shown[i] {
			return &MessageError{i, "", fmt.Sprintf("would be lost, since the model's chat template leaves out this %s message: "+
				"join it to another message, or send it as the user's", m.Role)}
		}
	}
	cached.Store(shape)
	return nil
}

func blank(text string) bool { return strings.TrimSpace(text) == "" }

var shapeSeed = maphash.MakeSeed()

// shapeOf hashes a conversation's shape: all that decides which messages a template writes, which excludes their text.
func shapeOf(messages []Message, o RenderOptions) uint64 {
	type turn struct {
		role, name      string
		text, reasoning bool
	}
	var h maphash.Hash
	h.SetSeed(shapeSeed)
	maphash.WriteComparable(&h, [...]bool{o.AddGenerationPrompt, o.ContinueFinalMessage})
	for _, m := range messages {
		maphash.WriteComparable(&h, turn{m.Role, m.Name, !blank(m.Content), m.Reasoning != ""})
	}
	for _, name := range slices.Sorted(maps.Keys(o.Variables)) {
		maphash.WriteComparable(&h, [...]string{name, string(o.Variables[name])})
	}
	return h.Sum64()
}
