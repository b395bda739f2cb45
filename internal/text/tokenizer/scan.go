package tokenizer

import (
	"cmp"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/penstock-llm/penstock/internal/text/meter"
)

// The commonest patterns. They are scanned by hand, which is several times faster than the
// regular expression engine, and needs no copy of the text.
const (
	anyNumber = `\p{N}`
	// byteLevelWords is GPT-2's pattern, which the ByteLevel pre-tokenizer implies.
	byteLevelWords = `'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+`
	llama3Words    = `(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`
	qwen2Words     = `(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`
	tekkenWords    = endsLower + `|` + endsUpper + `|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+`
	o200kWords     = endsLower + `(?i:'s|'t|'re|'ve|'m|'ll|'d)?|` + endsUpper + `(?i:'s|'t|'re|'ve|'m|'ll|'d)?|` +
		`\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+`

	endsLower = `[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+`
	endsUpper = `[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*`
)

var scanners = map[string]pattern{
	anyNumber:      scanNumbers,
	byteLevelWords: scanWords(byteLevelWord),
	llama3Words:    scanWords(func(text string) int { return llama3Word(text, 3) }),
	qwen2Words:     scanWords(func(text string) int { return llama3Word(text, 1) }),
	tekkenWords:    scanWords(tekkenWord),
	o200kWords:     scanWords(o200kWord),
}

type class uint8

const (
	classOther class = iota
	classLetter
	classNumber
	classSpace
	classEnd // of the text
)

func classOf(r rune) class {
	switch {
	case unicode.IsLetter(r):
		return classLetter
	case unicode.IsNumber(r):
		return classNumber
	case unicode.IsSpace(r):
		return classSpace
	}
	return classOther
}

var asciiClasses = func() (classes [utf8.RuneSelf]class) {
	for r := range classes {
		classes[r] = classOf(rune(r))
	}
	return classes
}()

// classAt returns the class of the character at an offset, and where the next one starts.
func classAt(text string, at int) (_ class, next int) {
	if at == len(text) {
		return classEnd, at
	}
	r, size := utf8.DecodeRuneInString(text[at:])
	if r < utf8.RuneSelf {
		return asciiClasses[r], at + 1
	}
	return classOf(r), at + size
}

// endOfRun returns the end of the run of class c that starts at an offset.
func endOfRun(text string, at int, c class) int {
	for {
		for at < len(text) && text[at] < utf8.RuneSelf {
			if asciiClasses[text[at]] != c {
				return at
			}
			at++
		}
		found, next := classAt(text, at)
		if found != c {
			return at
		}
		at = next
	}
}

func scanNumbers(m *meter.Meter, text string, yield func(start, end int) error) error {
	for at, r := range text {
		if r < utf8.RuneSelf && asciiClasses[r] != classNumber {
			continue
		}
		if err := m.Spend(lookupSteps); err != nil {
			return err
		}
		if !unicode.IsNumber(r) {
			continue
		}
		if err := yield(at, at+utf8.RuneLen(r)); err != nil {
			return err
		}
	}
	return nil
}

// scanWords returns a pattern whose matches cover the whole text. wordLength measures the match at the start of a text.
func scanWords(wordLength func(text string) int) pattern {
	return func(_ *meter.Meter, text string, yield func(start, end int) error) error {
		for start := 0; start < len(text); {
			end := start + wordLength(text[start:])
			if err := yield(start, end); err != nil {
				return err
			}
			start = end
		}
		return nil
	}
}

func byteLevelWord(text string) int {
	if n := contraction(text, func(a, b string) bool { return a == b }); n > 0 {
		return n
	}
	start := 0
	if text[0] == ' ' {
		start = 1
	}
	if c, next := classAt(text, start); c != classSpace && c != classEnd {
		return endOfRun(text, next, c)
	}
	return spacesBeforeWord(text, endOfRun(text, 0, classSpace))
}

// llama3Word measures a match of llama3Words, in which a number has at most digits digits.
func llama3Word(text string, digits int) int {
	if n := contraction(text, strings.EqualFold); n > 0 {
		return n
	}
	if c, next := classAt(text, lettersStart(text)); c == classLetter {
		return endOfRun(text, next, classLetter)
	}
	return nonLetters(text, digits, "\r\n")
}

func tekkenWord(text string) int {
	if end := casedLetters(text); end > 0 {
		return end
	}
	return nonLetters(text, 1, "\r\n/")
}

func o200kWord(text string) int {
	if end := casedLetters(text); end > 0 {
		return end + contraction(text[end:], strings.EqualFold)
	}
	return nonLetters(text, 3, "\r\n/")
}

// lettersStart skips the one space or symbol that may come before a word's letters.
func lettersStart(text string) int {
	if c, next := classAt(text, 0); c != classLetter && c != classNumber && text[0] != '\r' && text[0] != '\n' {
		return next
	}
	return 0
}

// casedLetters measures the match of endsLower, or else endsUpper, at the start of text. It returns 0 if there is none.
func casedLetters(text string) int {
	var start, afterCaseless, afterCapital int
	if first, _ := utf8.DecodeRuneInString(text); !isCaseless(first) {
		start = lettersStart(text)
	}
	for at := start; at < len(text); {
		r, size := utf8.DecodeRuneInString(text[at:])
		switch at += size; {
		case unicode.IsLower(r):
			return len(text) - len(strings.TrimLeftFunc(text[at:], func(r rune) bool { return unicode.IsLower(r) || isCaseless(r) }))
		case isCaseless(r):
			afterCaseless = at
		case unicode.IsLetter(r):
			afterCapital = at
		default:
			return cmp.Or(afterCaseless, afterCapital)
		}
	}
	return cmp.Or(afterCaseless, afterCapital)
}

// isCaseless reports whether the patterns accept r as both upper and lower case.
func isCaseless(r rune) bool {
	return r >= utf8.RuneSelf && unicode.In(r, unicode.Lo, unicode.M, unicode.Lm)
}

// nonLetters measures a number of at most digits digits, or symbols followed by any of trailers, or white space.
func nonLetters(text string, digits int, trailers string) int {
	first, end := classAt(text, 0)
	second, _ := classAt(text, end)
	switch {
	case first == classNumber:
		for range digits - 1 {
			if c, next := classAt(text, end); c == classNumber {
				end = next
			}
		}
		return end
	case first == classOther || second == classOther && text[0] == ' ':
		return len(text) - len(strings.TrimLeft(text[endOfRun(text, end, classOther):], trailers))
	}
	end = endOfRun(text, end, classSpace)
	if lastBreak := strings.LastIndexAny(text[:end], "\r\n"); lastBreak >= 0 {
		return lastBreak + 1
	}
	return spacesBeforeWord(text, end)
}

// contraction measures the 's, 'll or the like that starts text, if there is one.
func contraction(text string, equal func(a, b string) bool) int {
	if !strings.HasPrefix(text, "'") {
		return 0
	}
	for _, ending := range [...]string{"s", "t", "re", "ve", "m", "ll", "d"} {
		end := 1
		for range ending {
			_, end = classAt(text, end)
		}
		if equal(text[1:end], ending) {
			return end
		}
	}
	return 0
}

// spacesBeforeWord is \s+(?!\S)|\s+ for the white space text[:end]: it leaves the last space to a word that follows.
func spacesBeforeWord(text string, end int) int {
	if _, last := utf8.DecodeLastRuneInString(text[:end]); end < len(text) && end > last {
		return end - last
	}
	return end
}
