package call

import (
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

func TestAClientIsAnAddressOrASlash64(t *testing.T) {
	for remote, want := range map[string]string{
		"192.0.2.1:80": "192.0.2.1", "[::ffff:192.0.2.1]:81": "192.0.2.1",
		"[2001:db8:0:1:a::1]:80": "2001:db8:0:1::/64", "[2001:db8:0:1:b::2]:81": "2001:db8:0:1::/64", "[fe80::1%eth0]:80": "fe80::/64",
		"@": "",
	} {
		testutil.Equal(t, clientOf(remote), want, remote)
	}
}
