package textfile

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"io"
	"math"
	"regexp"
)

// JSONError turns a syntax error in text into an [Error], with a hint if the mistake is a common one. Any other error
// is returned as it is.
func JSONError(text []byte, err error) error {
	syntax, ok := errors.AsType[*jsontext.SyntacticError](err)
	if !ok {
		return err
	}
	at := min(int(syntax.ByteOffset), len(text))
	if before := bytes.TrimRight(text[:at], " \t\r\n"); bytes.HasSuffix(before, []byte(",")) && bytes.IndexAny(text[at:], "]}") == 0 {
		at = len(before) - 1 // in a value that is read whole, the decoder blames the bracket
	}
	cause := syntax.Err.Error()
	if errors.Is(err, io.ErrUnexpectedEOF) {
		cause = "it is cut short"
	}
	for _, hint := range jsonHints {
		if hint.start.Match(text[at:]) {
			cause = hint.cause
			break
		}
	}
	return &Error{LineAt(text, at), "not valid JSON: " + cause}
}

var jsonHints = []struct {
	start *regexp.Regexp
	cause string
}{
	{regexp.MustCompile(`^,\s*[]}]`), "a comma follows the last item: remove it"},
	{regexp.MustCompile(`^(//|/\*|#)`), "it has a comment, which JSON doesn't allow: remove it"},
	{regexp.MustCompile(`^['‘’“”„]`), `text must be in straight double quotes (")`},
	{regexp.MustCompile(`^(True|False|None)\b`), "write true, false and null, not Python's True, False and None"},
	{regexp.MustCompile(`^(NaN|-?Infinity)\b`), "JSON has no NaN or Infinity: write a number, or leave the key out"},
	{regexp.MustCompile("^```"), "it has a Markdown fence: remove the lines of backquotes"},
}

// ReadPythonJSON is [UnmarshalPythonJSON] of a file's text. An error names the file.
func ReadPythonJSON(path string, v any) error {
	text, err := Read(path)
	if err != nil {
		return err
	}
	return InFile(path, UnmarshalPythonJSON(text, v))
}

// UnmarshalPythonJSON reads JSON as Python writes and reads it. The last of two equal keys counts.
// Infinity, -Infinity and NaN arrive as strings, so that they fail only where a number is needed.
// Half of a surrogate pair, which Python writes for a byte of a path that isn't UTF-8, is let through.
func UnmarshalPythonJSON(text []byte, v any) error {
	if bytes.Contains(text, []byte("Infinity")) || bytes.Contains(text, []byte("NaN")) {
		text = quoteNonFinite(text)
	}
	return JSONError(text, json.Unmarshal(text, v, jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)))
}

func quoteNonFinite(text []byte) []byte {
	var quoted []byte
	copied, inString := 0, false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '"':
			inString = !inString
		case c == '\\':
			i++
		case !inString && (c == '-' || c == 'I' || c == 'N'):
			for _, word := range []string{"Infinity", "-Infinity", "NaN"} {
				if bytes.HasPrefix(text[i:], []byte(word)) {
					quoted = append(append(quoted, text[copied:i]...), `"`+word+`"`...)
					copied = i + len(word)
					i = copied - 1
					break
				}
			}
		}
	}
	return append(quoted, text[copied:]...)
}

// FormatVersion reads only the "format_version" of a stored JSON object, since a later format may
// give the other keys other types. It is 0 if there is none.
func FormatVersion(text []byte) int {
	var head struct {
		Version int `json:"format_version"`
	}
	if json.Unmarshal(text, &head) != nil {
		return 0
	}
	return head.Version
}

// MarshalReport writes indented JSON, with null for an infinite number.
func MarshalReport(v any) ([]byte, error) {
	finite := json.MarshalFunc(func(x float64) ([]byte, error) {
		if math.IsInf(x, 0) {
			return []byte("null"), nil
		}
		return json.Marshal(x)
	})
	return json.Marshal(v, json.WithMarshalers(finite), jsontext.WithIndent("  "), jsontext.AllowInvalidUTF8(true))
}
