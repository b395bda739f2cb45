package formatter

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

const (
	botName  = "{bot_name}"
	userName = "{user_name}"
	message  = "{message}"
)

// A caller may send a reward model's templates, and each turn repeats them.
const (
	maxTemplateBytes  = 64 << 10
	maxTemplateBraces = 256
)

// placeholders are those that each template may use.
var placeholders = map[string][]string{
	"memory_template":   {botName, userName, "{memory}"},
	"prompt_template":   {botName, userName, "{prompt}"},
	"bot_template":      {botName, userName, message},
	"user_template":     {botName, userName, message},
	"system_template":   {botName, userName, message},
	"response_template": {botName, userName},
}

type template []element

// element is literal text or a placeholder.
type element struct {
	text        string
	placeholder bool
	raw         bool // a placeholder in whose value special tokens' spellings are tokens
}

var elementPattern = regexp.MustCompile(`\{\{|\}\}|\{[^{}]*\}|[{}]|[^{}]+`)

// CheckTemplate says what is wrong with the template that has this key in a submission, in words
// that follow the key.
func CheckTemplate(key, text string) error {
	_, err := parseTemplate(key, text)
	return err
}

func parseTemplate(key, text string) (t template, _ error) {
	const literalBraces = "write {{ and }} for literal braces"
	if len(text) > maxTemplateBytes || strings.Count(text, "{")+strings.Count(text, "}") > maxTemplateBraces {
		return nil, fmt.Errorf("may have at most %d bytes, and %d braces among them", maxTemplateBytes, maxTemplateBraces)
	}
	for _, s := range elementPattern.FindAllString(valid(text), -1) {
		switch allowed := placeholders[key]; {
		case s == "{{" || s == "}}":
			t = append(t, element{text: s[:1]})
		case s == "{" || s == "}":
			return nil, errors.New("has an unmatched " + s + ": " + literalBraces)
		case s[0] != '{':
			t = append(t, element{text: s})
		case slices.Contains(allowed, s):
			t = append(t, element{text: s, placeholder: true})
		default:
			return nil, fmt.Errorf("has the unknown placeholder %s: it may use %s; %s", s, strings.Join(allowed, ", "), literalBraces)
		}
	}
	if slices.Contains(placeholders[key], message) && !slices.Contains(t, element{text: message, placeholder: true}) {
		return nil, errors.New("has no " + message + ", so the turn's text would be lost: add it where that text goes")
	}
	return t, nil
}
