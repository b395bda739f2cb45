package tokenizer

import (
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"slices"
)

// Pair has the special tokens that go before, between and after the two texts of a cross-encoder's input.
type Pair struct {
	Before, Between, After []int32
	// Typed says that the second text and After are of token type 1.
	Typed bool
}

// Pair is how this tokenizer joins two texts. The caller must not change its lists.
func (t *Tokenizer) Pair() Pair { return t.pair }

// addPostProcessor puts a step's ids around those of the steps before it.
func (t *Tokenizer) addPostProcessor(s *stepSpec) error {
	var single, pair Pair
	var err error
	switch s.Type {
	case "ByteLevel": // changes only offsets
		return nil
	case "BertProcessing", "RobertaProcessing":
		single, pair, err = s.markerLayouts()
	case "TemplateProcessing":
		single, pair, err = s.templateLayouts()
	default:
		err = unsupported("post-processor", s.Type, "BertProcessing, ByteLevel, RobertaProcessing or TemplateProcessing")
	}
	t.prefix, t.suffix = slices.Concat(single.Before, t.prefix), slices.Concat(t.suffix, single.After)
	t.pair = Pair{
		slices.Concat(pair.Before, t.pair.Before), slices.Concat(t.pair.Between, pair.Between),
		slices.Concat(t.pair.After, pair.After), pair.Typed,
	}
	return err
}

// marker is the cls or the sep of BertProcessing and RobertaProcessing.
type marker struct {
	id int32
	ok bool
}

// UnmarshalJSON reads a spelling and an id.
func (m *marker) UnmarshalJSON(data []byte) error {
	var fields [2]jsontext.Value
	if err := unmarshal(data, &fields); err != nil {
		return err
	}
	m.ok = true
	return unmarshal(fields[1], &m.id)
}

func (s *stepSpec) markerLayouts() (single, pair Pair, err error) {
	if !s.CLS.ok || !s.SEP.ok || outOfRange(s.CLS.id) || outOfRange(s.SEP.id) {
		return single, pair, damaged(errors.New("the post-processor has no valid id for its cls or its sep"))
	}
	cls, sep := []int32{s.CLS.id}, []int32{s.SEP.id}
	pair = Pair{Before: cls, Between: sep, After: sep, Typed: s.Type == "BertProcessing"}
	if !pair.Typed {
		pair.Between = slices.Concat(sep, sep)
	}
	return Pair{Before: cls, After: sep}, pair, nil
}

// templateProcessing is the post-processor that puts any special tokens around one text, or two.
type templateProcessing struct {
	Single        []templateItem `json:"single"`
	Pair          []templateItem `json:"pair"`
	SpecialTokens map[string]struct {
		IDs []int32 `json:"ids"`
	} `json:"special_tokens"`
}

type templateItem struct {
	SpecialToken *struct {
		Name string `json:"id"`
	} `json:"SpecialToken"` // nil where a text goes
	Text struct {
		Type int `json:"type_id"`
	} `json:"Sequence"`
}

func (s templateProcessing) templateLayouts() (single, pair Pair, err error) {
	if single, err = s.layout(s.Single, 1); err != nil {
		return single, pair, err
	}
	if pair, err = s.layout(s.Pair, 2); err != nil { // a generator has no use for pairs, so its file may neglect them
		pair = Pair{Before: single.Before, Between: single.After, After: single.After}
	}
	return single, pair, nil
}

// layout reads a template that should have so many texts.
func (s templateProcessing) layout(items []templateItem, texts int) (p Pair, err error) {
	seen, tokens := 0, 0
	for _, item := range items {
		if item.SpecialToken == nil {
			seen, p.Typed = seen+1, item.Text.Type == 1
			continue
		}
		token, ok := s.SpecialTokens[item.SpecialToken.Name]
		if !ok || slices.ContainsFunc(token.IDs, outOfRange) {
			return p, damaged(fmt.Errorf("the post-processor has no valid id for %q", item.SpecialToken.Name))
		}
		if tokens += len(token.IDs); tokens > maxAffixTokens {
			return p, tooLarge("the post-processor's template", maxAffixTokens, "tokens")
		}
		switch seen {
		case 0:
			p.Before = append(p.Before, token.IDs...)
		case texts:
			p.After = append(p.After, token.IDs...)
		default:
			p.Between = append(p.Between, token.IDs...)
		}
	}
	if seen != texts {
		return p, damaged(fmt.Errorf("the post-processor's template holds the text %d times", seen))
	}
	return p, nil
}
