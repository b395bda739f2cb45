// Package requestid carries a request's id from the server that received it to the calls made on its behalf.
package requestid

import (
	"context"
	"crypto/rand"
	"regexp"
)

// Header holds the id over HTTP and gRPC.
const Header = "X-Request-Id"

const maxBytes = 128

var unsafeCharacter = regexp.MustCompile(`[^\w.:/+=@-]`)

// New is the id that a caller gave, cut down to what is safe in a header and a log, or else a random one.
func New(given string) string {
	if given == "" {
		return rand.Text()
	}
	return unsafeCharacter.ReplaceAllLiteralString(given[:min(len(given), maxBytes)], "_")
}

type key struct{}

// With returns a context that carries id.
func With(ctx context.Context, id string) context.Context { return context.WithValue(ctx, key{}, id) }

// From is the id that ctx carries, or empty.
func From(ctx context.Context) string {
	id, _ := ctx.Value(key{}).(string)
	return id
}
