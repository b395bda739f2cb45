// Package progress shows how far a batch of work is: as a bar on a terminal, and as plain lines in a log.
package progress

import (
	"fmt"
	"io"
	"os"
	"sync/atomic"
	"time"

	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"
	"golang.org/x/term"
)

// Bar counts items up to a known total.
type Bar struct {
	unit         string
	total        int64
	began        time.Time
	done, failed atomic.Int64
	show, finish func()
}

// Start shows nothing if out is nil. The unit is a plural, such as "requests".
func Start(out io.Writer, name string, total int, unit string) *Bar {
	p := &Bar{unit: unit, total: int64(total), began: time.Now(), show: func() {}, finish: func() {}}
	if file, ok := out.(*os.File); ok && term.IsTerminal(int(file.Fd())) {
		bars := mpb.New(mpb.WithOutput(out), mpb.WithWidth(30), mpb.WithRefreshRate(250*time.Millisecond))
		bar := bars.AddBar(0, mpb.PrependDecorators(decor.Name(name+" ")),
			mpb.AppendDecorators(decor.Any(func(decor.Statistics) string { return p.status() })))
		bar.SetTotal(p.total, false) // it never completes, so that finish can always wipe it
		p.show = bar.Increment
		p.finish = func() { bar.Abort(true); bars.Wait() }
	} else if out != nil {
		fmt.Fprintf(out, "%s: %s\n", name, p.status())
		due := 5 * time.Second
		p.show = func() {
			if elapsed := time.Since(p.began); elapsed >= due {
				due = elapsed + min(elapsed, time.Minute)
				fmt.Fprintf(out, "%s: %s\n", name, p.status())
			}
		}
	}
	return p
}

// Finish wipes the bar.
func (p *Bar) Finish() { p.finish() }

// Add is for one goroutine at a time.
func (p *Bar) Add(failed bool) {
	if p.done.Add(1); failed {
		p.failed.Add(1)
	}
	p.show()
}

func (p *Bar) status() string {
	done := p.done.Load()
	text := fmt.Sprintf("%d of %d %s", done, p.total, p.unit)
	if failed := p.failed.Load(); failed > 0 {
		text += fmt.Sprintf(", %d failed", failed)
	}
	if done > 0 && done < p.total {
		left := time.Since(p.began) / time.Duration(done) * time.Duration(p.total-done)
		text += fmt.Sprintf(", about %v left", left.Round(time.Second))
	}
	return text
}
