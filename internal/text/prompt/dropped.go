package prompt

import (
	"fmt"
	"hash/maphash"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// A marker takes the place of a message's content, to show whether and where a template writes it.
// It is all digits, which no filter changes.
const (
	markerStart = "73019"
	markerSize  = len(markerStart) + 7
)

func marker(n int) string { return fmt.Sprintf("%s%07d", markerStart, n) }

// shownMarkers lists the numbers of the markers in a prompt.
func shownMarkers(text string) map[int]bool {
	shown := map[int]bool{}
	for {
		at := strings.Index(text, markerStart)
		if at < 0 || at+markerSize > len(text) {
			return shown
		}
		if n, err := strconv.Atoi(text[at+len(markerStart) : at+markerSize]); err == nil {
			shown[n] = true
		}
		text = text[at+1:]
	}
}

// checkComplete refuses a conversation in which the template would leave out a message that has text.
// Looking for that text in the prompt wouldn't do, since another message may hold it too.
func (t *Template) checkComplete(messages []Message, o RenderOptions) error {
	shape := shapeOf(messages, o)
	if t.complete.has(shape) {
		return nil
	}
	marked := make([]Message, len(messages))
	for i, m := range messages {
		if marked[i] = m; !blank(m.Content) {
			marked[i].Content = marker(i)
		}
	}
	if o.MaxBytes > 0 {
		o.MaxBytes += len(messages) * markerSize
	}
	text, err := t.Render(marked, o)
	if err != nil {
		return nil //nolint:nilerr // it wants text of some form, and the real messages have passed
	}
	shown := shownMarkers(text)
	for i, m := range messages {
		if !blank(m.Content) && !shown[i] {
			return &MessageError{i, "", fmt.Sprintf("would be lost, since the model's chat template leaves out this %s message: "+
				"join it to another message, or send it as the user's", m.Role)}
		}
	}
	t.complete.add(shape)
	return nil
}

func blank(text string) bool { return strings.TrimSpace(text) == "" }

var shapeSeed = maphash.MakeSeed()

// shapeOf hashes what decides which messages a template writes.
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

// shapeSet spares most requests a second rendering. It forgets everything once it is full.
type shapeSet struct {
	mu     sync.Mutex
	shapes map[uint64]bool
}

func (s *shapeSet) has(shape uint64) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.shapes[shape]
}

func (s *shapeSet) add(shape uint64) {
	const capacity = 4096
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.shapes == nil || len(s.shapes) == capacity {
		s.shapes = map[uint64]bool{}
	}
	s.shapes[shape] = true
}
