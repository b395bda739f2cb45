package tokenizer

import (
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"strconv"
)

// maxID is far above any real vocabulary, and keeps a damaged file from sizing a huge table.
const maxID = 1 << 21

func outOfRange(id int32) bool { return id < 0 || id > maxID }

// vocabulary is a model's own tokens, as tokenizer.json spells them.
type vocabulary struct {
	ids       map[string]int32
	spellings []string // by id; empty in a gap
}

// UnmarshalJSONFrom reads an object of spellings and ids. Reading it is much of a server's start-up time, so the
// spellings share one string and the map is made at its final size.
func (v *vocabulary) UnmarshalJSONFrom(d *jsontext.Decoder) error {
	if d.PeekKind() != '{' {
		return errors.New("the vocab is not an object")
	}
	if _, err := d.ReadToken(); err != nil {
		return err
	}
	type entry struct{ start, end, id int32 }
	var entries []entry
	var text []byte
	var size int32
	for d.PeekKind() != '}' {
		start := len(text)
		var err error
		if text, err = appendString(d, text); err != nil {
			return err
		}
		number, err := d.ReadValue()
		if err != nil {
			return err
		}
		id, err := strconv.ParseInt(string(number), 10, 32)
		if err != nil || outOfRange(int32(id)) {
			return fmt.Errorf("token %q has id %s, outside 0 to %d", text[start:], number, maxID)
		}
		entries = append(entries, entry{int32(start), int32(len(text)), int32(id)})
		size = max(size, int32(id)+1)
	}
	all := string(text)
	v.ids, v.spellings = make(map[string]int32, len(entries)), make([]string, size)
	for _, e := range entries {
		spelling := all[e.start:e.end]
		v.ids[spelling], v.spellings[e.id] = e.id, spelling
	}
	_, err := d.ReadToken()
	return err
}

func appendString(d *jsontext.Decoder, dst []byte) ([]byte, error) {
	value, err := d.ReadValue()
	if err != nil {
		return nil, err
	}
	return jsontext.AppendUnquote(dst, value)
}
