package formatter

import (
	"fmt"

	"github.com/penstock-llm/penstock/internal/text/meter"
)

// Names and templates are repeated in every turn, and a context in every candidate, so a small request can expand
// beyond any model's context.
const (
	// maxAddedBytes and maxParts bound what names and templates add to one text.
	maxAddedBytes = 4 << 20
	maxParts      = 1 << 19
	maxChatBytes  = 32 << 20 // from a chat template
	maxGroupBytes = 64 << 20 // of the inputs for one context's candidates
	// maxMeasuredBytes is how much of the texts that it has tried a search keeps.
	maxMeasuredBytes = 2 << 20
)

var (
	errAdded = meter.LimitError(fmt.Sprintf("names and templates add more than the limit of %d MiB, in %d pieces, to a conversation",
		maxAddedBytes>>20, maxParts))
	errChat  = meter.LimitError(fmt.Sprintf("the chat template writes more than the limit of %d MiB", maxChatBytes>>20))
	errGroup = meter.LimitError(fmt.Sprintf("the candidates with their context are more than the limit of %d MiB", maxGroupBytes>>20))
)

// The prices of formatting, in a [meter.Meter]'s steps.
const (
	byteSteps    = 2
	elementSteps = 10 // of a template, each time that it is counted
	partSteps    = 60 // for an element that is written out
	turnSteps    = 200
	hashSteps    = 200
)

// likelyTokens sizes the meter of an input whose caller has none.
func likelyTokens(budget int) int {
	if budget >= NoLimit {
		return 0
	}
	return budget
}
