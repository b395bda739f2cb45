package ptx

import (
	"fmt"
	"strconv"
	"strings"
)

// scanner splits the source into words and punctuation. After an error it gives only empty tokens, as it does
// at the end, so the parser need look for errors only in its loops.
type scanner struct {
	source      string
	token       string // the next one
	start, line int    // of token
	err         error
}

func (s *scanner) failf(format string, args ...any) {
	if s.err == nil {
		s.err = fmt.Errorf("PTX line %d: %s", s.line, fmt.Sprintf(format, args...))
	}
	s.token, s.start = "", len(s.source)
}

// take returns the next token and moves past it.
func (s *scanner) take() string {
	taken := s.token
	s.start += len(taken)
	s.skipBlanks()
	rest, n := s.source[s.start:], 0
	for n < len(rest) {
		if strings.HasPrefix(rest[n:], "::") {
			n += 2
		} else if inWord(rest[n]) {
			n++
		} else {
			break
		}
	}
	s.token = rest[:min(max(n, 1), len(rest))]
	return taken
}

func (s *scanner) skipBlanks() {
	for s.start < len(s.source) {
		rest := s.source[s.start:]
		skipped := rest[:1]
		if strings.HasPrefix(rest, "//") {
			skipped, _, _ = strings.Cut(rest, "\n")
		} else if rest[0] > ' ' {
			return
		}
		if skipped == "\n" {
			s.line++
		}
		s.start += len(skipped)
	}
}

func inWord(c byte) bool {
	return 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || isDigit(c) || c == '_' || c == '$' || c == '%' || c == '.'
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

func (s *scanner) accept(token string) bool {
	if s.token != token {
		return false
	}
	s.take()
	return true
}

func (s *scanner) expect(token string) {
	if !s.accept(token) {
		s.failf("expected %q, found %q", token, s.token)
	}
}

// before reports whether there is more to read ahead of the closing token, and otherwise takes that.
func (s *scanner) before(closing string) bool {
	if s.token == "" {
		s.expect(closing)
		return false
	}
	return !s.accept(closing)
}

func (s *scanner) skipStatement() {
	for s.before(";") {
		s.take()
	}
}

// number reads an integer, or the bits of a float written as 0f3F800000.
func (s *scanner) number() uint64 {
	if s.accept("-") {
		return -s.number()
	}
	text := strings.TrimSuffix(s.token, "U")
	if strings.HasPrefix(text, "0f") || strings.HasPrefix(text, "0F") {
		text = "0x" + text[2:]
	}
	value, err := strconv.ParseUint(text, 0, 64)
	if err != nil {
		s.failf("unsupported number %q", s.token)
	}
	s.take()
	return value
}

// typeBits reads a type such as .b32.
func (s *scanner) typeBits() int {
	bits, ok := typeBits[s.token]
	if !ok {
		s.failf("unsupported type %q", s.token)
	}
	s.take()
	return bits
}

var typeBits = map[string]int{
	".pred": 1,
	".b8":   8, ".u8": 8, ".s8": 8,
	".b16": 16, ".u16": 16, ".s16": 16, ".f16": 16,
	".b32": 32, ".u32": 32, ".s32": 32, ".f32": 32,
	".b64": 64, ".u64": 64, ".s64": 64, ".f64": 64,
}
