package params

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/penstock-llm/penstock/internal/base/work"
)

// Integer reads every digit of a JSON integer, and takes 70.0 for 70. An error continues a sentence
// that starts with the field's name.
func Integer(value jsontext.Value) (int64, error) {
	if value.Kind() != jsontext.KindNumber {
		return 0, errors.New("must be an integer")
	}
	if n, err := strconv.ParseInt(string(value), 10, 64); err == nil {
		return n, nil
	}
	f, err := strconv.ParseFloat(string(value), 64)
	switch {
	case err != nil || math.Abs(f) >= 1<<53:
		return 0, errors.New("is out of range: write it as an integer of at most 64 bits, signed")
	case f != math.Trunc(f):
		return 0, errors.New("must be an integer")
	}
	return int64(f), nil
}

// decode fills one of the fields of [Values], and leaves it nil if the value is empty.
func decode(ctx context.Context, path string, value jsontext.Value, field any) (err error) {
	switch field := field.(type) {
	case **int64:
		*field = new(int64)
		if **field, err = Integer(value); err != nil {
			err = fault(path, "%v", err)
		}
	case **float64:
		*field = new(float64)
		**field, err = number(path, value)
	case **bool:
		err = unmarshal(path, value, field, "true or false")
	case **string:
		err = unmarshal(path, value, field, "a string")
	case *[]string:
		*field, err = words(path, value)
	case *map[int64]float64:
		*field, err = biases(ctx, path, value)
	}
	return err
}

func unmarshal(path string, value jsontext.Value, to any, want string) error {
	if value.Kind() == jsontext.KindNull || json.Unmarshal(value, to, jsontext.AllowInvalidUTF8(true)) != nil {
		return fault(path, "must be %s", want)
	}
	return nil
}

// membersOf yields as it reads, since an object may have tens of thousands.
func membersOf(ctx context.Context, path string, value jsontext.Value, want string) (members Members, _ error) {
	if json.UnmarshalRead(work.Reader(ctx, bytes.NewReader(value)), &members, jsontext.AllowInvalidUTF8(true)) != nil {
		return nil, cmp.Or(work.Yield(ctx), fault(path, "must be %s", want))
	}
	return members, nil
}

func number(path string, value jsontext.Value) (x float64, err error) {
	want := "a number"
	if value.Kind() == jsontext.KindNumber {
		want = "a finite number"
	}
	err = unmarshal(path, value, &x, want)
	return x, err
}

// items reads no more of a list than limit, so that a long list of tiny values costs no memory.
func items(path string, value jsontext.Value, limit int) (list []jsontext.Value, _ error) {
	dec := jsontext.NewDecoder(strings.NewReader(string(value)), jsontext.AllowInvalidUTF8(true))
	_, err := dec.ReadToken()
	for err == nil && dec.PeekKind() != jsontext.KindEndArray {
		if len(list) == limit {
			return nil, fault(path, "has more than the limit of %d entries", limit)
		}
		value, err = dec.ReadValue()
		list = append(list, value.Clone())
	}
	return list, err
}

// words are a string or a list of strings.
func words(path string, value jsontext.Value) (words []string, _ error) {
	if value.Kind() != jsontext.KindBeginArray {
		var word string
		if err := unmarshal(path, value, &word, "a string or a list of strings"); err != nil || word == "" {
			return nil, err
		}
		return []string{word}, nil
	}
	list, err := items(path, value, MaxStops)
	for i := 0; err == nil && i < len(list); i++ {
		words = append(words, "")
		err = unmarshal(fmt.Sprintf("%s[%d]", path, i), list[i], &words[i], "a string")
	}
	return words, err
}

const maxBiases = 1 << 16

// biases are OpenAI's object, or llama.cpp's list of [id, bias], in which false bans a token.
func biases(ctx context.Context, path string, value jsontext.Value) (biases map[int64]float64, err error) {
	const want = "an object of token ids and numbers"
	members := Members{}
	if value.Kind() == jsontext.KindBeginArray {
		list, err := items(path, value, maxBiases)
		if err != nil {
			return nil, err
		}
		for _, item := range list {
			var pair [2]jsontext.Value
			if err := cmp.Or(work.Yield(ctx), unmarshal(path, item, &pair, want)); err != nil {
				return nil, err
			}
			if pair[1].Kind() == jsontext.KindFalse {
				pair[1] = jsontext.Value("-100")
			}
			members[string(pair[0])] = pair[1]
		}
	} else if members, err = membersOf(ctx, path, value, want); err != nil {
		return nil, err
	}
	if len(members) > 0 {
		biases = make(map[int64]float64, len(members))
	}
	for key, bias := range members {
		if err := work.Yield(ctx); err != nil {
			return nil, err
		}
		id, err := strconv.ParseInt(key, 10, 64)
		if err != nil || strconv.FormatInt(id, 10) != key { // one spelling, so no id comes twice
			return nil, fault(path, "has the key %.40q, which is not a token id", key)
		}
		if biases[id], err = number(path+"["+key+"]", bias); err != nil {
			return nil, err
		}
	}
	return biases, nil
}

// unquote gives the number or boolean that a string spells, or else the value as it is.
func unquote(value jsontext.Value) jsontext.Value {
	const longestNumber = 40
	if value.Kind() != jsontext.KindString || len(value) > longestNumber {
		return value
	}
	bare := jsontext.Value(strings.ToLower(string(value[1 : len(value)-1])))
	if kind := bare.Kind(); (kind == jsontext.KindNumber || kind == jsontext.KindTrue || kind == jsontext.KindFalse) && bare.IsValid() {
		return bare
	}
	return value
}
