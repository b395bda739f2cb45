package cuda

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// Choice is the method that tuning found for a matmul at some number of rows.
type Choice struct {
	Matmul string `json:"product"`
	Rows   int    `json:"rows"`
	Method string `json:"method"`
	// Microseconds is the method's time, and Untuned is that of the default method. Either is zero if unknown.
	Microseconds float64 `json:"microseconds,omitzero"`
	Untuned      float64 `json:"untuned_microseconds,omitzero"`
}

// ListChoices formats a heading for each matmul, with a line under it for each number of rows.
func ListChoices(choices []Choice, indent string) string {
	choices = slices.SortedFunc(slices.Values(choices), func(a, b Choice) int { return cmp.Or(cmp.Compare(a.Matmul, b.Matmul), a.Rows-b.Rows) })
	var w strings.Builder
	for i, c := range choices {
		if i == 0 || c.Matmul != choices[i-1].Matmul {
			fmt.Fprintf(&w, "%s%s\n", indent, c.Matmul)
		}
		fmt.Fprintf(&w, "%s%6d rows  %s", indent, c.Rows, c.Method)
		if c.Microseconds > 0 {
			fmt.Fprintf(&w, ", %.1f µs", c.Microseconds)
		}
		if c.Untuned > c.Microseconds {
			fmt.Fprintf(&w, " (untuned %.1f)", c.Untuned)
		}
		w.WriteByte('\n')
	}
	return w.String()
}
