package submission

import (
	"bytes"
	"encoding/json/jsontext"
	"errors"
	"io"

	"go.yaml.in/yaml/v4"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	tagString = "!!str"
	tagInt    = "!!int"
	tagFloat  = "!!float"
	tagBool   = "!!bool"
	tagNull   = "!!null"
)

// parse returns the file's one document.
func parse(data []byte) (*yaml.Node, error) {
	data, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return nil, err
	}
	if jsontext.Value(data).Kind() != '{' {
		return parseYAML(data)
	}
	root, jsonErr := parseJSON(data)
	if jsonErr == nil {
		return root, nil
	}
	root, err = parseYAML(data) // which may start with a brace too
	if fault, ok := errors.AsType[*jsontext.SyntacticError](jsonErr); ok && err != nil {
		return nil, errorAt(lineAt(data, int(fault.ByteOffset)), "not valid JSON: %v", fault.Err)
	}
	return root, err
}

// parseJSON is needed because JSON is not quite YAML: Python, for one, writes an emoji as two
// escapes that YAML refuses.
func parseJSON(data []byte) (*yaml.Node, error) {
	r := jsonReader{jsontext.NewDecoder(bytes.NewReader(data), jsontext.AllowDuplicateNames(true)), data}
	root, err := r.node()
	if rest := bytes.TrimLeft(data[r.InputOffset():], " \t\r\n"); err == nil && len(rest) > 0 {
		err = &jsontext.SyntacticError{ByteOffset: int64(len(data) - len(rest)), Err: errors.New("a second document or other text follows the last }")}
	}
	return root, err
}

func parseYAML(data []byte) (root *yaml.Node, _ error) {
	loader, err := yaml.NewLoader(bytes.NewReader(data))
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
	if fault, ok := errors.AsType[*yaml.LoadError](err); ok {
		return nil, syntaxError(fault, data)
	}
	if !errors.Is(err, io.EOF) {
		return nil, err
	}
	if root == nil {
		return nil, errors.New("the submission is empty: give it at least a line such as `model: org/name`")
	}
	return root, nil
}

func syntaxError(fault *yaml.LoadError, data []byte) error {
	line := fault.Mark.Line
	if line == 0 { // a fault in the encoding has only an offset
		line = lineAt(data, fault.Mark.Index)
	}
	if start := fault.ContextMark.Line; start > 0 && start != line {
		return errorAt(line, "not valid YAML: %s, %s from line %d", fault.Message, fault.ContextMsg, start)
	}
	return errorAt(line, "not valid YAML: %s; save it as UTF-8, indent with spaces, and put templates and other text with { or : in double quotes", fault.Message)
}

func lineAt(data []byte, offset int) int {
	return 1 + bytes.Count(data[:min(offset, len(data))], []byte("\n"))
}

// jsonReader gives JSON the form of a YAML document.
type jsonReader struct {
	*jsontext.Decoder
	data []byte
}

func (r jsonReader) node() (*yaml.Node, error) {
	token, err := r.ReadToken()
	if err != nil {
		return nil, err
	}
	n := &yaml.Node{Kind: yaml.ScalarNode, Value: token.String(), Line: lineAt(r.data, int(r.InputOffset()))}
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
