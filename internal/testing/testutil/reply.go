package testutil

import "regexp"

var idOrTimings = regexp.MustCompile(`,"(id":"[A-Z2-7]{26}"|timings":\{[^}]*\})`)

// Repeatable is the JSON of a predict call's reply, less what differs from one run to the next.
func Repeatable(reply string) string { return idOrTimings.ReplaceAllString(reply, "") }
