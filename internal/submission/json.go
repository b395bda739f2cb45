package submission

import (
	"bytes"
	"encoding/json/jsontext"
	"errors"
	"regexp"

	"go.yaml.in/yaml/v4"

	"github.com/penstock-llm/penstock/internal/base/textfile"
)

var (
	jsonStart   = regexp.MustCompile(`^\s*(\{\s*)?(//|/\*)|^\s*\{\s*["}]`)
	jsonComment = regexp.MustCompile(`(?m)^(?:(?:[^"'#\n]|"(?:\\.|[^"\\\n])*")*?(?:[\s,{}\[\]\d]|"(?:\\.|[^"\\\n])*"))?(//|/\*)`)
)

// parseJSON exists because not all JSON is YAML. Python, for one, writes an emoji as a pair of \u escapes, which YAML
// refuses.
func parseJSON(text []byte) (*yaml.Node, error) {
	r := jsonReader{jsontext.NewDecoder(bytes.NewReader(text), jsontext.AllowDuplicateNames(true)), text}
	root, err := r.node()
	if rest := bytes.TrimLeft(text[r.InputOffset():], " \t\r\n"); err == nil && len(rest) > 0 {
		err = &jsontext.SyntacticError{ByteOffset: int64(len(text) - len(rest)), Err: errors.New("a second document or other text follows the last }")}
	}
	return root, err
}

// jsonReader builds YAML nodes from JSON, so that both formats get the same checks.
type jsonReader struct {
	*jsontext.Decoder
	text []byte
}

func (r jsonReader) node() (*yaml.Node, error) {
	token, err := r.ReadToken()
	if err != nil {
		return nil, err
	}
	n := &yaml.Node{Kind: yaml.ScalarNode, Value: token.String(), Line: textfile.LineAt(r.text, int(r.InputOffset()))}
	switch token.Kind() {
	case '"':
		n.Style, n.Tag = yaml.DoubleQuotedStyle, tagString
	case '0':
		n.Tag = tagFloat
	case 't', 'f':
		n.Tag = tagBool
	case 'n':
		n.Tag = tagNull
	case '{':
		n.Kind = yaml.MappingNode
	case '[':
		n.Kind = yaml.SequenceNode
	}
	if n.Kind == yaml.ScalarNode {
		return n, nil
	}
	for r.PeekKind() != '}' && r.PeekKind() != ']' {
		child, err := r.node()
		if err != nil {
			return nil, err
		}
		n.Content = append(n.Content, child)
	}
	_, err = r.ReadToken()
	return n, err
}
