package formatter

import (
	"crypto/sha256"
	"encoding/binary"
	"math"
	"strings"
	"unicode/utf8"
)

// The ranks of cut points. They use no seed, so that every replica cuts a conversation alike.

const (
	hashedBytes = 64
	hashedTurns = 4
)

func hash(text string) uint64 {
	sum := sha256.Sum256([]byte(text))
	return binary.BigEndian.Uint64(sum[:])
}

// rankTurns ranks the cut before turns[0]. The turns that follow only break ties, as between the
// many times that a user says "go on": they may not all have been written yet.
func rankTurns(turns []block) (rank uint64) {
	const bits = 64 / hashedTurns
	for i, turn := range turns[:min(len(turns), hashedTurns)] {
		content := prefix(turn.value, hashedBytes) + suffix(turn.value, hashedBytes)
		rank |= hash(content) >> (64 - bits) << (64 - bits*(i+1))
	}
	return rank
}

// rankWithin ranks the cut before text[at]. Those between words come first.
func rankWithin(text string, at int, betweenWords bool) uint64 {
	if at < len(text) && !utf8.RuneStart(text[at]) {
		return math.MaxUint64
	}
	rank := hash(text[max(at-hashedBytes/2, 0):min(at+hashedBytes/2, len(text))]) >> 1
	if !betweenWords {
		rank |= 1 << 63
	}
	return rank
}

func spaceAt(text string, at int) bool {
	return at >= 0 && at < len(text) && strings.IndexByte(" \t\r\n", text[at]) >= 0
}
