package params

import "cmp"

// Schema is a JSON Schema.
type Schema = map[string]any

// Names lists the parameters that a route honours, as its clients know them best.
func Names(route Route) (names []string) {
	for i := range table {
		switch p := &table[i]; {
		case !p.honouredOn(route):
		case route == Predict:
			names = append(names, p.name())
		default:
			names = append(names, cmp.Or(openAINames[p.name()], p.name()))
		}
	}
	return names
}

// SchemaOf gives the type and range of a parameter, under any spelling, or nil if the route doesn't honour it.
// It has no default, which a generated client would send in place of the submission's.
func SchemaOf(route Route, name string) Schema {
	p := find(name, route)
	if p == nil || !p.honouredOn(route) {
		return nil
	}
	switch p.field(&Values{}).(type) {
	case **int64:
		return p.bounded(Schema{"type": "integer", "format": "int64"})
	case **float64:
		return p.bounded(Schema{"type": "number"})
	case **bool:
		return Schema{"type": "boolean"}
	case **string:
		return Schema{"type": "string", "maxLength": maxSaltBytes}
	case *[]string:
		return wordsSchema(route)
	case *map[int64]float64:
		return Schema{"type": "object", "propertyNames": Schema{"pattern": "^(0|[1-9][0-9]*)$"}, "additionalProperties": p.bounded(Schema{"type": "number"})}
	}
	panic("params: the type of " + p.name() + " has no schema")
}

func (p *parameter) bounded(s Schema) Schema {
	if p.least != p.most {
		s["minimum"] = p.least
	}
	if p.least != p.most && p.most != unbounded {
		s["maximum"] = p.most
	}
	return s
}

// wordsSchema allows a bare string, except where protobuf has the field.
func wordsSchema(route Route) Schema {
	word := Schema{"type": "string", "minLength": 1, "maxLength": MaxStopBytes}
	list := Schema{"type": "array", "items": word, "maxItems": MaxStops}
	if route == Predict {
		return list
	}
	return Schema{"anyOf": []Schema{word, list}}
}
