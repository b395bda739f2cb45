package submission

import (
	"cmp"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v4"

	"github.com/penstock-llm/penstock/internal/text/formatter"
)

// checker walks a document before the YAML library decodes it, for two reasons. The library's errors name Go types and
// not keys. And it reads some values, such as 070, differently than people mean them.
type checker struct {
	text []byte
	seen map[visit]bool // aliases may repeat a node, or loop
	// textErr is about the first text that is probably not what its author meant. The walk goes on, since [ReadNames]
	// accepts such a file.
	textErr    error
	lines      map[string]int // by path
	formatters []formatterSection
}

// errorAtKey gives an error the line of a key or, if an alias wrote that, of the nearest one around it.
func (c *checker) errorAtKey(path, format string, args ...any) error {
	for path != "" && c.lines[path] == 0 {
		path = path[:max(strings.LastIndexAny(path, ".["), 0)]
	}
	return errorAt(c.lines[path], format, args...)
}

type visit struct {
	node *yaml.Node
	into reflect.Type
}

// place is the field that a node will be decoded into.
type place struct {
	into reflect.Type
	path string // such as formatter.bot_template
	tag  reflect.StructTag
	key  *yaml.Node // the innermost key on the path
	// python is true inside {'key': ...}, which is how Python prints a dict.
	python bool
}

func (p place) name() string { return cmp.Or(p.path, "the submission") }

func is[T any](p place) bool { return p.into == reflect.TypeFor[T]() }

func dealias(n *yaml.Node) *yaml.Node { return cmp.Or(n.Alias, n) }

func isNull(n *yaml.Node) bool { return dealias(n).ShortTag() == tagNull }

func (c *checker) check(n *yaml.Node, p place) error {
	if n = dealias(n); p.into.Kind() == reflect.Pointer {
		p.into = p.into.Elem()
	}
	if c.seen[visit{n, p.into}] && n.Kind != yaml.ScalarNode {
		return nil
	}
	c.seen[visit{n, p.into}] = true
	if n.Kind == yaml.ScalarNode {
		if err := c.normalize(n, p); err != nil && c.textErr == nil {
			c.textErr = errorAt(n.Line, "%s %v", p.name(), err)
		}
	}
	expandShorthand(n, p)
	switch kind := p.into.Kind(); {
	case isNull(n) && n.Value == "" && p.tag.Get("blank") == "no":
		return errorAt(n.Line, "%s has no value: give a number, or remove the key", p.path)
	case isNull(n) || kind == reflect.Interface:
		return nil
	case kind == reflect.Struct || kind == reflect.Map:
		return c.checkMapping(n, p)
	case kind == reflect.Slice:
		return c.checkList(n, p)
	case kind == reflect.String:
		return checkText(n, p)
	case kind == reflect.Bool:
		if n.Load(new(bool)) != nil {
			return p.mismatch(n, "true or false")
		}
		return nil
	case is[time.Duration](p):
		if d, err := time.ParseDuration(n.Value); err != nil || d <= 0 {
			return p.mismatch(n, "a positive time with its unit, such as 3.7s or 500ms")
		}
		return nil
	}
	return checkNumber(n, p)
}

func (c *checker) checkMapping(n *yaml.Node, p place) error {
	if n.Kind != yaml.MappingNode {
		return p.mismatch(n, "keys and values")
	}
	var kept []*yaml.Node
	for pair := range slices.Chunk(n.Content, 2) {
		key, value := dealias(pair[0]), pair[1]
		values, inner := []*yaml.Node{value}, p
		if key.Value != "<<" {
			var err error
			if inner, err = p.child(key); err != nil {
				return err
			}
			c.lines[inner.path] = key.Line
			inner.python = n.Style == yaml.FlowStyle && key.Style == yaml.SingleQuotedStyle
		} else if value.Kind == yaml.SequenceNode {
			values = value.Content
		}
		for _, value := range values {
			if err := c.check(value, inner); err != nil {
				return err
			}
		}
		if p.into.Kind() == reflect.Struct || !isNull(value) { // in a map, the library would turn null into ""
			kept = append(kept, pair...)
		}
	}
	n.Content = kept
	if is[Formatter](p) {
		c.formatters = append(c.formatters, formatterSection{n, p.path})
	}
	return nil
}

