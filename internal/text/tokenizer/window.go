package tokenizer

import "slices"

// firstWindow is how many characters of a long word are merged at a time.
const firstWindow = 4096

// appendMerged appends the tokens of w.characters, and may stop once there are more than limit ids.
func (w *word) appendMerged(ids []int32, merges map[pair]merge, window, limit int) []int32 {
	for ; ; window *= 4 {
		if merged, ok := w.appendByWindows(ids, merges, window, limit); ok {
			return merged
		}
	}
}

// appendByWindows keeps the time for an endless word linear, and its memory small.
//
// A series of tokens is what BPE makes of a word if each two neighbours are what it makes of their
// own characters. So a window starts at a token that the one before it found well short of its end.
// If it finds that token again the two agree, and if not the window is too small.
func (w *word) appendByWindows(ids []int32, merges map[pair]merge, window, limit int) (_ []int32, ok bool) {
	var previous []int32
	overlap := int32(noToken)
	for rest := w.characters; len(rest) > 0 && len(ids) <= limit; {
		characters := rest[:min(window, len(rest))]
		if !slices.Equal(characters, previous) { // a run of one character is merged only once
			w.mergeAll(characters, merges)
		}
		if overlap != noToken && w.symbols[0].id != overlap {
			return nil, false
		}
		at, last := 0, len(characters) == len(rest)
		for at < len(characters) && (last || int(w.symbols[at].next) < window-window/4) {
			ids, at = append(ids, w.symbols[at].id), int(w.symbols[at].next)
		}
		if last {
			break
		}
		if at == 0 {
			return nil, false
		}
		previous, overlap, rest = characters, w.symbols[at].id, rest[at:]
	}
	return ids, true
}
