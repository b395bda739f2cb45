package jinja

import (
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/cases"
	"golang.org/x/text/language"
)

// Python's classes of characters, and its changes of case, which may change a string's length.

func isSpace(c rune) bool        { return unicode.IsSpace(c) || '\x1c' <= c && c <= '\x1f' }
func isWord(c rune) bool         { return !isSpace(c) }
func isAlphanumeric(c rune) bool { return unicode.IsLetter(c) || unicode.IsNumber(c) }
func isLower(c rune) bool        { return unicode.In(c, unicode.Ll, unicode.Other_Lowercase) }
func isUpper(c rune) bool        { return unicode.In(c, unicode.Lu, unicode.Other_Uppercase) }
func isCased(c rune) bool        { return isLower(c) || isUpper(c) || unicode.IsTitle(c) }

func startsName(c rune) bool {
	return c == '_' || unicode.IsLetter(c) || unicode.In(c, unicode.Nl, unicode.Other_ID_Start)
}

func continuesName(c rune) bool {
	return startsName(c) || unicode.In(c, unicode.Nd, unicode.Mn, unicode.Mc, unicode.Pc, unicode.Other_ID_Continue)
}

// every returns a test that a string is not empty and has only characters of a class.
func every(class func(rune) bool) func(string) bool {
	return func(s string) bool { return s != "" && strings.TrimLeftFunc(s, class) == "" }
}

func isASCII(s string) bool {
	for i := range len(s) {
		if s[i] >= utf8.RuneSelf {
			return false
		}
	}
	return true
}

func isIdentifier(s string) bool {
	return every(startsName)(substring(s, 0, 1)) && every(continuesName)(s)
}

func isDigits(s string) bool  { return everyKnown("isdigit", s, unicode.Nd, unicode.No) }
func isNumeric(s string) bool { return everyKnown("isnumeric", s, unicode.N, unicode.Han) }

// everyKnown is every for a Python class that has all of class and an unknown part of some, for which Go has no table.
// It fails if the answer depends on that part.
func everyKnown(name, s string, class, some *unicode.RangeTable) bool {
	if every(func(c rune) bool { return unicode.Is(class, c) })(s) {
		return true
	}
	if every(func(c rune) bool { return unicode.In(c, class, some) })(s) {
		unsupported("%s of %.20q", name, s)
	}
	return false
}

func onlyCase(s string, class func(rune) bool) bool {
	return strings.ContainsFunc(s, class) && !strings.ContainsFunc(s, func(c rune) bool { return isCased(c) && !class(c) })
}

func isLowerCase(s string) bool { return onlyCase(s, isLower) }
func isUpperCase(s string) bool { return onlyCase(s, isUpper) }

func isTitleCase(s string) bool {
	inWord := false
	for _, c := range s {
		if isCased(c) && isLower(c) != inWord {
			return false
		}
		inWord = isCased(c)
	}
	return strings.ContainsFunc(s, isCased)
}

// casePrice is the price of each byte for lower and upper.
func casePrice(s string) int { return either(isASCII(s), decodeSteps, lookupSteps) }

func lower(s string) string {
	if isASCII(s) {
		return strings.ToLower(s)
	}
	return cases.Lower(language.Und).String(s)
}

func upper(s string) string {
	if isASCII(s) {
		return strings.ToUpper(s)
	}
	return cases.Upper(language.Und).String(s)
}

func casefold(s string) string {
	return strings.Map(func(c rune) rune { // Cherokee folds to its capitals, which x/text gets wrong
		return either(unicode.Is(unicode.Cherokee, c), unicode.ToUpper(c), c)
	}, cases.Fold().String(s))
}

// recase replaces each character with the result of other or, if that is empty, with its lower case. It lowers s as a
// whole, since a sigma's form depends on its neighbours.
func recase(s string, other func(previous, c rune) string) string {
	var b strings.Builder
	rest, previous := lower(s), rune(-1)
	for _, c := range s {
		lowered := substring(rest, 0, either(c == 'İ', 2, 1)) // only İ lowers to two characters
		text := other(previous, c)
		b.WriteString(either(text == "", lowered, text))
		rest, previous = rest[len(lowered):], c
	}
	return b.String()
}

func titleOf(c rune, wanted bool) string {
	switch {
	case !wanted || !isCased(c):
		return ""
	case c < utf8.RuneSelf:
		return upper(string(c))
	}
	return cases.Title(language.Und).String(string(c))
}

func capitalize(s string) string {
	return recase(s, func(previous, c rune) string { return titleOf(c, previous < 0) })
}

func title(s string) string {
	return recase(s, func(previous, c rune) string { return titleOf(c, !isCased(previous)) })
}

func swapCase(s string) string {
	return recase(s, func(_, c rune) string {
		if isLower(c) {
			return upper(string(c))
		}
		return either(isUpper(c), "", string(c))
	})
}
