package jinja

import (
	"fmt"
	"slices"
)

// dict keeps its entries in the order of their insertion.
type dict struct {
	entries []entry
	index   map[any]int // positions by hash; only kept above fewEntries
}

type entry struct{ key, hash, value any }

const fewEntries = 8

type tupleHash string

// hash returns a comparable value that equal keys share, as 1, 1.0 and true do.
func (r *renderer) hash(key any) any {
	switch k := key.(type) {
	case string:
		r.read(key)
	case markup:
		return r.hash(string(k))
	case bool:
		return toInt(k)
	case float64:
		if float64(int(k)) == k {
			return int(k)
		}
	case undefined:
		return undefined("")
	case *dict:
		fail("a dict cannot be a key")
	case *sequence:
		if k.kind != tupleKind {
			fail("a %s cannot be a key", k.kind)
		}
		r.enter()
		defer r.leave()
		b := builder{r: r}
		for _, item := range k.items {
			text := string(r.hashText(item))
			b.add(fmt.Sprint(len(text), ":"), text)
		}
		return tupleHash("(" + b.String())
	}
	return key
}

func (r *renderer) hashText(item any) tupleHash {
	hash := r.hash(item)
	if text, ok := hash.(tupleHash); ok {
		return text
	}
	return tupleHash(r.repr(hash))
}

func (d *dict) size() int {
	if d == nil {
		return 0
	}
	return len(d.entries)
}

func (d *dict) find(hash any) (int, bool) {
	if d.size() > fewEntries {
		i, ok := d.index[hash]
		return i, ok
	}
	for i := range d.size() {
		if d.entries[i].hash == hash {
			return i, true
		}
	}
	return 0, false
}

func (r *renderer) get(d *dict, key any) (any, bool) {
	if i, ok := d.find(r.hash(key)); ok {
		return d.entries[i].value, true
	}
	return nil, false
}

func (r *renderer) set(d *dict, key, value any) {
	hash := r.hash(key)
	if i, ok := d.find(hash); ok {
		d.entries[i].value = value
		return
	}
	r.allocate(3, itemSize)
	d.entries = append(d.entries, entry{key, hash, value})
	if d.size() > fewEntries {
		if d.index == nil {
			d.index = map[any]int{}
		}
		for i := len(d.index); i < d.size(); i++ {
			d.index[d.entries[i].hash] = i
		}
	}
}

// update copies the entries of from, which may be nil, into d.
func (r *renderer) update(d, from *dict) *dict {
	r.allocate(1, itemSize)
	for i := range from.size() {
		r.set(d, from.entries[i].key, from.entries[i].value)
	}
	return d
}

// pop removes a keyword argument and returns its value. It replaces *keywords with a copy, as the dict may be shared.
func (r *renderer) pop(keywords **dict, name string) (any, bool) {
	if (*keywords).size() == 0 {
		return nil, false
	}
	i, ok := (*keywords).find(name)
	if !ok {
		return nil, false
	}
	all := (*keywords).entries
	*keywords = r.update(new(dict), &dict{entries: slices.Concat(all[:i], all[i+1:])})
	return all[i].value, true
}

func (r *renderer) pairs(d *dict) []any {
	return mapped(d.entries, func(e entry) any { return r.tuple(e.key, e.value) })
}
