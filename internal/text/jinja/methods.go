package jinja

import "slices"

// The sandbox allows only the methods that change nothing.

var dictMethods = table(
	define("get(key, default=null, /)", func(r *renderer, self any, a []any) any {
		v, ok := r.get(toDict(self), a[0])
		return either(ok, v, a[1])
	}),
	define("items()", func(r *renderer, self any, _ []any) any { return r.sequence("dict_items", r.pairs(toDict(self))) }),
	define("keys()", func(r *renderer, self any, _ []any) any { return r.sequence("dict_keys", r.items(self)) }),
	define("values()", func(r *renderer, self any, _ []any) any {
		return r.sequence("dict_values", mapped(toDict(self).entries, func(e entry) any { return e.value }))
	}),
	define("copy()", func(r *renderer, self any, _ []any) any { return r.update(new(dict), toDict(self)) }),
	define("fromkeys(iterable, value=null, /)", func(r *renderer, _ any, a []any) any {
		d := new(dict)
		for _, key := range r.items(a[0]) {
			r.set(d, key, a[1])
		}
		return d
	}),
)

var sequenceMethods = table(
	define("copy()", func(r *renderer, self any, _ []any) any { return r.list(r.items(self)) }),
	define("count(value, /)", func(r *renderer, self any, a []any) (n int) {
		for _, item := range r.items(self) {
			n += toInt(r.equal(item, a[0]))
		}
		return n
	}),
	define("index(value, start=0, stop=1000000000, /)", func(r *renderer, self any, a []any) int {
		items := self.(*sequence).items
		n := len(items)
		start, stop := bound(toInt(a[1]), 0, n, 0, n), bound(toInt(a[2]), n, n, 0, n)
		i := slices.IndexFunc(items[start:max(start, stop)], func(item any) bool {
			r.work(1)
			return r.equal(item, a[0])
		})
		if i < 0 {
			fail("index found no such item in the %s", typeName(self))
		}
		return start + i
	}),
)

var cyclerMethods = table(
	define("next()", func(_ *renderer, self any, _ []any) any {
		c := self.(*cycler)
		item := c.items[c.position]
		c.position = (c.position + 1) % len(c.items)
		return item
	}),
	define("reset()", func(_ *renderer, self any, _ []any) any {
		self.(*cycler).position = 0
		return nil
	}),
)
