package params

import (
	"maps"
	"slices"
)

// within refuses NaN too.
func within[T int64 | float64](p *parameter, value *T) error {
	switch {
	case value == nil || p.least == p.most || float64(*value) >= p.least && float64(*value) <= p.most:
		return nil
	case p.most == unbounded:
		return fault(p.name(), "must be at least %v, not %v", p.least, *value)
	}
	return fault(p.name(), "must be from %v to %v, not %v", p.least, p.most, *value)
}

func (v *Values) checkRanges() error {
	for i := range table {
		if p := &table[i]; p.field != nil {
			if err := p.check(p.field(v)); err != nil {
				return err
			}
		}
	}
	return nil
}

func (p *parameter) check(field any) error {
	switch value := field.(type) {
	case **int64:
		return within(p, *value)
	case **float64:
		return within(p, *value)
	case *map[int64]float64:
		for _, key := range slices.Sorted(maps.Keys(*value)) {
			if err := within(p, new((*value)[key])); err != nil {
				return err
			}
		}
	case **string:
		if size := len(Or(*value, "")); size > maxSaltBytes {
			return fault(p.name(), "must be at most %d bytes, not %d", maxSaltBytes, size)
		}
	case *[]string:
		if len(*value) > MaxStops {
			return fault(p.name(), "has more than the limit of %d words", MaxStops)
		}
		for i, word := range *value {
			if word == "" || len(word) > MaxStopBytes {
				return fault(p.name(), "must have words of 1 to %d bytes, but word %d has %d", MaxStopBytes, i, len(word))
			}
		}
	}
	return nil
}

// checkCounts refuses parameters that are each in range, but that no reply could meet together.
func (g Generation) checkCounts(n *int64) error {
	if least, most := g.MinOutputTokens, g.MaxOutputTokens; least != nil && most != nil && *least > *most {
		return fault("min_output_tokens", "is %d, above the output limit of %d", *least, *most)
	}
	if n != nil && g.BestOf != nil && *g.BestOf < *n {
		return fault("best_of", "must be from %d to %d, not %d", *n, MaxChoices, *g.BestOf)
	}
	return nil
}
