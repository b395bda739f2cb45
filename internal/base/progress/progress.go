// Package progress shows how far work has got: as bars on a terminal, and as plain lines in a log.
package progress

import (
	"cmp"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/vbauerster/cupwriter"
	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"
	"golang.org/x/term"
)

// Display is an output that several bars share. Any goroutine may use it and its bars.
type Display struct {
	out      io.Writer
	fd       int
	terminal bool

	mu   sync.Mutex
	bars *mpb.Progress // nil unless a bar is open on a terminal
	open int
}

// New gives a display on out, which shows nothing if out is nil.
func New(out io.Writer) *Display {
	d := &Display{out: cmp.Or(out, io.Discard)}
	if file, isFile := out.(interface{ Fd() uintptr }); isFile {
		d.fd = int(file.Fd())
		d.terminal = term.IsTerminal(d.fd)
	}
	return d
}

// Note prints a line above any bars.
func (d *Display) Note(format string, args ...any) {
	d.mu.Lock()
	defer d.mu.Unlock()
	out := d.out
	if d.bars != nil {
		out = d.bars
	}
	fmt.Fprintf(out, format+"\n", args...)
}

// Bar counts items up to a known total.
type Bar struct {
	display      *Display
	name, unit   string
	first, total int64 // first is the count at the start
	isTransfer   bool
	began        time.Time
	done, failed atomic.Int64

	drawn   *mpb.Bar      // nil in a log
	nextLog time.Duration // since began
}

// Start opens a bar on a display of its own. The unit is a plural, such as "requests". Without one,
// the bar shows a percentage.
func Start(out io.Writer, name string, total int, unit string) *Bar {
	return New(out).start(&Bar{name: name, unit: unit, total: int64(total)})
}

// Transfer opens a bar for a file of which some bytes have already arrived. A file below 1 MiB is not shown.
func (d *Display) Transfer(name string, arrived, size int64) *Bar {
	if size < 1<<20 {
		d = New(nil)
	}
	return d.start(&Bar{name: name, first: arrived, total: size, isTransfer: true})
}

func (d *Display) start(b *Bar) *Bar {
	b.display, b.began, b.nextLog = d, time.Now(), 5*time.Second
	b.done.Store(b.first)
	d.mu.Lock()
	defer d.mu.Unlock()
	if !d.terminal {
		b.log()
		return b
	}
	if d.open++; d.open == 1 {
		console := cupwriter.New(d.out, false)
		console.SetTermFd(d.fd) // out may only wrap the file
		d.bars = mpb.New(mpb.WithConsoleWriter(console), mpb.WithWidth(30), mpb.WithRefreshRate(250*time.Millisecond))
	}
	b.drawn = d.bars.AddBar(0, mpb.PrependDecorators(decor.Name(b.name, decor.WCSyncSpaceR)),
		mpb.AppendDecorators(decor.Any(func(decor.Statistics) string { return b.status() })))
	b.drawn.SetTotal(b.total, false) // so that only Finish ends it
	b.drawn.SetCurrent(b.first)
	return b
}

// Finish wipes the bar from a terminal. A transfer's stays.
func (b *Bar) Finish() {
	if b.drawn == nil {
		return
	}
	b.drawn.Abort(!b.isTransfer)
	d := b.display
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.open--; d.open == 0 {
		d.bars.Wait()
		d.bars = nil
	}
}

// Add counts one item.
func (b *Bar) Add(failed bool) {
	if failed {
		b.failed.Add(1)
	}
	b.Advance(1)
}

// Set moves the count to done, which is lower if a transfer starts again. Calls must not overlap.
func (b *Bar) Set(done int64) { b.Advance(int(done - b.done.Load())) }

// Advance counts items that went well. A log gets a line at intervals that double up to a minute,
// and one when a percentage reaches 100.
func (b *Bar) Advance(items int) {
	b.display.mu.Lock()
	defer b.display.mu.Unlock()
	done := b.done.Add(int64(items))
	if b.drawn != nil {
		b.drawn.SetCurrent(done)
	} else if elapsed := time.Since(b.began); elapsed >= b.nextLog || b.unit == "" && done == b.total {
		b.nextLog = elapsed + min(elapsed, time.Minute)
		b.log()
	}
}

func (b *Bar) log() { fmt.Fprintf(b.display.out, "%s: %s\n", b.name, b.status()) }

func (b *Bar) status() string {
	done := b.done.Load()
	text := fmt.Sprintf("%d%%", 100*done/max(b.total, 1))
	if b.isTransfer {
		text += " of " + Megabytes(b.total)
	} else if b.unit != "" {
		text = fmt.Sprintf("%d of %d %s", done, b.total, b.unit)
	}
	if failed := b.failed.Load(); failed > 0 {
		text += fmt.Sprintf(", %d failed", failed)
	}
	if done > b.first && done < b.total {
		left := time.Duration(float64(time.Since(b.began)) * float64(b.total-done) / float64(done-b.first))
		text += fmt.Sprintf(", about %v left", left.Round(time.Second))
	}
	return text
}

// Megabytes formats a size, such as "1.5 MB".
func Megabytes(bytes int64) string { return fmt.Sprintf("%.1f MB", float64(bytes)/1e6) }
