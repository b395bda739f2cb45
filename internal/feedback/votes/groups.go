package votes

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// group is the models that share a scale: from each, a chain of wins or ties leads to every other.
type group struct {
	names   []string
	matches []match // with the models numbered as in names
	votes   float64 // among them
	// won and lost count the votes against other groups, none of which is a tie.
	won, lost float64
}

// groups gives those with the most votes first.
func (t *Tally) groups() (groups []*group) {
	groupOf, numberIn := make([]*group, len(t.names)), make([]int, len(t.names))
	for _, members := range t.stronglyConnected() {
		slices.SortFunc(members, func(a, b int) int { return cmp.Compare(t.names[a], t.names[b]) })
		g := &group{}
		for i, member := range members {
			groupOf[member], numberIn[member], g.names = g, i, append(g.names, t.names[member])
		}
		groups = append(groups, g)
	}
	for _, m := range t.matches {
		if a, b := groupOf[m.a], groupOf[m.b]; a == b {
			m.a, m.b = numberIn[m.a], numberIn[m.b]
			a.matches, a.votes = append(a.matches, m), a.votes+m.votes()
		} else {
			a.won, a.lost, b.won, b.lost = a.won+m.wins, a.lost+m.losses, b.won+m.losses, b.lost+m.wins
		}
	}
	slices.SortFunc(groups, func(a, b *group) int {
		return cmp.Or(cmp.Compare(b.votes, a.votes), cmp.Compare(a.names[0], b.names[0]))
	})
	return groups
}

// stronglyConnected is Kosaraju's algorithm, on the graph of who beat or tied whom.
func (t *Tally) stronglyConnected() (components [][]int) {
	beat, lostTo := make([][]int, len(t.names)), make([][]int, len(t.names))
	for _, m := range t.matches {
		if m.wins+m.ties > 0 {
			beat[m.a], lostTo[m.b] = append(beat[m.a], m.b), append(lostTo[m.b], m.a)
		}
		if m.losses+m.ties > 0 {
			beat[m.b], lostTo[m.a] = append(beat[m.b], m.a), append(lostTo[m.a], m.b)
		}
	}
	var order []int
	seen := make([]bool, len(t.names))
	for model := range t.names {
		order = appendPostorder(order, beat, model, seen)
	}
	clear(seen)
	for _, model := range slices.Backward(order) {
		if !seen[model] {
			components = append(components, appendPostorder(nil, lostTo, model, seen))
		}
	}
	return components
}

func appendPostorder(order []int, edges [][]int, from int, seen []bool) []int {
	if seen[from] {
		return order
	}
	seen[from] = true
	for _, next := range edges[from] {
		order = appendPostorder(order, edges, next, seen)
	}
	return append(order, from)
}

// whyApart says why a group can't be put on a scale with the other models.
func (g *group) whyApart() string {
	who, alone := list(g.names), len(g.names) == 1
	switch {
	case g.won+g.lost == 0:
		return fmt.Sprintf("no vote compares %s with any other model", who)
	case g.lost == 0 && alone:
		return fmt.Sprintf("%s never lost or tied (it won %.0f), so no rating is high enough", who, g.won)
	case g.won == 0 && alone:
		return fmt.Sprintf("%s never won or tied (it lost %.0f), so no rating is low enough", who, g.lost)
	case g.lost == 0:
		return fmt.Sprintf("%s never lost to the other models (they won %.0f), so their lead has no limit", who, g.won)
	case g.won == 0:
		return fmt.Sprintf("%s never beat the other models (they lost %.0f), so their gap has no limit", who, g.lost)
	}
	return fmt.Sprintf("%s only ever beat some models and only ever lost to others, so the gaps have no limit", who)
}

func list(names []string) string {
	const most = 4
	var quoted []string
	for _, name := range names[:min(len(names), most)] {
		quoted = append(quoted, strconv.Quote(name))
	}
	if len(names) > most {
		quoted = append(quoted, fmt.Sprintf("%d more", len(names)-most))
	}
	if last := len(quoted) - 1; last > 0 {
		return strings.Join(quoted[:last], ", ") + " and " + quoted[last]
	}
	return quoted[0]
}
