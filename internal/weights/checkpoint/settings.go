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

// settings is a JSON object read a key at a time. A getter returns its fallback for a key that is
// absent, null or bad, and the first bad one is remembered, so callers check err once at the end.
type settings struct {
	file    string
	prefix  string // of a nested object's keys, for messages
	values  map[string]any
	failure *error // shared with nested objects
}

func newSettings(file string, values map[string]any) *settings {
	return &settings{file: file, values: values, failure: new(error)}
}

func readSettings(path string) (*settings, error) {
	data, err := textfile.Read(path)
	if err != nil {
		return nil, err
	}
	return parseSettings(path, data)
}

func parseSettings(file string, data []byte) (*settings, error) {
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
	return newSettings(file, values), nil
}

func (s *settings) err() error { return *s.failure }

func (s *settings) failf(format string, args ...any) {
	if *s.failure == nil {
		*s.failure = fmt.Errorf("%s: %s", s.file, fmt.Sprintf(format, args...))
	}
}

func (s *settings) mustBe(key, want string) {
	s.failf("%s is %s; it must be %s", s.path(key), s.show(key), want)
}

func (s *settings) path(key string) string { return s.prefix + key }

// show spells a key's value for a message.
func (s *settings) show(key string) string {
	if s.absent(key) {
		return "missing"
	}
	text, _ := json.Marshal(s.values[key]) // it came from JSON
	return fmt.Sprintf("%.80s", text)
}

func (s *settings) empty() bool { return len(s.values) == 0 }

// given reports a key that is neither absent nor null.
func (s *settings) given(key string) bool { return s.values[key] != nil }

func (s *settings) absent(key string) bool {
	_, present := s.values[key]
	return !present
}

// flag reads a boolean. Null is false, as it is in Python.
func (s *settings) flag(key string, ifAbsent bool) bool {
	if s.absent(key) {
		return ifAbsent
	}
	value, ok := s.values[key].(bool)
	if !ok && s.given(key) {
		s.mustBe(key, "true or false")
	}
	return value
}

func (s *settings) integer(key string, fallback, low, high int) int {
	value, ok := asInteger(s.values[key])
	if ok && value >= low && value <= high {
		return value
	}
	if s.given(key) {
		s.mustBe(key, fmt.Sprintf("a whole number from %d to %d", low, high))
	}
	return fallback
}

func (s *settings) size(key string, fallback, limit int) int {
	return s.integer(key, fallback, 1, limit)
}

// required reads a positive number that has no default. The bounds keep products and quotients
// of a few such numbers finite in float32.
func (s *settings) required(key string) float64 {
	value, _ := s.values[key].(float64)
	if value < 1e-15 || value > 1e15 {
		s.mustBe(key, "a number from 1e-15 to 1e15")
		return 1
	}
	return value
}

func (s *settings) positive(key string, fallback float64) float64 {
	if !s.given(key) {
		return fallback
	}
	return s.required(key)
}

// choice reads a string that must be one of those supported.
func (s *settings) choice(key, fallback string, supported ...string) string {
	value := fallback
	if s.given(key) {
		value, _ = s.values[key].(string)
	}
	if !slices.Contains(supported, value) {
		s.failf("%s is %s, which is not supported; use a model with one of: %s", s.path(key), s.show(key), strings.Join(supported, ", "))
	}
	return value
}

// integers reads one whole number or a list of them.
func (s *settings) integers(key string) []int {
	return readList(s, key, "a whole number or a list of them", asInteger)
}

func (s *settings) texts(key string) []string {
	return readList(s, key, "a list of strings", func(item any) (string, bool) {
		text, ok := item.(string)
		return text, ok
	})
}

func readList[T any](s *settings, key, want string, convert func(any) (T, bool)) []T {
	items, isList := s.values[key].([]any)
	if !isList && s.given(key) {
		items = []any{s.values[key]}
	}
	list := make([]T, len(items))
	for i, item := range items {
		var ok bool
		if list[i], ok = convert(item); !ok {
			s.mustBe(key, want)
			return nil
		}
	}
	return list
}

func asInteger(value any) (int, bool) {
	number, ok := value.(float64)
	return int(number), ok && number == math.Trunc(number) && math.Abs(number) <= 1<<53
}

// object reads a nested object, which is empty if the key is absent or null.
func (s *settings) object(key string) *settings {
	values, ok := s.values[key].(map[string]any)
	if !ok && s.given(key) {
		s.mustBe(key, "an object")
	}
	return &settings{file: s.file, prefix: s.path(key) + ".", values: values, failure: s.failure}
}

func (s *settings) keys() []string { return slices.Sorted(maps.Keys(s.values)) }

// nestedObject finds a key whose value is an object.
func (s *settings) nestedObject() (key string, found bool) {
	for _, key := range s.keys() {
		if _, ok := s.values[key].(map[string]any); ok {
			return key, true
		}
	}
	return "", false
}
