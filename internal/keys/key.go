// Package keys has a server's API keys.
//
// key.go says what a key is, file.go parses the file that lists them, and ring.go holds those in force
// and follows that file. No error quotes a secret.
package keys

import (
	"crypto/sha256"
	"errors"
	"maps"
	"regexp"
	"strings"
	"sync"
	"unicode"

	"github.com/penstock-llm/penstock/internal/base/share"
)

// Key is a caller that has a secret. Only its usage changes.
type Key struct {
	share.Caller
	// Admin may see what other callers use.
	Admin  bool
	Digest Digest
	// Usage belongs to the name, and lasts for as long as a key in force has it.
	Usage *Usage
}

// Digest stands for a secret, which is not kept.
type Digest [sha256.Size]byte

// DigestOf hashes a secret.
func DigestOf(secret string) Digest { return sha256.Sum256([]byte(secret)) }

// unexpanded is what Kubernetes leaves of a variable that is not set, and Docker's --env-file of any.
var unexpanded = regexp.MustCompile(`^\$(\(\w+\)|\{\w+\})$`)

// Clean drops the newline that a secret's file often ends with. An empty secret is more likely an unset shell
// variable than a wish to let everyone in. An error continues a sentence that starts with the secret's place.
func Clean(text string) (secret string, _ error) {
	secret = strings.TrimSpace(text)
	if secret == "" || strings.ContainsFunc(secret, func(r rune) bool { return r > unicode.MaxASCII || !unicode.IsPrint(r) }) {
		return "", errors.New("must be printable ASCII, and not empty")
	}
	if unexpanded.MatchString(secret) {
		return "", errors.New("is a variable's name, which anyone could guess: set that variable, or write the key itself")
	}
	return secret, nil
}

// Usage counts a caller's calls and their tokens. It is safe for concurrent use.
type Usage struct {
	mutex         sync.Mutex
	calls         map[string]int64
	input, output int64
}

func newUsage() *Usage { return &Usage{calls: map[string]int64{}} }

// Add counts a call that ended with a code.
func (u *Usage) Add(code string, inputTokens, outputTokens int) {
	u.mutex.Lock()
	defer u.mutex.Unlock()
	u.calls[code]++
	u.input += int64(inputTokens)
	u.output += int64(outputTokens)
}

// Totals gives the calls by their codes.
func (u *Usage) Totals() (calls map[string]int64, inputTokens, outputTokens int64) {
	u.mutex.Lock()
	defer u.mutex.Unlock()
	return maps.Clone(u.calls), u.input, u.output
}
