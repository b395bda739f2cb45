package tokenizer

import (
	"fmt"
	"slices"
	"strings"
)

// trie finds the tokens of a vocabulary that a text starts with. Its nodes are numbered breadth first from the root, 0,
// so each node's children are neighbours, and a large vocabulary takes a few bytes for each node.
type trie struct {
	labels   string  // by node: the byte that leads to it
	children []int32 // by node, and one more for the end: its first child
	tokens   []int32 // by node: the token that ends there, or noToken
}

const noNode = -1

func newTrie(v vocabulary) (trie, error) {
	type entry struct {
		spelling string
		id       int32
	}
	entries := make([]entry, 0, len(v.ids))
	for spelling, id := range v.ids {
		if len(spelling) > maxTokenBytes {
			return trie{}, tooLarge(fmt.Sprintf("token %d", id), maxTokenBytes, "bytes")
		}
		entries = append(entries, entry{spelling, id})
	}
	slices.SortFunc(entries, func(a, b entry) int { return strings.Compare(a.spelling, b.spelling) })

	var t trie
	labels := []byte{0}
	level, next := [][]entry{entries}, [][]entry(nil) // for each node of one depth, the entries under it
	for depth := 0; len(level) > 0; depth++ {
		for _, under := range level {
			token := int32(noToken)
			if len(under[0].spelling) == depth {
				token, under = under[0].id, under[1:]
			}
			t.tokens, t.children = append(t.tokens, token), append(t.children, int32(len(labels)))
			for len(under) > 0 {
				label, n := under[0].spelling[depth], 1
				for n < len(under) && under[n].spelling[depth] == label {
					n++
				}
				labels, next, under = append(labels, label), append(next, under[:n]), under[n:]
			}
		}
		level, next = next, level[:0]
	}
	t.labels, t.children = string(labels), append(t.children, int32(len(labels)))
	return t, nil
}

// child returns the node that b leads to, or noNode.
func (t *trie) child(node int32, b byte) int32 {
	first := t.children[node]
	if i := strings.IndexByte(t.labels[first:t.children[node+1]], b); i >= 0 {
		return first + int32(i)
	}
	return noNode
}
