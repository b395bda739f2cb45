//go:build slow

package server

import "testing"

// Only a full burst of waiting requests shows what the heap's gaps cost.
func TestSlowAWaitingRequestIsSmallInABurst(t *testing.T) { checkWaitingRequests(t, burstSize) }
