package jinja

import (
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"
)

type tokenKind int

const (
	symbolToken  tokenKind = iota // an operator, a bracket, or an end of a tag
	nameToken                     // keywords too
	literalToken                  // a string or a number
	textToken                     // what lies between tags
	endToken
)

type token struct {
	kind  tokenKind
	text  string
	value any // a literal's
	line  int
}

var (
	tagStart = regexp.MustCompile(`\{[{%#][-+]?`)
	rawStart = regexp.MustCompile(`^\s*raw\s*-?%\}`)
	rawEnd   = regexp.MustCompile(`(\{%[-+]?)\s*endraw\s*([-+]?%\})`)
	floats   = regexp.MustCompile(`^(?i)\d+(_\d+)*((\.\d+(_\d+)*)?e[-+]?\d+(_\d+)*|\.\d+(_\d+)*)`)
	integers = regexp.MustCompile(`^(?i)(0b(_?[01])+|0o(_?[0-7])+|0x(_?[\da-f])+|[1-9](_?\d)*|0(_?0)*)`)
	escapes  = regexp.MustCompile(`(?s)\\([0-7]{1,3}|x.{0,2}|u.{0,4}|U.{0,8}|.)`)
)

type lexer struct {
	rest        string
	line        int
	atLineStart bool
	tokens      []token
}

func (l *lexer) scan(source string) []token {
	// Jinja reads every kind of line ending as a newline, and drops a final one.
	source = strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(source)
	l.rest, l.atLineStart = strings.TrimSuffix(source, "\n"), true
	for {
		at := tagStart.FindStringIndex(l.rest)
		if at == nil {
			l.emit(textToken, len(l.rest), nil)
			return append(l.tokens, token{kind: endToken, line: l.line})
		}
		opening := l.rest[at[0]:at[1]]
		l.text(at[0], opening)
		switch {
		case opening[1] == '#':
			l.comment(len(opening))
		case opening[1] == '%' && rawStart.MatchString(l.rest[len(opening):]):
			l.raw()
		default:
			l.tag(opening)
		}
	}
}

func (l *lexer) take(n int) string {
	text := l.rest[:n]
	if n > 0 {
		l.rest, l.line, l.atLineStart = l.rest[n:], l.line+strings.Count(text, "\n"), text[n-1] == '\n'
	}
	return text
}

func (l *lexer) emit(kind tokenKind, n int, value any) {
	l.tokens = append(l.tokens, token{kind, l.rest[:n], value, l.line})
	l.take(n)
}

func (l *lexer) skipSpace() { l.take(len(l.rest) - len(strings.TrimLeftFunc(l.rest, isSpace))) }

// text emits the n bytes before a tag, without the white space that the tag's opening strips.
func (l *lexer) text(n int, opening string) {
	kept := len(strings.TrimRightFunc(l.rest[:n], isSpace))
	lineStart := strings.LastIndexByte(l.rest[:n], '\n') + 1
	switch {
	case strings.HasSuffix(opening, "-"):
	case (opening == "{%" || opening == "{#") && kept <= lineStart && (lineStart > 0 || l.atLineStart):
		kept = lineStart
	default:
		kept = n
	}
	l.emit(textToken, kept, nil)
	l.take(n - kept)
}

// trimAfter skips the space that a tag's closing strips.
func (l *lexer) trimAfter(closing string) {
	if closing[0] == '-' {
		l.skipSpace()
	} else if (closing == "%}" || closing == "#}") && strings.HasPrefix(l.rest, "\n") {
		l.take(1)
	}
}

func (l *lexer) comment(opening int) {
	body, _, found := strings.Cut(l.rest[opening:], "#}")
	if !found {
		fail("the comment has no end")
	}
	closing := "#}"
	if strings.HasSuffix(body, "-") || strings.HasSuffix(body, "+") {
		closing = body[len(body)-1:] + closing
	}
	l.take(opening + len(body) + 2)
	l.trimAfter(closing)
}

