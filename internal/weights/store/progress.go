package store

import (
	"fmt"
	"io"
	"os"
	"sync"

	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"
	"golang.org/x/term"
)

// quietBelow is the size of files that arrive too quickly to be worth showing.
const quietBelow = 1 << 20

// progress shows transfers as bars on a terminal, and as plain lines in a log.
type progress struct {
	out      io.Writer
	terminal bool

	mu   sync.Mutex
	bars *mpb.Progress // nil until there is a bar, for without one it would swallow notes
}

func newProgress(out io.Writer) *progress {
	if out == nil {
		return &progress{out: io.Discard}
	}
	file, ok := out.(*os.File)
	return &progress{out: out, terminal: ok && term.IsTerminal(int(file.Fd()))}
}

func (p *progress) note(format string, args ...any) {
	p.mu.Lock()
	defer p.mu.Unlock()
	out := p.out
	if p.bars != nil {
		out = p.bars // which prints above the bars
	}
	fmt.Fprintf(out, format+"\n", args...)
}

// finish draws the bars a last time, once every transfer has stopped.
func (p *progress) finish() {
	if p.bars != nil {
		p.bars.Wait()
		p.bars = nil
	}
}

// meter follows one file.
type meter struct {
	set  func(written int64)
	stop func()
}

func (p *progress) start(verb, name string, written, size int64) meter {
	switch {
	case size < quietBelow:
		return meter{set: func(int64) {}, stop: func() {}}
	case p.terminal:
		return p.startBar(name, written, size)
	}
	report := func(written int64) {
		p.note("%s %s: %d%% of %s", verb, name, written*100/size, megabytes(size))
	}
	report(written)
	steps := min(max(size/(25<<20), 1), 10)
	shown := written * steps / size
	return meter{stop: func() {}, set: func(written int64) {
		if step := written * steps / size; step != shown {
			shown = step
			report(written)
		}
	}}
}

func (p *progress) startBar(name string, written, size int64) meter {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.bars == nil {
		p.bars = mpb.New(mpb.WithOutput(p.out), mpb.WithWidth(30))
	}
	bar := p.bars.AddBar(size,
		mpb.PrependDecorators(decor.Name(name, decor.WCSyncSpaceR)),
		mpb.AppendDecorators(
			decor.Counters(decor.SizeB1000(0), "% .0f / % .0f", decor.WCSyncSpace),
			decor.Percentage(decor.WCSyncSpace)))
	bar.SetCurrent(written)
	return meter{set: bar.SetCurrent, stop: func() { bar.Abort(false) }}
}

func megabytes(bytes int64) string { return fmt.Sprintf("%.1f MB", float64(bytes)/1e6) }
