package submission

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"
)

// maxMergeDepth stops a mapping that merges itself.
const maxMergeDepth = 8

type entry struct{ key, value *yaml.Node }

// entries lists a mapping's own keys, and then those that it takes from others with "<<".
func (t target) entries(n *yaml.Node, depth int) ([]entry, error) {
	if n.Kind != yaml.MappingNode {
		return nil, t.mismatch(n, "keys and values")
	}
	if depth > maxMergeDepth {
		return nil, errorAt(n.Line, "%s merges itself, or more than %d levels, with <<", t.name(), maxMergeDepth)
	}
	var entries []entry
	var sources []*yaml.Node
	lines := map[string]int{}
	for pair := range slices.Chunk(n.Content, 2) {
		key, value := dealias(pair[0]), pair[1]
		if key.Kind != yaml.ScalarNode {
			return nil, errorAt(key.Line, "%s has a key that is not text", t.name())
		}
		if first, seen := lines[key.Value]; seen {
			return nil, errorAt(key.Line, "%s has the key %q twice, first on line %d: remove one", t.name(), key.Value, first)
		}
		lines[key.Value] = key.Line
		switch {
		case key.Value != "<<":
			entries = append(entries, entry{key, value})
		case value.Kind == yaml.SequenceNode:
			sources = value.Content
		default:
			sources = []*yaml.Node{value}
		}
	}
	for _, source := range sources {
		merged, err := t.entries(dealias(source), depth+1)
		if err != nil {
			return nil, err
		}
		for _, e := range merged {
			if _, seen := lines[e.key.Value]; !seen {
				entries, lines[e.key.Value] = append(entries, e), e.key.Line
			}
		}
	}
	return entries, nil
}

// suggest says what to write instead of a key that section lacks.
func suggest(key string, section reflect.Type) string {
	root := reflect.TypeFor[Submission]()
	if slices.Contains(keysOf(root), key) {
		return "it belongs at the top level"
	}
	for field := range root.Fields() {
		if field.Type.Kind() == reflect.Struct && slices.Contains(keysOf(field.Type), key) {
			return "it belongs under " + field.Tag.Get("key")
		}
	}
	keys, lower := keysOf(section), strings.ToLower(key)
	nearest := slices.MinFunc(keys, func(a, b string) int { return distance(lower, a) - distance(lower, b) })
	if distance(lower, nearest) <= len(nearest)/3 {
		return fmt.Sprintf("did you mean %q?", nearest)
	}
	return fmt.Sprintf("the nearest is %q, of %s", nearest, strings.Join(keys, ", "))
}

func keysOf(section reflect.Type) (keys []string) {
	for field := range section.Fields() {
		keys = append(keys, field.Tag.Get("key"))
	}
	return keys
}

// distance counts the bytes to insert, delete or change to turn a into b.
func distance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0]++
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
