package submission

import (
	"bytes"
	"encoding/json/jsontext"
	"errors"
	"regexp"
	"slices"
	"strconv"

	"go.yaml.in/yaml/v4"
)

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
