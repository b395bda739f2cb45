package cli

import (
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/penstock-llm/penstock/internal/keys"
)

// APIKey is a flag that holds a bearer token.
type APIKey string

// UnmarshalText is called by kong.
func (k *APIKey) UnmarshalText(text []byte) error {
	secret, err := keys.Clean(string(text))
	*k = APIKey(secret)
	return err
}

// KeyFile is a flag that names a list of API keys.
type KeyFile string

// UnmarshalText refuses an empty name, with which an unset shell variable would let everyone in.
func (f *KeyFile) UnmarshalText(text []byte) error {
	if *f = KeyFile(text); *f == "" {
		return errors.New("must name a file of keys")
	}
	return nil
}

// PEMFile is a flag that names a certificate or its key.
type PEMFile string

// UnmarshalText refuses an empty name, with which an unset shell variable would turn TLS off.
func (f *PEMFile) UnmarshalText(text []byte) error {
	if *f = PEMFile(text); *f == "" {
		return errors.New("must name a file; leave it out to serve without TLS")
	}
	return nil
}

// Count is a flag that cannot be negative.
type Count int

// UnmarshalText checks a variable too, which kong would not pass to a Validate method.
func (c *Count) UnmarshalText(text []byte) error {
	n, err := strconv.ParseInt(string(text), 0, 0)
	switch {
	case err != nil:
		return fmt.Errorf("must be a whole number, not %q", text)
	case n < 0:
		return fmt.Errorf("must not be negative, but is %d", n)
	}
	*c = Count(n)
	return nil
}

// Origin is a flag that names a web page's origin, or is "*" for any.
type Origin string

// UnmarshalText spells it as a browser's Origin header does.
func (o *Origin) UnmarshalText(text []byte) error {
	origin := strings.ToLower(strings.TrimSuffix(strings.TrimSpace(string(text)), "/"))
	if origin != "*" {
		u, err := url.Parse(origin)
		if err != nil || u.Host == "" || origin != u.Scheme+"://"+u.Host || strings.Contains(origin, "*") {
			return fmt.Errorf("%q is not an origin: write one such as https://chat.example.com or http://localhost:3000, with no path, or * alone", text)
		}
		origin = strings.TrimSuffix(origin, map[string]string{"http": ":80", "https": ":443"}[u.Scheme])
	}
	*o = Origin(origin)
	return nil
}

// CheckTimeout is for a flag whose 0 is no limit.
func CheckTimeout(flag string, timeout time.Duration) error {
	if timeout < 0 {
		return fmt.Errorf("%s: must not be negative; 0 is no limit", flag)
	}
	return nil
}
