package server

import (
	"crypto/sha256"
	"crypto/subtle"
	"strings"
)

// key is the digest of an API key, so that comparing takes the same time whatever the length.
type key [sha256.Size]byte

// newKey is nil for an empty secret, which lets everyone in.
func newKey(secret string) *key {
	if secret == "" {
		return nil
	}
	return new(key(sha256.Sum256([]byte(secret))))
}

// check takes the value of a call's Authorization header.
func (k *key) check(c *call, authorization string) error {
	if k == nil || c.Kind == Probe {
		return nil
	}
	scheme, token, _ := strings.Cut(authorization, " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return newError(codeUnauthenticated, `this server needs its API key: send the header "Authorization: Bearer KEY"`)
	}
	given := sha256.Sum256([]byte(strings.TrimSpace(token)))
	if subtle.ConstantTimeCompare(given[:], k[:]) != 1 {
		return newError(codeUnauthenticated, "the API key is wrong")
	}
	return nil
}
