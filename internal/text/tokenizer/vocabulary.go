package tokenizer

import (
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode"
)

// maxID is far above any real vocabulary, and keeps a damaged file from sizing a huge table.
const maxID = 1 << 21

func outOfRange(id int32) bool { return id < 0 || id > maxID }

// vocabulary is a model's own tokens, as tokenizer.json spells them.
type vocabulary struct {
	ids       map[string]int32
	spellings []string  // by id; empty in a gap
	scores    []float64 // by id; only Unigram has them
}

// UnmarshalJSONFrom reads an object of spellings and ids. Reading it is much of a server's start-up time, so the
// spellings share one string and the map is made at its final size.
func (v *vocabulary) UnmarshalJSONFrom(d *jsontext.Decoder) error {
	if d.PeekKind() == '[' {
		return v.readScored(d)
	}
	if d.PeekKind() != '{' {
		return errors.New("the vocab is neither an object nor a list")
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
	*v = vocabulary{ids: make(map[string]int32, len(entries)), spellings: make([]string, size)}
	for _, e := range entries {
		spelling := all[e.start:e.end]
		v.ids[spelling], v.spellings[e.id] = e.id, spelling
	}
	_, err := d.ReadToken()
	return err
}

// readScored reads a list of spellings with their scores.
func (v *vocabulary) readScored(d *jsontext.Decoder) error {
	if _, err := d.ReadToken(); err != nil {
		return err
	}
	var spellings []string
	for v.scores = nil; d.PeekKind() != ']'; {
		spelling, score, err := readScoredToken(d)
		if err != nil {
			return fmt.Errorf("token %d: %w", len(spellings), err)
		}
		spellings, v.scores = append(spellings, spelling), append(v.scores, score)
	}
	if _, err := d.ReadToken(); err != nil {
		return err
	}
	return v.number(spellings)
}

func readScoredToken(d *jsontext.Decoder) (spelling string, score float64, err error) {
	for _, kind := range []jsontext.Kind{'[', '"', '0', ']'} {
		token, err := d.ReadToken()
		switch {
		case err != nil:
		case token.Kind() != kind:
			err = errors.New("it is not a spelling and a score")
		case kind == '"':
			spelling = token.String()
		case kind == '0':
			score, err = strconv.ParseFloat(token.String(), 64)
		}
		if err != nil {
			return "", 0, err
		}
	}
	return spelling, score, nil
}

// readLines reads vocab.txt, which has a spelling on each line.
func (v *vocabulary) readLines(text string) error {
	var spellings []string
	for line := range strings.Lines(text) {
		spellings = append(spellings, strings.TrimRightFunc(line, unicode.IsSpace))
	}
	return v.number(spellings)
}

// number gives each spelling its place in the list as its id. One that is repeated has its last place.
func (v *vocabulary) number(spellings []string) error {
	if len(spellings) > maxID {
		return tooLarge("the vocabulary", maxID, "tokens")
	}
	v.ids, v.spellings = make(map[string]int32, len(spellings)), spellings
	for id, spelling := range spellings {
		v.ids[spelling] = int32(id)
	}
	return nil
}

func appendString(d *jsontext.Decoder, dst []byte) ([]byte, error) {
	value, err := d.ReadValue()
	if err != nil {
		return nil, err
	}
	return jsontext.AppendUnquote(dst, value)
}
