package submission

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/penstock-llm/penstock/internal/base/spelling"
	"github.com/penstock-llm/penstock/internal/params"
)

// child gives the place of a key's value, or refuses an unknown key.
func (p place) child(key *yaml.Node) (place, error) {
	if key.Kind != yaml.ScalarNode {
		return p, errorAt(key.Line, "%s has a key that is not text", p.name())
	}
	if err := checkTypography(key); err != nil {
		return p, errorAt(key.Line, "%s has the key %q, which %v", p.name(), key.Value, err)
	}
	inner := place{path: strings.TrimPrefix(p.path+"."+key.Value, "."), key: key}
	if p.into.Kind() == reflect.Map {
		inner.into = p.into.Elem()
		if is[Variant](inner) {
			key.Tag = tagString // a name may look like a number, or null
		}
		return inner, nil
	}
	for field := range p.into.Fields() {
		if field.IsExported() && keyOf(field) == key.Value {
			inner.into, inner.tag = field.Type, field.Tag
			return inner, nil
		}
	}
	if is[Variant](p) && key.Value == "adapter" {
		return p, errorAt(key.Line, "%s is not supported, since this penstock serves no LoRA adapters: merge it into its model, and serve that on its own", inner.path)
	}
	return p, errorAt(key.Line, "%s has the unknown key %q: %s", p.name(), key.Value, suggest(key.Value, p.into))
}

// suggest says what to write instead of a key that section lacks.
func suggest(key string, section reflect.Type) string {
	if name, ok := params.Canonical(key); ok && section == reflect.TypeFor[params.Generation]() {
		return fmt.Sprintf("did you mean %q?", name)
	}
	root, reward := reflect.TypeFor[Submission](), reflect.TypeFor[Reward]()
	if name := strings.TrimPrefix(key, "reward_"); section == reward && slices.Contains(keysOf(reward), name) {
		return fmt.Sprintf("did you mean %q?", name)
	}
	switch isVariant := section == reflect.TypeFor[Variant](); {
	case isVariant && slices.Contains([]string{"weight", "percent", "traffic"}, key):
		return `did you mean "share"?`
	case isVariant && strings.HasPrefix(key, "reward_"):
		return "a variant lists its scorers under rewards"
	case isVariant && slices.Contains(keysOf(root), key):
		return "variants can't differ in it, so it belongs at the top level"
	case key == "share":
		return "it belongs under a variant's name, in variants"
	}
	if slices.Contains(keysOf(root), key) {
		return "it belongs at the top level"
	}
	for field := range root.Fields() {
		if field.Type.Kind() == reflect.Struct && slices.Contains(keysOf(field.Type), key) {
			return "it belongs under " + keyOf(field)
		}
	}
	switch nearest := spelling.Nearest(key, keysOf(section)); {
	case section == root && slices.Contains(keysOf(reward), key):
		return "it belongs in an entry of rewards"
	case strings.ContainsAny(key, ":="):
		return "write `key: value`, with a space after the colon"
	case key != "" && strings.Trim(key, "0123456789") == "":
		return "write numbers with no comma, as in 0.9 and 1400"
	case nearest != "":
		return fmt.Sprintf("did you mean %q?", nearest)
	}
	return "it may have " + strings.Join(keysOf(section), ", ")
}

func keyOf(field reflect.StructField) string { return field.Tag.Get("yaml") }

func keysOf(section reflect.Type) (keys []string) {
	for field := range section.Fields() {
		if field.IsExported() {
			keys = append(keys, keyOf(field))
		}
	}
	return keys
}
