// Package keys has a server's API keys.
package keys

import (
	"crypto/sha256"

	"github.com/penstock-llm/penstock/internal/base/share"
)

// Digest stands for a key's secret, which is not kept.
type Digest [sha256.Size]byte

// DigestOf hashes a secret.
func DigestOf(secret string) Digest { return sha256.Sum256([]byte(secret)) }

// Key is a caller that has a secret. It does not change.
type Key struct {
	share.Caller
	// Admin may see what other callers do.
	Admin  bool
	Digest Digest
}

// Ring has the keys in force. It is safe for concurrent use.
type Ring struct{ keys map[Digest]*Key }

// NewRing is nil for an empty secret.
func NewRing(secret string) *Ring {
	if secret == "" {
		return nil
	}
	key := &Key{Name: "api-key", Weight: 1, Admin: true, Digest: DigestOf(secret)}
	return &Ring{map[Digest]*Key{key.Digest: key}}
}

// Find is nil for a key that is not in force. Its time depends on the digest alone, which says nothing
// of how near a guess came to a secret.
func (r *Ring) Find(digest Digest) *Key { return r.keys[digest] }
