package tokenizer

import (
	"fmt"

	"github.com/penstock-llm/penstock/internal/text/meter"
)

// A tokenizer.json may come from anyone. These limits on it are far above what real ones have.
const (
	maxTokenBytes  = 1024    // which also bounds a [Stream]'s work for each token
	maxAddedBytes  = 8 << 20 // of all added tokens
	maxSequence    = 64
	maxRegexBytes  = 16 << 10 // in one Sequence; some take long to parse
	maxAffixTokens = 1024
	// maxDecodedBytes is the longest that a decoder may make a token that was shorter.
	maxDecodedBytes = 64
)

func tooLarge(what string, limit int, unit string) error {
	return fmt.Errorf("%s has more than the limit of %d %s", what, limit, unit)
}

// The prices of encoding, in a [meter.Meter]'s steps.
const (
	copySteps   = 2  // for each byte
	scanSteps   = 4  // for each byte that a pattern or the cache passes over
	trieSteps   = 15 // for each byte that a search of the vocabulary reads
	lookupSteps = 20 // in a map, or in a table of Unicode
	matchSteps  = 25
	wordSteps   = 40
)

var errGrowth = meter.LimitError("the tokenizer makes the text longer than the limit of 4 times its length, plus 64 KiB")

// checkGrowth takes the lengths of a text before and after it is rewritten.
func checkGrowth(before, after int) error {
	if after > 4*before+64<<10 {
		return errGrowth
	}
	return nil
}
