package kvcache

import (
	"encoding/binary"
	"hash/maphash"
	"slices"
)

// Salt keeps sequences apart: they share pages only if their salts are equal.
type Salt [2]uint64

// Owner names a request. A cached page is its publisher's own, until another finds or publishes it too.
type Owner uint64

// Nobody owns the pages that can't be discarded.
const Nobody Owner = 0

// Prefix names the tokens in a sequence's leading full pages. The zero value is the root of the zero salt.
type Prefix struct {
	salt  Salt
	pages int
	hash  uint64
	// id is never given to other tokens, whereas hashes collide and pages are recycled.
	id uint64
}

// Root is the empty prefix, from which the sequences of one salt start.
func Root(salt Salt) Prefix { return Prefix{salt: salt, hash: salt[0] ^ salt[1]} }

// Pages counts the pages that the prefix fills.
func (p Prefix) Pages() int { return p.pages }

// Match looks for the pages that continue prefix with tokens. It appends those it finds to table,
// which holds the prefix, and returns the table and the longer prefix.
func (p *Pool) Match(table []int32, prefix Prefix, tokens []int32, by Owner) ([]int32, Prefix) {
	for ; len(tokens) >= p.pageSize; tokens = tokens[p.pageSize:] {
		next := tokens[:p.pageSize]
		id, found := p.index[p.hash(prefix.hash, next)]
		if !found || !p.pages[id].continues(prefix, next) {
			break
		}
		page := &p.pages[id]
		if page.references == 0 {
			p.cached.remove(id)
		}
		page.references++
		page.owner = page.ownerWith(by)
		table, prefix = append(table, id), page.prefix
	}
	return table, prefix
}

// Publish lets [Pool.Match] find the pages of table that follow prefix and are filled by tokens,
// and returns the longer prefix. Their keys and values must be complete, and never change again.
func (p *Pool) Publish(table []int32, prefix Prefix, tokens []int32, by Owner) Prefix {
	for ; len(tokens) >= p.pageSize; tokens = tokens[p.pageSize:] {
		prefix = p.publish(table[prefix.pages], prefix, tokens[:p.pageSize], by)
	}
	return prefix
}

func (p *Pool) publish(id int32, parent Prefix, tokens []int32, by Owner) Prefix {
	p.lastID++
	prefix := Prefix{salt: parent.salt, pages: parent.pages + 1, hash: p.hash(parent.hash, tokens), id: p.lastID}
	// The newer page takes the older one's place. If they hold the same, it takes its children too.
	if older, found := p.index[prefix.hash]; found {
		if p.pages[older].continues(parent, tokens) {
			prefix, by = p.pages[older].prefix, p.pages[older].ownerWith(by)
		}
		p.forget(older)
	}
	page := &p.pages[id]
	page.prefix, page.parentID, page.tokens = prefix, parent.id, append(page.tokens[:0], tokens...)
	page.owner = by
	p.index[prefix.hash] = id
	return prefix
}

// forget takes a page out of the index.
func (p *Pool) forget(id int32) {
	page := &p.pages[id]
	delete(p.index, page.prefix.hash)
	page.prefix, page.owner = Prefix{}, Nobody
	if page.references == 0 {
		p.cached.remove(id)
		p.empty = append(p.empty, id)
	}
}

func (p *page) continues(parent Prefix, tokens []int32) bool {
	return p.parentID == parent.id && p.prefix.salt == parent.salt && slices.Equal(p.tokens, tokens)
}

// ownerWith is the page's owner once user has it too.
func (p *page) ownerWith(user Owner) Owner {
	if p.owner != user {
		return Nobody
	}
	return user
}

// chainedHash is seeded so that nobody can craft prompts that push others out of the index.
func chainedHash(seed maphash.Seed) func(parent uint64, tokens []int32) uint64 {
	var bytes []byte
	return func(parent uint64, tokens []int32) uint64 {
		bytes = binary.LittleEndian.AppendUint64(bytes[:0], parent)
		for _, token := range tokens {
			bytes = binary.LittleEndian.AppendUint32(bytes, uint32(token))
		}
		return maphash.Bytes(seed, bytes)
	}
}
