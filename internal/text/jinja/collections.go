package jinja

import (
	"slices"
	"strings"
)

func collectionFilters() []*builtin {
	return []*builtin{
		define("length()", func(r *renderer, v any, _ []any) int {
			r.decode(v)
			return length(v)
		}),
		define("list()", func(r *renderer, v any, _ []any) any { return r.list(r.items(v)) }),
		define("first()", func(r *renderer, v any, _ []any) any {
			if s, ok := asString(v); ok {
				v = substring(s, 0, 1)
			}
			item, ok := r.iterate(v)()
			return either[any](ok, item, noItems)
		}),
		define("last()", func(r *renderer, v any, _ []any) any {
			if length(v) == 0 {
				return noItems
			} else if q, ok := v.(*sequence); ok {
				return q.items[len(q.items)-1]
			} else if isString(v) {
				return r.item(v, -1)
			}
			return r.items(v)[length(v)-1]
		}),
		define("reverse()", func(r *renderer, v any, _ []any) any {
			if isString(v) {
				return r.slice(v, nil, nil, -1)
			}
			list := r.list(slices.Clone(r.items(v)))
			slices.Reverse(list.items)
			return either[any](is[*generator](v), list, r.generate(func() iterator { return r.iterate(list) }))
		}),
		define(`join(d="", attribute=null)`, func(r *renderer, v any, a []any) string {
			get := r.getter(a[1], nil, true)
			return r.join(r.str(a[0]), r.items(v), func(item any) string { return r.str(get(item)) })
		}),
		define("sum(attribute=null, start=0)", func(r *renderer, v any, a []any) any {
			total, get := a[1], r.getter(a[0], nil, true)
			want(!isString(total), "a number or a list to start the sum", total)
			for _, item := range r.items(v) {
				total = r.operate("+", total, get(item))
			}
			return total
		}),
		extreme("min", "<"), extreme("max", ">"),
		define("sort(reverse=false, case_sensitive=false, attribute=null)", sortFilter),
		define(`dictsort(case_sensitive=false, by="key", reverse=false)`, func(r *renderer, v any, a []any) any {
			by := slices.Index([]string{"key", "value"}, toString(a[1]))
			if by < 0 {
				fail("dictsort sorts by key or by value")
			}
			return r.list(r.sorted(r.pairs(toDict(v)), r.getter(by, nil, truth(a[0])), toInt(a[2]) != 0))
		}),
		define("groupby(attribute, default=null, case_sensitive=false)", groupBy),

		lazy("items()", func(r *renderer, v any, _ []any) iterator {
			if !is[undefined](v) {
				v = r.list(r.pairs(toDict(v)))
			}
			return r.iterate(v)
		}),
		lazy("unique(case_sensitive=false, attribute=null)", func(r *renderer, v any, a []any) iterator {
			seen, get := new(dict), r.getter(a[1], nil, truth(a[0]))
			return filterIterator(r.iterate(v), func(item any) bool {
				before := seen.size()
				r.set(seen, get(item), nil)
				return seen.size() > before
			})
		}),
		lazy("batch(linecount, fill_with=null)", batch),
		lazy("slice(slices, fill_with=null)", sliceFilter),
		lazyVariadic("map", mapFilter),
		selector("select", false, true), selector("reject", false, false),
		selector("selectattr", true, true), selector("rejectattr", true, false),
	}
}

const noItems = undefined("the sequence is empty")

// getter returns a function that follows a path such as "function.name" from an item.
func (r *renderer) getter(path, fallback any, caseSensitive bool) func(any) any {
	var keys []any
	if s, ok := asString(path); ok {
		r.scan(s, decodeSteps)
		r.allocate(strings.Count(s, "."), itemSize)
		keys = mapped(strings.Split(s, "."), key)
	} else if path != nil {
		keys = []any{path}
	}
	return func(item any) any {
		for _, k := range keys {
			r.work(1)
			if item = r.item(item, k); fallback != nil && is[undefined](item) {
				item = fallback
			}
		}
		if s, ok := asString(item); ok && !caseSensitive {
			r.allocate(len(s), 1)
			r.scan(s, casePrice(s))
			return lower(s)
		}
		return item
	}
}

func extreme(name, operator string) *builtin {
	return define(name+"(case_sensitive=false, attribute=null)", func(r *renderer, v any, a []any) any {
		var best, bestKey any = noItems, nil
		get := r.getter(a[1], nil, truth(a[0]))
		for i, item := range r.items(v) {
			if k := get(item); i == 0 || r.compare(operator, k, bestKey) {
				best, bestKey = item, k
			}
		}
		return best
	})
}

