// Package progress shows how far a batch of work is: as a bar on a terminal, and as plain lines in a log.
package progress

import (
	"fmt"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"
	"golang.org/x/term"
)

// Bar counts items up to a known total. Any goroutine may add to it.
type Bar struct {
	unit         string
	total        int64
	began        time.Time
	done, failed atomic.Int64
	show         func(items int)
	finish       func()
}

// Start shows nothing if out is nil. The unit is a plural, such as "requests". Without one, the
// work is shown as a percentage, which a log follows to the end.
func Start(out io.Writer, name string, total int, unit string) *Bar {
	p := &Bar{unit: unit, total: int64(total), began: time.Now(), show: func(int) {}, finish: func() {}}
	if file, ok := out.(*os.File); ok && term.IsTerminal(int(file.Fd())) {
		bars := mpb.New(mpb.WithOutput(out), mpb.WithWidth(30), mpb.WithRefreshRate(250*time.Millisecond))
		bar := bars.AddBar(0, mpb.PrependDecorators(decor.Name(name+" ")),
			mpb.AppendDecorators(decor.Any(func(decor.Statistics) string { return p.status() })))
		bar.SetTotal(p.total, false) // it never completes, so that finish can always wipe it
		p.show = bar.IncrBy
		p.finish = func() { bar.Abort(true); bars.Wait() }
	} else if out != nil {
		fmt.Fprintf(out, "%s: %s\n", name, p.status())
		var mu sync.Mutex
		shown, due := 0, 5*time.Second // soon at first, so that a long run says so
		p.show = func(items int) {
			mu.Lock()
			defer mu.Unlock()
			shown += items
			if elapsed := time.Since(p.began); elapsed >= due || unit == "" && shown == total {
				due = elapsed + min(elapsed, time.Minute)
				fmt.Fprintf(out, "%s: %s\n", name, p.status())
			}
		}
	}
	return p
}

// Finish wipes the bar.
func (p *Bar) Finish() { p.finish() }

// Add counts one item.
func (p *Bar) Add(failed bool) {
	if failed {
		p.failed.Add(1)
	}
	p.Advance(1)
}

// Advance counts items that went well.
func (p *Bar) Advance(items int) {
	p.done.Add(int64(items))
	p.show(items)
}

func (p *Bar) status() string {
	done := p.done.Load()
	text := fmt.Sprintf("%d of %d %s", done, p.total, p.unit)
	if p.unit == "" {
		text = fmt.Sprintf("%d%%", 100*done/max(p.total, 1))
	}
	if failed := p.failed.Load(); failed > 0 {
		text += fmt.Sprintf(", %d failed", failed)
	}
	if done > 0 && done < p.total {
		left := time.Duration(float64(time.Since(p.began)) * float64(p.total-done) / float64(done))
		text += fmt.Sprintf(", about %v left", left.Round(time.Second))
	}
	return text
}
