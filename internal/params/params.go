// Package params has the one table of generation parameters, and reads them from requests and from
// a model's folder. A parameter is honoured, or accepted because it asks for nothing, or refused by name.
//
// table.go has everything about a parameter: its field, spellings, range, default, flag and use. The
// other files work from that table.
package params

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/penstock-llm/penstock/internal/base/spelling"
	"github.com/penstock-llm/penstock/kernels"
	penstockv1 "github.com/penstock-llm/penstock/proto/penstock/v1"
)

// FromProto reads the predict route's parameters, which may be nil. It relies on the generated struct,
// whose fields are tagged with their names.
func FromProto(p *penstockv1.Parameters) *Values {
	v := &Values{prefix: "parameters."}
	for field, value := range reflect.ValueOf(cmp.Or(p, &penstockv1.Parameters{})).Elem().Fields() {
		if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" {
			reflect.ValueOf(named(name).field(v)).Elem().Set(value)
		}
	}
	if v.User != nil {
		v.User = cutUser(*v.User)
	}
	return v
}

// Over fills what g leaves unset from defaults. Its stopping words add to theirs, unless it has an
// empty list, which removes them.
func (g Generation) Over(defaults Generation) Generation {
	if len(g.StoppingWords) > 0 {
		own := slices.DeleteFunc(slices.Clone(g.StoppingWords), func(word string) bool { return slices.Contains(defaults.StoppingWords, word) })
		g.StoppingWords = slices.Concat(defaults.StoppingWords, own)
	}
	if least := defaults.MinOutputTokens; least != nil && g.MaxOutputTokens != nil { // a default must not fail a short request
		defaults.MinOutputTokens = new(min(*least, max(0, *g.MaxOutputTokens)))
	}
	own, theirs := reflect.ValueOf(&g).Elem(), reflect.ValueOf(defaults)
	for i := range own.NumField() {
		if own.Field(i).IsNil() {
			own.Field(i).Set(theirs.Field(i))
		}
	}
	return g
}

// Check refuses, with an [*Error], what is out of range whatever the model.
func (g Generation) Check() error {
	return cmp.Or((&Values{Generation: g}).checkRanges(), g.checkCounts(nil))
}

// Sampling is what g asks of the sampler, with the table's defaults for what it leaves unset.
func (g Generation) Sampling() (s kernels.Sampling) {
	v := &Values{Generation: g}
	for i := range table {
		if p := &table[i]; p.use != nil {
			p.use(&s, p.number(v))
		}
	}
	return s
}

// Error is a fault in one parameter.
type Error struct {
	Field string
	// Message continues a sentence that starts with the field's name.
	Message string
}

func (e *Error) Error() string { return e.Field + " " + e.Message }

func fault(field, format string, args ...any) error {
	return &Error{field, fmt.Sprintf(format, args...)}
}

// Or is the value of a parameter, or the fallback if it is unset.
func Or[T any](value *T, fallback T) T {
	if value == nil {
		return fallback
	}
	return *value
}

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