func (l *lexer) raw() {
	if strings.HasSuffix(l.take(strings.Index(l.rest, "%}")+2), "-%}") {
		l.skipSpace()
	}
	at := rawEnd.FindStringSubmatchIndex(l.rest)
	if at == nil {
		fail("raw has no endraw")
	}
	closing := l.rest[at[4]:at[5]]
	l.text(at[0], l.rest[at[2]:at[3]])
	l.take(at[1] - at[0])
	l.trimAfter(closing)
}

func (l *lexer) tag(opening string) {
	end, closings := "}}", []string{"}}", "-}}"}
	if opening[1] == '%' {
		end, closings = "%}", []string{"%}", "-%}", "+%}"}
	}
	l.emit(symbolToken, 2, nil)
	l.take(len(opening) - 2)
	for braces := 0; ; { // within a dict, }} ends no tag
		if l.skipSpace(); l.rest == "" {
			return
		}
		for _, closing := range closings {
			if braces <= 0 && strings.HasPrefix(l.rest, closing) {
				l.take(len(closing) - len(end))
				l.emit(symbolToken, len(end), nil)
				l.trimAfter(closing)
				return
			}
		}
		switch l.rest[0] {
		case '{':
			braces++
		case '}':
			braces--
		}
		l.word()
	}
}

// word emits one token of an expression.
func (l *lexer) word() {
	c, _ := utf8.DecodeRuneInString(l.rest)
	switch {
	case c == '"' || c == '\'':
		l.quoted()
	case '0' <= c && c <= '9':
		l.number()
	case startsName(c):
		n := len(l.rest) - len(strings.TrimLeftFunc(l.rest, continuesName))
		if n > maxName {
			fail("a name is longer than %d bytes", maxName)
		}
		l.emit(nameToken, n, nil)
	case strings.ContainsRune("+-*/%~[](){}<>=!.:|,", c):
		switch l.rest[:min(2, len(l.rest))] {
		case "//", "**", "==", "!=", "<=", ">=":
			l.emit(symbolToken, 2, nil)
		default:
			l.emit(symbolToken, 1, nil)
		}
	default:
		fail("unexpected character %q", c)
	}
}

func (l *lexer) number() {
	afterDot := l.tokens[len(l.tokens)-1].text == "." // as in pairs.0.1
	if text := floats.FindString(l.rest); text != "" && !afterDot {
		f, _ := strconv.ParseFloat(text, 64) // an overflow gives infinity
		l.emit(literalToken, len(text), f)
		return
	}
	text := integers.FindString(l.rest)
	n, err := strconv.ParseInt(text, 0, 64)
	if err != nil {
		overflow()
	}
	l.emit(literalToken, len(text), int(n))
}

func (l *lexer) quoted() {
	for i := 1; i < len(l.rest); i++ {
		switch l.rest[i] {
		case '\\':
			i++
		case l.rest[0]:
			l.emit(literalToken, i+1, escapes.ReplaceAllStringFunc(l.rest[1:i], unescape))
			return
		}
	}
	fail("the string has no end")
}

func unescape(escape string) string {
	c, _ := utf8.DecodeRuneInString(escape[1:])
	switch i := strings.IndexRune(`abfnrtv\'"`, c); {
	case i >= 0:
		return "\a\b\f\n\r\t\v\\'\""[i : i+1]
	case c == '\n':
		return ""
	case '0' <= c && c <= '7':
		n, _ := strconv.ParseInt(escape[1:], 8, 32)
		return string(rune(n))
	case c == 'x' || c == 'u' || c == 'U' || c == 'N':
		value, _, _, err := strconv.UnquoteChar(escape, 0)
		if err != nil {
			unsupported("the escape %s", escape)
		}
		return string(value)
	case c >= utf8.RuneSelf: // Jinja escapes the character first, and the two backslashes become one
		return escapeRune(c)
	}
	return escape
}
