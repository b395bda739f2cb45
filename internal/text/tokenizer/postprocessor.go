package tokenizer

import (
	"fmt"
	"slices"
)

type postProcessorSpec struct {
	Type       string               `json:"type"`
	Processors []*postProcessorSpec `json:"processors"`
	Single     []struct {
		SpecialToken *struct {
			Name string `json:"id"`
		} `json:"SpecialToken"` // nil where the text goes
	} `json:"single"`
	SpecialTokens map[string]struct {
		IDs []int32 `json:"ids"`
	} `json:"special_tokens"`
}

// build returns the ids that go before and after a single text.
func (s *postProcessorSpec) build() (prefix, suffix []int32, err error) {
	if s == nil {
		return nil, nil, nil
	}
	switch s.Type {
	case "ByteLevel": // changes only offsets
		return nil, nil, nil
	case "Sequence":
		for _, inner := range s.Processors {
			before, after, err := inner.build()
			if err != nil {
				return nil, nil, err
			}
			prefix, suffix = slices.Concat(before, prefix), slices.Concat(suffix, after)
		}
		return prefix, suffix, nil
	case "TemplateProcessing":
		return s.buildTemplate()
	}
	return nil, nil, unsupported("post-processor", s.Type, "ByteLevel or TemplateProcessing")
}

func (s *postProcessorSpec) buildTemplate() (prefix, suffix []int32, err error) {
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
