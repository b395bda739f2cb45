package progress

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestAPercentageInALog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log strings.Builder
		bar := Start(&log, "rounding", 40e9, "")
		defer bar.Finish()
		time.Sleep(50 * time.Second)
		for range 4 {
			bar.Advance(10e9)
		}
		if want := "rounding: 0%\nrounding: 25%, about 2m30s left\nrounding: 100%\n"; log.String() != want {
			t.Errorf("got %q", log.String())
		}
	})
}
