package checkpoint

import (
	"encoding/json/v2"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/penstock-llm/penstock/internal/base/textfile"
)

// Settings is a JSON object read a key at a time. A getter returns its fallback for a key that is
// absent, null or bad, and the first bad one is remembered, so callers check Err once at the end.
type Settings struct {
	file    string
	prefix  string // of a nested object's keys, for messages
	values  map[string]any
	failure *error // shared with nested objects
}

func readSettingsFile(path string) (*Settings, error) {
	data, err := textfile.Read(path)
	if err != nil {
		return nil, err
	}
	return ParseSettings(path, data)
}

// ParseSettings reads a JSON object as Python would. The file is named in messages.
func ParseSettings(file string, data []byte) (*Settings, error) {
	if isLFSPointer(data) {
		return nil, fmt.Errorf("%s: %w", file, errLFSPointer)
	}
	var values map[string]any
	err := textfile.UnmarshalPythonJSON(data, &values)
	if wrong, ok := errors.AsType[*json.SemanticError](err); ok && wrong.JSONPointer == "" {
		err = errors.New("it is not a JSON object")
	}
	if err != nil {
		return nil, fmt.Errorf("%w; repair it or download it again", textfile.InFile(file, err))
	}
	return &Settings{file: file, values: values, failure: new(error)}, nil
}

// Err is the first failure, in this object or in any other of its file.
func (s *Settings) Err() error { return *s.failure }

// Failf records a failure, unless there already is one.
func (s *Settings) Failf(format string, args ...any) {
	if *s.failure == nil {
		*s.failure = fmt.Errorf("%s: %s", s.file, fmt.Sprintf(format, args...))
	}
}

// MustBe records that a key's value is not what is wanted.
func (s *Settings) MustBe(key, want string) {
	s.Failf("%s is %s; it must be %s", s.Path(key), s.show(key), want)
}

// Path names a key for a message, with the objects that it is nested in.
func (s *Settings) Path(key string) string { return s.prefix + key }

// show formats a key's value for a message.
func (s *Settings) show(key string) string {
	if s.Absent(key) {
		return "missing"
	}
	text, _ := json.Marshal(s.values[key]) // it came from JSON
	return fmt.Sprintf("%.80s", text)
}

// Value is the key's value as JSON decoded it, or nil.
func (s *Settings) Value(key string) any { return s.values[key] }

// Empty reports an object with no keys.
func (s *Settings) Empty() bool { return len(s.values) == 0 }

// Given reports a key that is neither absent nor null.
func (s *Settings) Given(key string) bool { return s.values[key] != nil }

// Absent reports a key that is not there at all. A null key is present.
func (s *Settings) Absent(key string) bool {
	_, present := s.values[key]
	return !present
}

// Flag reads a boolean. Null is false, as it is in Python.
func (s *Settings) Flag(key string, ifAbsent bool) bool {
	if s.Absent(key) {
		return ifAbsent
	}
	value, ok := s.values[key].(bool)
	if !ok && s.Given(key) {
		s.MustBe(key, "true or false")
	}
	return value
}

// Integer reads a whole number from low to high.
func (s *Settings) Integer(key string, fallback, low, high int) int {
	value, ok := asInteger(s.values[key])
	if ok && value >= low && value <= high {
		return value
	}
	if s.Given(key) {
		s.MustBe(key, fmt.Sprintf("a whole number from %d to %d", low, high))
	}
	return fallback
}

// Size reads a whole number from 1 to limit.
func (s *Settings) Size(key string, fallback, limit int) int {
	return s.Integer(key, fallback, 1, limit)
}

// required reads a positive number that has no default. The bounds keep products and quotients
// of a few such numbers finite in float32.
func (s *Settings) required(key string) float64 {
	value, _ := s.values[key].(float64)
	if value < 1e-15 || value > 1e15 {
		s.MustBe(key, "a number from 1e-15 to 1e15")
		return 1
	}
	return value
}

// Positive reads a positive number.
func (s *Settings) Positive(key string, fallback float64) float64 {
	if !s.Given(key) {
		return fallback
	}
	return s.required(key)
}

// Choice reads a string that must be one of those supported.
func (s *Settings) Choice(key, fallback string, supported ...string) string {
	value := fallback
	if s.Given(key) {
		value, _ = s.values[key].(string)
	}
	if !slices.Contains(supported, value) {
		s.Failf("%s is %s, which is not supported; use a model with one of: %s", s.Path(key), s.show(key), strings.Join(supported, ", "))
	}
	return value
}

// Integers reads one whole number or a list of them.
func (s *Settings) Integers(key string) []int {
	return readList(s, key, "a whole number or a list of them", asInteger)
}

// Texts reads one string or a list of them.
func (s *Settings) Texts(key string) []string {
	return readList(s, key, "a list of strings", func(item any) (string, bool) {
		text, ok := item.(string)
		return text, ok
	})
}

func readList[T any](s *Settings, key, want string, convert func(any) (T, bool)) []T {
	items, isList := s.values[key].([]any)
	if !isList && s.Given(key) {
		items = []any{s.values[key]}
	}
	list := make([]T, len(items))
	for i, item := range items {
		var ok bool
		if list[i], ok = convert(item); !ok {
			s.MustBe(key, want)
			return nil
		}
	}
	return list
}

func asInteger(value any) (int, bool) {
	number, ok := value.(float64)
	return int(number), ok && number == math.Trunc(number) && math.Abs(number) <= 1<<53
}

// Object reads a nested object, which is empty if the key is absent or null.
func (s *Settings) Object(key string) *Settings {
	values, ok := s.values[key].(map[string]any)
	if !ok && s.Given(key) {
		s.MustBe(key, "an object")
	}
	return &Settings{file: s.file, prefix: s.Path(key) + ".", values: values, failure: s.failure}
}

// Keys lists the object's keys in order.
func (s *Settings) Keys() []string { return slices.Sorted(maps.Keys(s.values)) }

func (s *Settings) isObject(key string) bool {
	_, ok := s.values[key].(map[string]any)
	return ok
}
