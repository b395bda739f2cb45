package call

import (
	"crypto/sha256"
	"encoding/hex"
	"net/netip"
	"strings"

	"github.com/penstock-llm/penstock/internal/base/share"
	"github.com/penstock-llm/penstock/internal/keys"
)

var (
	errNoKey    = Errorf(codeUnauthenticated, `this server needs its API key: send the header "Authorization: Bearer KEY"`)
	errWrongKey = Errorf(codeUnauthenticated, "the API key is wrong")
)

// Identify sets the caller: the key in the Authorization header, or else the client's address. It refuses
// a call that lacks a key, unless the call is a probe or the ring is nil.
func (c *Call) Identify(ring *keys.Ring, authorization, remoteAddress string) error {
	err := errNoKey
	if scheme, secret, _ := strings.Cut(authorization, " "); ring != nil && strings.EqualFold(scheme, "Bearer") {
		err = c.useKey(ring, keys.DigestOf(strings.TrimSpace(secret)))
	}
	if c.Key == nil {
		c.Caller = share.Caller{Name: clientOf(remoteAddress)}
	}
	if ring == nil || c.Kind == Probe {
		return nil
	}
	return err
}

// IsAdmin is false of every call to a server that has no keys.
func (c *Call) IsAdmin() bool { return c.Key != nil && c.Key.Admin }

// KeyName is empty for a call without a key.
func (c *Call) KeyName() string {
	if c.Key == nil {
		return ""
	}
	return c.Caller.Name
}

// IsKeylessProbe says that the call was let in only because it is a probe.
func (c *Call) IsKeylessProbe() bool { return c.Kind == Probe && c.Key == nil }

// Reidentify looks up the key of a forked call, which may have been changed or revoked since its stream began.
func (c *Call) Reidentify() error {
	if c.Key == nil {
		return nil
	}
	return c.useKey(c.ring, c.Key.Digest)
}

func (c *Call) useKey(ring *keys.Ring, digest keys.Digest) error {
	if c.ring, c.Key = ring, ring.Find(digest); c.Key == nil {
		return errWrongKey
	}
	c.Caller = c.Key.Caller
	return nil
}

// clientOf names whoever has an IP address and port. One client has a whole /64 of IPv6.
func clientOf(remoteAddress string) string {
	remote, err := netip.ParseAddrPort(remoteAddress)
	if err != nil {
		return "" // a Unix socket, say
	}
	ip := remote.Addr().Unmap()
	if ip.Is4() {
		return ip.String()
	}
	return netip.PrefixFrom(ip, 64).Masked().String()
}

// Salt binds a request's cache_salt, which may be nil, to the call's key. The result may be sent to a
// reward server: it does not give the key's digest away.
func (c *Call) Salt(given *string) *string {
	if c.Key == nil {
		return given
	}
	hash := sha256.New()
	hash.Write(c.Key.Digest[:])
	if given != nil {
		hash.Write([]byte(*given))
	}
	return new(hex.EncodeToString(hash.Sum(nil)))
}
