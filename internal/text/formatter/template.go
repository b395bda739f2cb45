package formatter

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/penstock-llm/penstock/internal/text/tokenizer"
)

const (
	botName  = "{bot_name}"
	userName = "{user_name}"
	message  = "{message}"
)

// Templates are bounded because a caller may send them, and each turn repeats one.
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

type template struct {
	elements []element
	role     string // the speaker, if the template writes a turn
}

// element is literal text or a placeholder.
type element struct {
	text        string
	placeholder bool
	raw         bool // for a placeholder: its value may spell control tokens
}

var elementPattern = regexp.MustCompile(`\{\{|\}\}|\{[^{}]*\}|[{}]|[^{}]+`)

// CheckTemplate checks the template that has this key in a submission. An error's text is meant to follow the key.
func CheckTemplate(key, text string) error {
	_, err := parseTemplate(key, text)
	return err
}

func parseTemplate(key, text string) (t []element, _ error) {
	const literalBraces = "write {{ and }} for literal braces"
	if len(text) > maxTemplateBytes || strings.Count(text, "{")+strings.Count(text, "}") > maxTemplateBraces {
		return nil, fmt.Errorf("may have at most %d bytes, and %d braces among them", maxTemplateBytes, maxTemplateBraces)
	}
	for _, s := range elementPattern.FindAllString(tokenizer.ValidText(text), -1) {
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
