package quantize

import (
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"
	"golang.org/x/term"
)

// progress shows each stage of the work, and the time it has left: as a bar on a terminal, and as
// plain lines in a log.
type progress struct {
	out  io.Writer
	bars *mpb.Progress // nil for a log
}

func newProgress(out io.Writer) *progress {
	if out == nil {
		return &progress{out: io.Discard}
	}
	if file, ok := out.(*os.File); ok && term.IsTerminal(int(file.Fd())) {
		return &progress{bars: mpb.New(mpb.WithOutput(out), mpb.WithWidth(30))}
	}
	return &progress{out: out}
}

// start begins a stage of total units of work. Any goroutine may report some as done.
func (p *progress) start(name string, total int) (done func(units int)) {
	began := time.Now()
	if p.bars != nil {
		bar := p.bars.AddBar(int64(total), mpb.PrependDecorators(decor.Name(name, decor.WCSyncSpaceR)),
			mpb.AppendDecorators(decor.Any(func(s decor.Statistics) string { return status(int(s.Current), total, time.Since(began)) })))
		return bar.IncrBy
	}
	fmt.Fprintf(p.out, "%s: %s\n", name, status(0, total, 0))
	var mu sync.Mutex
	finished, due := 0, 5*time.Second // soon at first, so that a long run says so
	return func(units int) {
		mu.Lock()
		defer mu.Unlock()
		finished += units
		if elapsed := time.Since(began); elapsed >= due || finished == total {
			due = elapsed + min(elapsed, time.Minute)
			fmt.Fprintf(p.out, "%s: %s\n", name, status(finished, total, elapsed))
		}
	}
}

func status(done, total int, elapsed time.Duration) string {
	text := fmt.Sprintf("%d%%", 100*done/total)
	if done == 0 || done == total {
		return text
	}
	left := time.Duration(float64(elapsed) * float64(total-done) / float64(done))
	return fmt.Sprintf("%s, about %v left", text, left.Round(time.Second))
}

func (p *progress) finish() {
	if p.bars != nil {
		p.bars.Shutdown()
	}
}