func (c *checker) checkList(n *yaml.Node, p place) error {
	if n.Kind != yaml.SequenceNode {
		return p.mismatch(n, "a list, such as [a, b]")
	}
	for i, item := range n.Content {
		inner := place{into: p.into.Elem(), path: fmt.Sprintf("%s[%d]", p.path, i), key: p.key, python: p.python}
		c.lines[inner.path] = item.Line
		if isNull(item) { // which the library would drop
			return errorAt(item.Line, "%s is null: remove it, or put it in double quotes if it is text, such as one that starts with #", inner.path)
		}
		if err := c.check(item, inner); err != nil {
			return err
		}
	}
	return nil
}

// expandShorthand lets env be {NAME: value}, and a Secret for pulling images or a variant be just its name.
func expandShorthand(n *yaml.Node, p place) {
	word := func(text string) *yaml.Node { return &yaml.Node{Kind: yaml.ScalarNode, Value: text, Line: n.Line} }
	mapping := func(content ...*yaml.Node) *yaml.Node {
		return &yaml.Node{Kind: yaml.MappingNode, Content: content, Line: n.Line}
	}
	switch {
	case is[[]EnvVar](p) && n.Kind == yaml.MappingNode:
		list := yaml.Node{Kind: yaml.SequenceNode, Line: n.Line}
		for pair := range slices.Chunk(n.Content, 2) {
			key := word("value")
			key.LineComment = pair[0].LineComment
			list.Content = append(list.Content, mapping(word("name"), pair[0], key, pair[1]))
		}
		*n = list
	case is[PullSecret](p) && n.Kind == yaml.ScalarNode:
		*n = *mapping(word("name"), new(*n))
	case is[Variant](p) && isNull(n):
		*n = *mapping()
	}
}

func checkText(n *yaml.Node, p place) error {
	const want = "text, in double quotes if it could be read as anything else"
	tag := n.ShortTag()
	switch {
	case n.Kind == yaml.MappingNode && len(n.Content) == 2 && isNull(n.Content[1]):
		return errorAt(n.Line, `%s must be text, in double quotes if it has a : or starts with a {, as in "You:" and "{bot_name}"`, p.path)
	case n.Kind != yaml.ScalarNode, (tag == tagInt || tag == tagFloat || tag == tagBool) && !is[Literal](p):
		return p.mismatch(n, want)
	case is[Profile](p):
		if err := Profile(n.Value).Validate(); err != nil {
			return errorAt(n.Line, "%s %v", p.path, err)
		}
	case is[formatter.Reading](p):
		if err := formatter.Reading(n.Value).Check(); err != nil {
			return errorAt(n.Line, "%s %v", p.path, err)
		}
	}
	return nil
}

// checkNumber also rewrites a whole number in plain decimal, since the library would read 070 as octal.
func checkNumber(n *yaml.Node, p place) error {
	digits := strings.ReplaceAll(n.Value, "_", "")
	x, err := strconv.ParseFloat(digits, 64)
	if tag := n.ShortTag(); tag != tagInt && tag != tagFloat || err != nil || math.IsInf(x, 0) || math.IsNaN(x) {
		return p.mismatch(n, "a number")
	}
	if least, err := strconv.ParseFloat(p.tag.Get("least"), 64); err == nil && x < least {
		return p.mismatch(n, fmt.Sprint("at least ", least))
	}
	if whole, err := strconv.ParseInt(digits, 10, 64); err == nil {
		n.Tag, n.Value = tagInt, strconv.FormatInt(whole, 10)
	} else if p.into.Kind() != reflect.Float64 && (x != math.Trunc(x) || math.Abs(x) > 1<<53) { // 70.0 and 1e3 are whole too
		return p.mismatch(n, "a whole number within 64 bits")
	}
	return nil
}

func (p place) mismatch(n *yaml.Node, want string) error {
	got := n.Value
	switch {
	case n.Kind == yaml.MappingNode:
		got = "keys and values"
	case n.Kind == yaml.SequenceNode:
		got = "a list"
	case n.ShortTag() == tagString:
		got = fmt.Sprintf("the text %.60q", n.Value)
		if err := checkTypography(n); err != nil {
			got += ", which " + err.Error()
		} else if _, err := strconv.ParseFloat(n.Value, 64); err == nil && want == "a number" && n.Style != 0 {
			got += ": remove its quotes"
		}
	}
	return errorAt(n.Line, "%s must be %s, not %s", p.name(), want, got)
}
