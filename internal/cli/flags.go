package cli

import (
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode"
)

// APIKey is a flag that holds a bearer token.
type APIKey string

// UnmarshalText drops the newline that a secret's file often ends with. An empty key is more
// likely an unset shell variable than a wish to let everyone in.
func (k *APIKey) UnmarshalText(text []byte) error {
	key := strings.TrimSpace(string(text))
	if key == "" || strings.ContainsFunc(key, func(r rune) bool { return r > unicode.MaxASCII || !unicode.IsPrint(r) }) {
		return errors.New("must be printable ASCII, and not empty")
	}
	*k = APIKey(key)
	return nil
}

// CheckTimeout is for a flag whose 0 is no limit.
func CheckTimeout(flag string, timeout time.Duration) error {
	if timeout < 0 {
		return fmt.Errorf("%s: must not be negative; 0 is no limit", flag)
	}
	return nil
}
