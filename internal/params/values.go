package params

import (
	"cmp"
	"context"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/penstock-llm/penstock/internal/base/spelling"
	"github.com/penstock-llm/penstock/internal/base/work"
)

// Members are those of a JSON object.
type Members = map[string]jsontext.Value

// Values are one request's parameters. A nil field is unset.
type Values struct {
	Generation
	Extras

	// Unknown has the paths of the first fields that we have never heard of.
	Unknown []string

	prefix string            // of every path, on a route that has one name for each parameter
	paths  map[string]string // the caller's, by our name
	doubts []doubt
}

// doubt is a value that may or may not ask for something, depending on the others.
type doubt struct {
	*parameter
	path  string
	value any
}

// MaxUnknown is how many unknown fields are noted.
const MaxUnknown = 64

const maxNesting = 3

// Read takes the members of an object that its route has no use for itself. They override those
// of an earlier call. An error is an [*Error], or that of [work.Yield].
func (v *Values) Read(ctx context.Context, route Route, members Members) error {
	if v.paths == nil {
		v.paths = map[string]string{}
	}
	r := reader{v, ctx, route, map[*parameter]string{}}
	return r.object("", members, 0)
}

// reader reads one object, and those within it.
type reader struct {
	*Values
	ctx   context.Context
	route Route
	seen  map[*parameter]string
}

func (r reader) object(prefix string, members Members, depth int) error {
	for _, name := range slices.Sorted(maps.Keys(members)) {
		if err := work.Yield(r.ctx); err != nil {
			return err
		}
		path, value := fmt.Sprintf("%s%.100s", prefix, name), members[name]
		switch p := find(name, r.route); {
		case value.Kind() == jsontext.KindNull:
		case name == "max_tokens" && isSet(members["max_completion_tokens"]): // which replaces it in OpenAI's API
		case p != nil:
			if err := r.member(p, name, path, value); err != nil {
				return err
			}
		case !slices.Contains(containers, spelling.Fold(name)):
			r.note(path)
		case depth == maxNesting:
			return fault(path, "is nested too deep; send its members at the top level")
		case simplify(value) != nil:
			inner, err := membersOf(r.ctx, path, value, "an object")
			if err != nil {
				return err
			}
			if err := r.object(path+".", inner, depth+1); err != nil {
				return err
			}
		}
	}
	return nil
}

func isSet(value jsontext.Value) bool { return len(value) > 0 && value.Kind() != jsontext.KindNull }

func (v *Values) note(path string) {
	if len(v.Unknown) < MaxUnknown {
		v.Unknown = append(v.Unknown, path)
	}
}

func (r reader) member(p *parameter, name, path string, text jsontext.Value) error {
	bare := text
	// Triton's sample client sends strings, and KServe's gRPC client can send no fraction otherwise.
	if r.route == V2 || !p.honouredOn(r.route) {
		bare = unquote(text)
	}
	if !p.honouredOn(r.route) {
		switch value := simplify(bare); {
		case value == nil || isAmong(value, p.neutral):
		case p.harmless != nil:
			r.doubts = append(r.doubts, doubt{p, path, value})
		default:
			return p.refusal(path)
		}
		return nil
	}
	if unset, ok := absent[spelling.Fold(name)]; ok && isAmong(simplify(bare), unset) {
		return nil
	}

	if p.field(r.Values) == &r.User { // no value is refused
		r.User = UserOf(text)
		return nil
	}

	field := reflect.ValueOf(p.field(r.Values)).Elem()
	value := reflect.New(field.Type())
	switch value.Interface().(type) {
	case **string, *[]string:
		bare = text
	}
	if err := decode(r.ctx, path, bare, value.Interface()); err != nil || value.Elem().IsNil() {
		return err
	}
	if other, ok := r.seen[p]; ok && !reflect.DeepEqual(field.Interface(), value.Elem().Interface()) {
		return fault(path, "disagrees with %s, which means the same; send only one", other)
	}
	field.Set(value.Elem())
	r.seen[p], r.paths[p.name()] = path, path
	return nil
}

// FieldName gives the path under which the caller sent a parameter, or else the one that its route knows best.
func (v *Values) FieldName(name string) string {
	if v.prefix != "" {
		return v.prefix + name
	}
	return cmp.Or(v.paths[name], openAINames[name], name)
}

// Settle is the one check of a request's parameters. It gives them over the defaults. An error is an [*Error].
func (v *Values) Settle(defaults Generation) (Generation, error) {
	g := v.Over(defaults)
	if v.N != nil && v.BestOf == nil && g.BestOf != nil { // a default best_of is no limit on n
		g.BestOf = new(max(*v.N, *g.BestOf))
	}
	if err, ok := errors.AsType[*Error](cmp.Or(v.checkRanges(), g.checkCounts(v.N))); ok {
		return Generation{}, &Error{v.FieldName(err.Field), err.Message}
	}
	for _, d := range v.doubts {
		if !d.harmless(d.value, g) {
			return Generation{}, d.refusal(d.path)
		}
	}
	return g, nil
}

// ForClassifier has only the parameters that a sequence classifier checks. It ignores the rest.
func (v *Values) ForClassifier() *Values {
	return &Values{MaxInputTokens: v.MaxInputTokens, Details: v.Details, CacheSalt: v.CacheSalt, Priority: v.Priority, prefix: v.prefix, paths: v.paths}
}

// CheckPrompt refuses a prompt that the caller has asked us to cut, and that we have not.
func (v *Values) CheckPrompt(tokens int) error {
	for _, name := range []string{"max_input_tokens", "truncation_length"} {
		if limit := *named(name).field(v).(**int64); limit != nil && int64(tokens) > *limit {
			return fault(v.FieldName(name), "is %d, and the prompt has %d tokens, which are not cut here; raise it, or shorten the prompt", *limit, tokens)
		}
	}
	return nil
}

// Stray takes the members of an object in which no parameter is read. It refuses those that ask
// for something, and gives the paths of the unknown ones.
func Stray(ctx context.Context, prefix string, members Members) (unknown []string, err error) {
	var v Values
	for _, name := range slices.Sorted(maps.Keys(members)) {
		if err := work.Yield(ctx); err != nil {
			return nil, err
		}
		path := fmt.Sprintf("%s%.100s", prefix, name)
		switch p, value := find(name, Predict), simplify(members[name]); {
		case p == nil && !slices.Contains(containers, spelling.Fold(name)):
			v.note(path)
		case p != nil && p.honouredOn(Predict) && p.neutral != anything && isSet(members[name]):
			return nil, fault(path, "is not a known field here; send %s among the request's parameters", p.name())
		case value == nil || p != nil && isAmong(value, p.neutral):
		case p == nil:
			return nil, fault(path, "is not a known field here")
		default:
			return nil, p.refusal(path)
		}
	}
	return v.Unknown, nil
}
