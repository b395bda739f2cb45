package kvcache

// lru orders pages by when they were pushed. It is a ring in which links[0] joins the two ends, and
// links[id+1] belongs to page id.
type lru struct {
	links  []link
	length int
}

type link struct{ older, newer int32 }

func newLRU(pages int) lru { return lru{links: make([]link, 1, 1+pages)} }

// addPage makes room for the next page id.
func (l *lru) addPage() { l.links = append(l.links, link{}) }

func (l *lru) oldest() int32 { return l.links[0].newer - 1 }

func (l *lru) push(id int32) {
	newest := l.links[0].older
	l.links[id+1] = link{older: newest}
	l.links[newest].newer = id + 1
	l.links[0].older = id + 1
	l.length++
}

func (l *lru) remove(id int32) {
	gone := l.links[id+1]
	l.links[gone.older].newer = gone.newer
	l.links[gone.newer].older = gone.older
	l.length--
}
