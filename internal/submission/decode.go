package submission

import (
	"cmp"
	"fmt"
	"math"
	"reflect"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v4"

	"github.com/penstock-llm/penstock/internal/formatter"
)

// target is a Go value to fill. The YAML library's own decoding would turn 1.5 into 1 and a number
// into text, and its errors name Go types instead of keys.
type target struct {
	value reflect.Value
	path  string // such as formatter.bot_template
	field reflect.StructTag
}

func (t target) child(value reflect.Value, key string, field reflect.StructTag) target {
	return target{value, strings.TrimPrefix(t.path+"."+key, "."), field}
}

func (t target) name() string { return cmp.Or(t.path, "the submission") }

func (t target) decode(n *yaml.Node) error {
	if n = dealias(n); n.ShortTag() == tagNull {
		return nil
	}
	switch t.value.Kind() {
	case reflect.Pointer:
		t.value.Set(reflect.New(t.value.Type().Elem()))
		t.value = t.value.Elem()
		return t.decode(n)
	case reflect.Struct, reflect.Map:
		return t.decodeMapping(n)
	case reflect.Slice:
		return t.decodeList(n)
	case reflect.String:
		return t.decodeText(n)
	case reflect.Bool:
		if n.Kind != yaml.ScalarNode || n.Style != 0 || n.Load(t.value.Addr().Interface()) != nil {
			return t.mismatch(n, "true or false")
		}
		return nil
	}
	if t.value.Type() == reflect.TypeFor[time.Duration]() {
		return t.decodeDuration(n)
	}
	return t.decodeNumber(n)
}

func dealias(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

func (t target) decodeMapping(n *yaml.Node) error {
	entries, err := t.entries(n, 0)
	if err != nil {
		return err
	}
	if t.value.Kind() == reflect.Map {
		t.value.Set(reflect.MakeMap(t.value.Type()))
	}
	for _, e := range entries {
		if t.value.Kind() == reflect.Map {
			err = t.decodeMapEntry(e)
		} else {
			err = t.decodeField(e)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (t target) decodeField(e entry) error {
	for field, value := range t.value.Fields() {
		if field.Tag.Get("key") == e.key.Value {
			return t.child(value, e.key.Value, field.Tag).decode(e.value)
		}
	}
	return errorAt(e.key.Line, "%s has the unknown key %q: %s", t.name(), e.key.Value, suggest(e.key.Value, t.value.Type()))
}

func (t target) decodeMapEntry(e entry) error {
	if dealias(e.value).ShortTag() == tagNull {
		return nil
	}
	value := reflect.New(t.value.Type().Elem()).Elem()
	err := t.child(value, e.key.Value, "").decode(e.value)
	t.value.SetMapIndex(reflect.ValueOf(e.key.Value), value)
	return err
}

func (t target) decodeList(n *yaml.Node) error {
	if n.Kind != yaml.SequenceNode {
		return t.mismatch(n, "a list, such as [a, b]")
	}
	t.value.Set(reflect.MakeSlice(t.value.Type(), len(n.Content), len(n.Content)))
	for i, item := range n.Content {
		element := target{value: t.value.Index(i), path: fmt.Sprintf("%s[%d]", t.path, i)}
		if dealias(item).ShortTag() == tagNull {
			return errorAt(item.Line, "%s is null: remove it, or put it in double quotes if it is text", element.path)
		}
		if err := element.decode(item); err != nil {
			return err
		}
	}
	return nil
}

func (t target) decodeText(n *yaml.Node) error {
	tag := n.ShortTag()
	otherType := tag == tagInt || tag == tagFloat || tag == tagBool
	if n.Kind != yaml.ScalarNode || otherType && t.value.Type() != reflect.TypeFor[Literal]() {
		return t.mismatch(n, "text, in double quotes if it could be read as anything else")
	}
	var err error
	switch t.value.Interface().(type) {
	case Template:
		err = formatter.CheckTemplate(t.field.Get("key"), n.Value)
	case Profile:
		err = Profile(n.Value).Validate()
	}
	if err != nil {
		return errorAt(n.Line, "%s %v", t.path, err)
	}
	t.value.SetString(n.Value)
	return nil
}

func (t target) decodeDuration(n *yaml.Node) error {
	d, err := time.ParseDuration(n.Value)
	if err != nil || d <= 0 {
		return t.mismatch(n, "a positive time with its unit, such as 3.7s or 500ms")
	}
	t.value.SetInt(int64(d))
	return nil
}

// decodeNumber reads decimals only, so that 070 is not octal.
func (t target) decodeNumber(n *yaml.Node) error {
	digits := strings.ReplaceAll(n.Value, "_", "")
	x, err := strconv.ParseFloat(digits, 64)
	if tag := n.ShortTag(); tag != tagInt && tag != tagFloat || err != nil || math.IsInf(x, 0) || math.IsNaN(x) {
		return t.mismatch(n, "a number")
	}
	if least, err := strconv.ParseFloat(t.field.Get("least"), 64); err == nil && x < least {
		return t.mismatch(n, fmt.Sprint("at least ", least))
	}
	if t.value.CanFloat() {
		t.value.SetFloat(x)
		return nil
	}
	whole, err := strconv.ParseInt(digits, 10, 64)
	if err != nil { // 70.0 and 1e3 are whole too
		if whole = int64(x); x != math.Trunc(x) || math.Abs(x) > 1<<53 {
			return t.mismatch(n, "a whole number within 64 bits")
		}
	}
	t.value.SetInt(whole)
	return nil
}

func (t target) mismatch(n *yaml.Node, want string) error {
	got := n.Value
	switch {
	case n.Kind == yaml.MappingNode:
		got = "keys and values"
	case n.Kind == yaml.SequenceNode:
		got = "a list"
	case n.ShortTag() == tagString:
		got = fmt.Sprintf("the text %.60q", n.Value)
	}
	return errorAt(n.Line, "%s must be %s, not %s", t.name(), want, got)
}
