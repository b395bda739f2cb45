package jinja

import (
	"encoding/json/v2"
	"slices"
	"strings"
)

// builtin is a filter, a test, a method or a global function. self is the filter's or the test's
// subject, or the method's receiver.
type builtin struct {
	name string
	run  func(r *renderer, self any, args []any, keywords *dict) any
	// cheap says that run neither scans nor creates a string, so its call is not charged to the budget.
	cheap bool
}

// function is a value that a template can call.
type function struct {
	*builtin
	self any
}

func (b *builtin) call(r *renderer, self any, args []any, keywords *dict) any {
	if b.cheap {
		return b.run(r, self, args, keywords)
	}
	r.work(3 + len(args))
	r.read(self)
	for _, arg := range args {
		r.read(arg)
	}
	before := r.memory
	result := b.run(r, self, args, keywords)
	// Charge for a new string, unless run did: those builtins that can return far more than they are given do.
	if s, ok := asString(result); ok && r.memory == before && result != self {
		r.allocate(len(s), 1)
	}
	return result
}

// variadic makes a builtin that reads its arguments itself.
func variadic(name string, run func(r *renderer, self any, args []any, keywords *dict) any) *builtin {
	return &builtin{name: name, run: run}
}

// define makes a builtin from a Python signature whose defaults are JSON, such as split(sep=null, maxsplit=-1). A final
// / forbids keyword arguments. run receives a value for every parameter, in order.
func define[T any](signature string, run func(r *renderer, self any, args []any) T) *builtin {
	name, list, _ := strings.Cut(strings.TrimSuffix(signature, ")"), "(")
	list, positionalOnly := strings.CutSuffix(list, ", /")
	var names []string
	var defaults []any // of the last parameters
	for param := range strings.SplitSeq(list, ", ") {
		param, fallback, optional := strings.Cut(param, "=")
		if param != "" {
			names = append(names, param)
		}
		if optional {
			defaults = append(defaults, parseDefault(fallback))
		}
	}
	required := len(names) - len(defaults)
	return variadic(name, func(r *renderer, self any, args []any, keywords *dict) any {
		if len(args) > len(names) {
			fail("%s takes at most %d arguments, not %d", name, len(names), len(args))
		}
		if positionalOnly && keywords.size() > 0 {
			fail("%s takes no keyword arguments", name)
		}
		args = slices.Clip(args)
		for i := len(args); i < len(names); i++ {
			value, given := r.pop(&keywords, names[i])
			if !given && i < required {
				fail("%s needs the argument %s", name, names[i])
			} else if !given {
				value = defaults[i-required]
			}
			args = append(args, value)
		}
		if keywords.size() > 0 {
			fail("%s has no use for the argument %s", name, keywords.entries[0].key)
		}
		return run(r, self, args)
	})
}

func parseDefault(text string) (value any) {
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		panic(err) // signatures are constant
	}
	if f, ok := value.(float64); ok && !strings.Contains(text, ".") {
		return int(f)
	}
	return value
}

type builtins map[string]*builtin

func table(list ...*builtin) builtins {
	t := builtins{}
	for _, b := range list {
		t[b.name] = b
	}
	return t
}

// unsupported adds builtins that Python has and this package lacks, so that using one is an error that names it.
func (t builtins) unsupported(kind string, names ...string) builtins {
	for _, name := range names {
		t[name] = variadic(name, func(*renderer, any, []any, *dict) any { return unsupported("the %s %s", kind, name) })
	}
	return t
}

// aliases takes pairs of an alias and the name that it stands for.
func (t builtins) aliases(names ...string) builtins {
	for pair := range slices.Chunk(names, 2) {
		t[pair[0]] = t[pair[1]]
	}
	return t
}

func (t builtins) named(kind string, name any) *builtin {
	b := t[toString(name)]
	if b == nil {
		fail("there is no %s named %.100s", kind, name)
	}
	return b
}

func (t builtins) bound(self any, name string) (any, bool) {
	if b := t[name]; b != nil {
		return &function{b, self}, true
	}
	return nil, false
}

func (t builtins) has(name any) bool {
	s, _ := asString(name)
	return t[s] != nil
}
