package params

import (
	"cmp"
	"math"
)

// Number gives the value of the named parameter, or its default if that is nil. It refuses a value
// that is out of range with an [*Error].
func Number[T int64 | float64](name string, value *T) (T, error) {
	p := named(name)
	return Or(value, T(p.byDefault)), within(p, value)
}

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

func (v *Values) check() error {
	for i := range table {
		if p := &table[i]; p.field != nil {
			if err := p.check(p.field(v)); err != nil {
				return err
			}
		}
	}
	return CheckLengths(Or(v.MinOutputTokens, 0), v.MaxOutputTokens)
}

func (p *parameter) check(field any) error {
	switch value := field.(type) {
	case **int64:
		return within(p, *value)
	case **float64:
		return within(p, *value)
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

// CheckLengths refuses limits on the output that no reply could meet. The upper one may be nil.
func CheckLengths(least int64, most *int64) error {
	err := cmp.Or(within(named("max_output_tokens"), most), within(named("min_output_tokens"), &least))
	if err == nil && least > Or(most, math.MaxInt64) {
		return fault("min_output_tokens", "is %d, above the output limit of %d", least, *most)
	}
	return err
}
