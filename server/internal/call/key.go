package call

import (
	"crypto/sha256"
	"crypto/subtle"
	"strings"
)

// Key is the digest of an API key, so that comparing takes the same time whatever the length.
type Key [sha256.Size]byte

// NewKey is nil for an empty secret, which lets everyone in.
func NewKey(secret string) *Key {
	if secret == "" {
		return nil
	}
	return new(Key(sha256.Sum256([]byte(secret))))
}

// Check refuses a call whose Authorization header lacks the key. A probe needs none.
func (k *Key) Check(c *Call, authorization string) error {
	if k == nil || c.Kind == Probe {
		return nil
	}
	scheme, token, _ := strings.Cut(authorization, " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return Errorf(codeUnauthenticated, `this server needs its API key: send the header "Authorization: Bearer KEY"`)
	}
	given := sha256.Sum256([]byte(strings.TrimSpace(token)))
	if subtle.ConstantTimeCompare(given[:], k[:]) != 1 {
		return Errorf(codeUnauthenticated, "the API key is wrong")
	}
	return nil
}
