// Package requestid carries a request's id from the server that received it to the calls made on its behalf.
package requestid

import (
	"context"
	"crypto/rand"
	"strings"
)

// Header holds the id over HTTP and gRPC.
const Header = "X-Request-Id"

const maxBytes = 128

// New is the id that a caller gave, cut down to what is safe in a header and a log, or else a random one.
func New(given string) string {
	id := strings.Map(func(r rune) rune {
		if 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' || strings.ContainsRune("-_.:/+=@", r) {
			return r
		}
		return '_'
	}, given[:min(len(given), maxBytes)])
	if id == "" {
		return rand.Text()
	}
	return id
}

type key struct{}

// With returns a context that carries id.
func With(ctx context.Context, id string) context.Context { return context.WithValue(ctx, key{}, id) }

// From is the id that ctx carries, or empty.
func From(ctx context.Context) string {
	id, _ := ctx.Value(key{}).(string)
	return id
}
