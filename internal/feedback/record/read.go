package record

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
)

// Reading is what a pass over the files of one kind found.
type Reading struct {
	Files int
	Lines int // those that were neither torn nor damaged
	// Torn counts last lines that a server had not finished.
	Torn int
	// Damaged counts the other lines that were skipped, of which FirstDamaged has a few, as FILE:LINE.
	Damaged      int
	FirstDamaged []string
}

var (
	errDamaged = errors.New("the line is damaged")
	errCutOff  = fmt.Errorf("%w: its JSON does not end", errDamaged)
)

// Choices visits each piece of feedback, until visit fails.
func (s *Snapshot) Choices(ctx context.Context, visit func(*Choice) error) (Reading, error) {
	return s.read(ctx, Feedback, func(line []byte) error {
		var c Choice
		if err := decodeLine(line, &c); err != nil {
			return err
		}
		among, between := c.ID != "" && c.Chosen != nil, c.Winner != "" && c.Loser != ""
		if among == between {
			return errDamaged
		}
		return visit(&c)
	})
}

// Calls visits each call that is wanted, until visit fails. The others are not decoded, if they are as a server wrote them.
func (s *Snapshot) Calls(ctx context.Context, wanted func(id string, input int) bool, visit func(*Call) error) (Reading, error) {
	return s.read(ctx, Calls, func(line []byte) error {
		if id, input, ok := peekCall(line); ok && !wanted(id, input) {
			return nil
		}
		var c Call
		switch err := decodeLine(line, &c); {
		case err != nil:
			return err
		case c.ID == "" || c.Returned < 0:
			return errDamaged
		case !wanted(c.ID, c.Input):
			return nil
		}
		return visit(&c)
	})
}

var callStart = fmt.Appendf(nil, `{"format":%d,"id":"`, Format)

// peekCall reads the start of a line that looks whole, and has no other line run into it.
func peekCall(line []byte) (id string, input int, ok bool) {
	rest, starts := bytes.CutPrefix(line, callStart)
	if !starts || !bytes.HasSuffix(rest, []byte("}\n")) || bytes.Contains(rest, callStart) {
		return "", 0, false
	}
	name, rest, _ := bytes.Cut(rest, []byte(`","input":`))
	number, _, _ := bytes.Cut(rest, []byte(","))
	input, err := strconv.Atoi(string(number))
	return string(name), input, err == nil && !bytes.ContainsAny(name, `"\`)
}

type versioned interface{ version() int }

func (c *Call) version() int   { return c.Format }
func (c *Choice) version() int { return c.Format }

func decodeLine(line []byte, into versioned) error {
	err := json.Unmarshal(line, into)
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return errCutOff
	}
	format := into.version()
	if err != nil { // a later format may give the other keys other types
		var head struct {
			Format int `json:"format"`
		}
		if json.Unmarshal(line, &head) != nil {
			return errDamaged
		}
		format = head.Format
	}
	if format > Format {
		return fmt.Errorf("the line has format %d, and this penstock reads only up to %d: use a later release", format, Format)
	}
	if err != nil || format < 1 {
		return errDamaged
	}
	return nil
}

func (s *Snapshot) read(ctx context.Context, kind Kind, take func(line []byte) error) (r Reading, _ error) {
	lines := lineReader{Reader: bufio.NewReaderSize(nil, 256<<10)}
	for _, f := range s.files[kind] {
		if err := r.readFile(ctx, f, &lines, take); err != nil {
			return r, fmt.Errorf("at %q: %w", f.name, err)
		}
		r.Files++
	}
	if r.Lines == 0 && r.Damaged > 0 {
		return r, fmt.Errorf("no line of the %s files is as a server writes it; the first is %q", kind, r.FirstDamaged[0])
	}
	return r, nil
}

func (r *Reading) readFile(ctx context.Context, f listedFile, lines *lineReader, take func(line []byte) error) error {
	file, err := f.open()
	if err != nil {
		return err
	}
	defer file.Close()
	text := io.LimitReader(file, f.size)
	if strings.HasSuffix(f.name, ".gz") {
		if text, err = gzip.NewReader(text); err != nil {
			return fmt.Errorf("cannot unzip it: %w", err)
		}
	}
	lines.Reset(text)
	for number := 1; ctx.Err() == nil; number++ {
		line, err := lines.next()
		last := errors.Is(err, io.EOF)
		if err != nil && !last {
			return fmt.Errorf("cannot read line %d: %w", number, err)
		}
		if len(bytes.TrimSpace(line)) > 0 {
			if err := r.count(take(line), last, f.name, number); err != nil {
				return fmt.Errorf("line %d: %w", number, err)
			}
		}
		if last {
			return nil
		}
	}
	return context.Cause(ctx)
}

// count takes what became of a line, and returns an error that must end the pass.
func (r *Reading) count(outcome error, last bool, file string, line int) error {
	const maxNamed = 5
	switch {
	case outcome == nil:
		r.Lines++
	case !errors.Is(outcome, errDamaged):
		return outcome
	case last && errors.Is(outcome, errCutOff):
		r.Torn++
	default:
		if r.Damaged++; r.Damaged <= maxNamed {
			r.FirstDamaged = append(r.FirstDamaged, fmt.Sprint(file, ":", line))
		}
	}
	return nil
}

// lineReader reads lines of any length.
type lineReader struct {
	*bufio.Reader
	line []byte
}

// next gives a line with its ending, and without a byte order mark. The next call overwrites it.
func (l *lineReader) next() ([]byte, error) {
	for l.line = l.line[:0]; ; {
		part, err := l.ReadSlice('\n')
		if l.line = append(l.line, part...); !errors.Is(err, bufio.ErrBufferFull) {
			return bytes.TrimPrefix(l.line, []byte("\uFEFF")), err
		}
	}
}
