package submission

import (
	"bytes"
	"cmp"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/penstock-llm/penstock/internal/base/textfile"
)

const (
	tagString = "!!str"
	tagInt    = "!!int"
	tagFloat  = "!!float"
	tagBool   = "!!bool"
	tagNull   = "!!null"
)

// parse returns the root of the file's one document. What starts like JSON but is not valid JSON may still be YAML.
func parse(text []byte) (*yaml.Node, error) {
	if !jsonStart.Match(text) {
		return parseYAML(text)
	}
	root, jsonErr := parseJSON(text)
	if jsonErr == nil {
		return root, nil
	}
	if at := jsonComment.FindSubmatchIndex(text); at != nil { // which YAML would take for text
		return nil, errorAt(textfile.LineAt(text, at[2]), "not valid JSON: it has a comment, which JSON doesn't allow: remove it")
	}
	if root, err := parseYAML(text); err == nil { // which allows a comma after the last item
		return root, nil
	}
	return nil, textfile.JSONError(text, jsonErr)
}

func parseYAML(text []byte) (root *yaml.Node, _ error) {
	loader, err := yaml.NewLoader(bytes.NewReader(text))
	for err == nil {
		var document yaml.Node
		if err = loader.Load(&document); err != nil || len(document.Content) == 0 || document.Content[0].ShortTag() == tagNull {
			continue
		}
		if root != nil {
			return nil, errorAt(document.Line, "a second document starts here: a submission has one, so put it in a file of its own")
		}
		root = document.Content[0]
	}
	if !errors.Is(err, io.EOF) {
		return nil, yamlError(err, text)
	}
	if root == nil {
		return nil, errors.New("the submission is empty: give it at least a line such as `model: org/name`")
	}
	return root, nil
}

// syntaxHints suggest a fix for a line that the library can't parse. The first match is used.
var syntaxHints = []struct {
	pattern *regexp.Regexp
	remedy  string
}{
	{regexp.MustCompile("^\\s*```"), "remove Markdown's ``` lines"},
	{regexp.MustCompile(`^ *\t`), "indent with spaces, not tabs"},
	{regexp.MustCompile(`[` + oddSpaces + `]`), oddSpaceRemedy},
	{regexp.MustCompile(`[` + curlyQuotes + `]`), curlyQuoteRemedy},
	{regexp.MustCompile(`: *\(['"]`), "write a list in [ ], not ( )"},
	{regexp.MustCompile(`\\'`), `put text that has a ' in double quotes, with no \ before it`},
	{regexp.MustCompile(`(?i)\{\{(char|user)\}\}`), "put a template in double quotes, and write {bot_name} and {user_name} for {{char}} and {{user}}"},
	{regexp.MustCompile(`^\s*[\w-]+(:[^\s/]|\s*=)`), "write `key: value`, with a space after the colon"},
	{regexp.MustCompile(`[{:#].*[{:#]`), "put templates and other text with {, : or # in double quotes"},
}

// yamlError gives a YAML library's error its line, and a hint if one applies.
func yamlError(err error, text []byte) error {
	loadErr, ok := errors.AsType[*yaml.LoadError](err)
	if !ok {
		return err
	}
	line, start := loadErr.Mark.Line, loadErr.ContextMark.Line
	if loadErr.Stage == yaml.ConstructorStage {
		return errorAt(line, "%s", loadErr.Message)
	}
	if line == 0 { // a character that YAML forbids has only an offset
		line = textfile.LineAt(text, loadErr.Mark.Index)
	}
	cause := "not valid YAML: " + loadErr.Message
	if start > 0 && start != line {
		cause += fmt.Sprintf(", %s from line %d", loadErr.ContextMsg, start)
	}
	for _, hint := range syntaxHints {
		for _, at := range []int{line, cmp.Or(start, line-1)} {
			if hint.pattern.MatchString(lineOf(text, at)) {
				return errorAt(line, "%s; %s", cause, hint.remedy)
			}
		}
	}
	return errorAt(line, "%s", cause)
}

// lineOf counts from 1, and is empty outside the text.
func lineOf(text []byte, number int) string {
	for line := range bytes.Lines(text) {
		if number--; number == 0 {
			return strings.TrimRight(string(line), "\r\n")
		}
	}
	return ""
}

var (
	jsonStart   = regexp.MustCompile(`^\s*(\{\s*)?(//|/\*)|^\s*\{\s*["}]`)
	jsonString  = regexp.MustCompile(`("(?:[^"\\]|\\.)*")(\s*)(:?)`)
	jsonComment = regexp.MustCompile(`(?m)^(?:(?:[^"'#\n]|"(?:\\.|[^"\\\n])*")*?(?:[\s,{}\[\]\d]|"(?:\\.|[^"\\\n])*"))?(//|/\*)`)
)

// parseJSON checks the syntax, and then reads the text as YAML, so that both formats get the same checks.
func parseJSON(text []byte) (*yaml.Node, error) {
	decoder := jsontext.NewDecoder(bytes.NewReader(text), jsontext.AllowDuplicateNames(true))
	if _, err := decoder.ReadValue(); err != nil {
		return nil, err
	}
	if rest := bytes.TrimLeft(text[decoder.InputOffset():], " \t\r\n"); len(rest) > 0 {
		return nil, &jsontext.SyntacticError{ByteOffset: int64(len(text) - len(rest)), Err: errors.New("a second document or other text follows the last }")}
	}
	return parseYAML(jsonAsYAML(text))
}

// jsonAsYAML rewrites what is valid in JSON but not in YAML, and keeps every value on its line: a tab, a line
// break before a key's colon, and the pair of \u escapes that Python writes for an emoji.
func jsonAsYAML(text []byte) []byte {
	return jsonString.ReplaceAllFunc(bytes.ReplaceAll(text, []byte("\t"), []byte(" ")), func(match []byte) []byte {
		part := jsonString.FindSubmatch(match)
		value, _ := jsontext.AppendUnquote(nil, part[1]) // the syntax has been checked
		return slices.Concat(strconv.AppendQuoteToASCII(nil, string(value)), part[3], part[2])
	})
}