func (r *renderer) sorted(items []any, get func(any) any, reverse bool) []any {
	r.allocate(len(items), itemSize)
	keyed := mapped(items, func(item any) entry { return entry{key: get(item), value: item} })
	slices.SortStableFunc(keyed, func(a, b entry) int { return sign(r.order(a.key, b.key)) * either(reverse, -1, 1) })
	return mapped(keyed, func(e entry) any { return e.value })
}

func sortFilter(r *renderer, v any, a []any) any {
	paths := a[2:]
	if s, ok := asString(a[2]); ok {
		r.allocate(strings.Count(s, ","), 4*itemSize)
		paths = mapped(strings.Split(s, ","), func(path string) any { return path })
	}
	getters := mapped(paths, func(path any) func(any) any { return r.getter(path, nil, truth(a[1])) })
	return r.list(r.sorted(r.items(v), func(item any) any {
		return r.list(mapped(getters, func(get func(any) any) any { return get(item) }))
	}, toInt(a[0]) != 0))
}

func groupBy(r *renderer, v any, a []any) any {
	get, label := r.getter(a[0], a[1], truth(a[2])), r.getter(a[0], a[1], true)
	var groups []any
	for items := r.sorted(r.items(v), get, false); len(items) > 0; {
		n := 1
		for n < len(items) && r.equal(get(items[0]), get(items[n])) {
			n++
		}
		group := r.tuple(label(items[0]), r.list(items[:n]))
		group.grouped = true
		groups, items = append(groups, group), items[n:]
	}
	return r.list(groups)
}

// lazy defines a filter that returns a generator.
func lazy(signature string, start func(r *renderer, v any, a []any) iterator) *builtin {
	return define(signature, func(r *renderer, v any, a []any) any {
		return r.generate(func() iterator { return start(r, v, a) })
	})
}

func positive(v any) int {
	want(toInt(v) > 0, "a positive integer", v)
	return toInt(v)
}

func batch(r *renderer, v any, a []any) iterator {
	var batches []any
	for items := range slices.Chunk(r.items(v), positive(a[0])) {
		var filled any = r.list(items)
		if a[1] != nil {
			filled = r.operate("+", filled, r.operate("*", r.list(a[1:]), toInt(a[0])-len(items)))
		}
		batches = append(batches, filled)
	}
	return r.iterate(r.list(batches))
}

func sliceFilter(r *renderer, v any, a []any) iterator {
	var columns []any
	items, n := r.items(v), positive(a[0])
	size, longer := len(items)/n, len(items)%n
	for i := range n {
		column := slices.Clip(items[:size+toInt(i < longer)])
		if items = items[len(column):]; a[1] != nil && i >= longer {
			column = append(column, a[1])
		}
		columns = append(columns, r.list(column))
	}
	return r.iterate(r.list(columns))
}

// lazyVariadic is lazy for a filter that reads its own arguments. A false subject, such as none, gives no items.
func lazyVariadic(name string, start func(r *renderer, next iterator, args []any, keywords *dict) iterator) *builtin {
	return variadic(name, func(r *renderer, v any, args []any, keywords *dict) any {
		r.allocate(len(args), itemSize)
		return r.generate(func() iterator {
			if !truth(v) {
				return r.iterate(noItems)
			}
			return start(r, r.iterate(v), args, keywords)
		})
	})
}

func mapFilter(r *renderer, next iterator, args []any, keywords *dict) iterator {
	change := func(item any) any { return filters.named("filter", args[0]).call(r, item, args[1:], keywords) }
	if len(args) == 0 {
		path, ok := r.pop(&keywords, "attribute")
		fallback, _ := r.pop(&keywords, "default")
		if !ok || keywords.size() > 0 {
			fail("map takes a filter, or an attribute and its default")
		}
		change = r.getter(path, fallback, true)
	}
	return func() (any, bool) {
		item, ok := next()
		if ok {
			item = change(item)
		}
		return item, ok
	}
}

func selector(name string, byAttribute, wanted bool) *builtin {
	return lazyVariadic(name, func(r *renderer, next iterator, args []any, keywords *dict) iterator {
		var path any
		if byAttribute {
			if len(args) == 0 {
				fail("%s needs an attribute", name)
			}
			path, args = args[0], args[1:]
		}
		get := r.getter(path, nil, true)
		return filterIterator(next, func(item any) bool {
			if item = get(item); len(args) > 0 {
				item = tests.named("test", args[0]).call(r, item, args[1:], keywords)
			}
			return truth(item) == wanted
		})
	})
}
