package params

import (
	"strings"

	"github.com/penstock-llm/penstock/internal/base/spelling"
)

// rows has the parameters of each folded name.
var rows = func() map[string][]*parameter {
	index := map[string][]*parameter{}
	for i := range table {
		for name := range strings.FieldsSeq(spelling.Fold(table[i].names)) {
			index[name] = append(index[name], &table[i])
		}
	}
	return index
}()

// find prefers a row that is for the route. It is nil for a name that we have never heard of.
func find(name string, route Route) (found *parameter) {
	for _, p := range rows[spelling.Fold(name)] {
		if found == nil || p.routes&route != 0 {
			found = p
		}
	}
	return found
}

func named(name string) *parameter { return rows[spelling.Fold(name)][0] }

func (p *parameter) name() string {
	name, _, _ := strings.Cut(p.names, " ")
	return name
}

func (p *parameter) honouredOn(route Route) bool { return p.field != nil && p.routes&route != 0 }

// number is the value of a numeric parameter, or its default.
func (p *parameter) number(v *Values) float64 {
	if field, ok := p.field(v).(**int64); ok {
		return float64(Or(*field, int64(p.byDefault)))
	}
	return Or(*p.field(v).(**float64), p.byDefault)
}

// Canonical gives a [Generation]'s name for any spelling of one of its parameters.
func Canonical(other string) (name string, ok bool) {
	if p := find(other, Predict); p != nil && p.honouredOn(Predict) {
		return p.name(), true
	}
	return "", false
}
