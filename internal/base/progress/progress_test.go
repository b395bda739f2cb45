package progress

import (
	"io"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/creack/pty"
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

func TestAResumedTransferInALog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log strings.Builder
		display := New(&log)
		display.Transfer("config", 0, 100).Set(100)
		bar := display.Transfer("weights", 5e6, 10e6)
		defer bar.Finish()
		time.Sleep(10 * time.Second)
		bar.Set(6e6)
		bar.Set(10e6)
		if want := "weights: 50% of 10.0 MB\nweights: 60% of 10.0 MB, about 40s left\nweights: 100% of 10.0 MB\n"; log.String() != want {
			t.Errorf("got %q", log.String())
		}
	})
}

func TestOnlyTransfersStayOnATerminal(t *testing.T) {
	screen, terminal, err := pty.Open()
	if err != nil {
		t.Skip(err)
	}
	defer screen.Close()
	if err := pty.Setsize(terminal, &pty.Winsize{Rows: 24, Cols: 100}); err != nil {
		t.Fatal(err)
	}
	go func() {
		defer terminal.Close()
		display := New(struct{ *os.File }{terminal}) // as a log's queue wraps it
		first, second := display.Transfer("first", 0, 2e6), display.Transfer("second", 0, 3e6)
		display.Note("between")
		first.Set(2e6)
		first.Finish()
		second.Set(3e6)
		second.Finish()
		display.Note("after")
		Start(terminal, "counting", 3, "sheep").Finish()
	}()
	shown, _ := io.ReadAll(screen) // which ends in an error on Linux
	for _, want := range []string{"between", "100% of 2.0 MB", "100% of 3.0 MB", "=>]", "after"} {
		if !strings.Contains(string(shown), want) {
			t.Errorf("%q is not in %q", want, shown)
		}
	}
	const eraseBelow = "\x1b[J"
	if strings.LastIndex(string(shown), "sheep") > strings.LastIndex(string(shown), eraseBelow) {
		t.Errorf("the count was not wiped: %q", shown)
	}
}
