package tokenizer

import (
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
func (t *Tokenizer) Pair() Pair { return Pair{Before: t.prefix, Between: t.suffix, After: t.suffix} }

// templateProcessing is the post-processor that puts special tokens around a text.
type templateProcessing struct {
	Single []struct {
		SpecialToken *struct {
			Name string `json:"id"`
		} `json:"SpecialToken"` // nil where the text goes
	} `json:"single"`
	SpecialTokens map[string]struct {
		IDs []int32 `json:"ids"`
	} `json:"special_tokens"`
}

// addPostProcessor puts a step's ids around those of the steps before it.
func (t *Tokenizer) addPostProcessor(s *stepSpec) error {
	switch s.Type {
	case "ByteLevel": // changes only offsets
		return nil
	case "TemplateProcessing":
		before, after, err := s.ids()
		t.prefix, t.suffix = slices.Concat(before, t.prefix), slices.Concat(t.suffix, after)
		return err
	}
	return unsupported("post-processor", s.Type, "ByteLevel or TemplateProcessing")
}

func (s templateProcessing) ids() (prefix, suffix []int32, err error) {
	texts := 0
	for _, item := range s.Single {
		if item.SpecialToken == nil {
			texts++
			continue
		}
		token, ok := s.SpecialTokens[item.SpecialToken.Name]
		if !ok || slices.ContainsFunc(token.IDs, outOfRange) {
			return nil, nil, damaged(fmt.Errorf("the post-processor has no valid id for %q", item.SpecialToken.Name))
		}
		if len(prefix)+len(suffix)+len(token.IDs) > maxAffixTokens {
			return nil, nil, tooLarge("the post-processor's template", maxAffixTokens, "tokens")
		}
		if texts == 0 {
			prefix = append(prefix, token.IDs...)
		} else {
			suffix = append(suffix, token.IDs...)
		}
	}
	if texts != 1 {
		return nil, nil, damaged(fmt.Errorf("the post-processor's template holds the text %d times", texts))
	}
	return prefix, suffix, nil
}
