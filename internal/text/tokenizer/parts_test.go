package tokenizer

import (
	"strings"
	"testing"
)

func TestPlainPartsHoldNoSpecialToken(t *testing.T) {
	const normalizedSpecials = `[{"content": "<s>", "special": true, "normalized": true}, {"content": "</s>", "special": true}]`
	for _, c := range []struct {
		name, added, normalizer string
		parts                   string // every second one is plain
		want                    string
	}{
		{name: "inside", parts: "<s>¦</s>¦</s>", want: "<s>|<|/|s|>|</s>"},
		{name: "straddling", parts: "<¦s>¦ ¦<s¦>", want: "<|s|>| |<|s|>"},
		{name: "around", parts: "<¦s¦>", want: "<|s|>"},
		{name: "empty", parts: "<¦¦s>", want: "<s>"},
		{name: "merges cross", parts: "h¦i ¦hi", want: "hi| hi"},
		{name: "after bad bytes", parts: "\xff¦<s>¦<s>", want: "\xef|\xbf|\xbd|<|s|>|<s>"},
		{name: "not special", added: `[{"content": "<a>"}, {"content": "<a>b", "special": true}]`, parts: "¦<a>b", want: "<a>|b"},
		{name: "no normalizer", added: normalizedSpecials, parts: "</s><s>¦<s>¦<s>", want: "</s>|<s>|<|s|>|<s>"},
		{name: "shrinking", added: normalizedSpecials, normalizer: `{"type": "NFKC"}`,
			parts: "</s>¦ｈｉ＜s＞¦<s>¦<s>¦<s>", want: "</s>|hi|<|s|>|<s>|<|s|>|<s>"},
		{name: "joining", added: normalizedSpecials, normalizer: `{"type": "NFC"}`,
			parts: "e¦\u0301¦<s>¦<s>", want: "\xc3|\xa9|<s>|<|s|>"},
		{name: "prefixing", added: normalizedSpecials, normalizer: `{"type": "Prepend", "prepend": " "}`,
			parts: "<s>¦ <s>¦ <s>", want: " <s>| |<|s|>| <s>"},
	} {
		t.Run(c.name, func(t *testing.T) {
			s := byteLevelSketch()
			if s.normalizer = c.normalizer; c.added != "" {
				s.added = c.added
			}
			tok := s.build(t)
			var parts []Part
			for i, text := range strings.Split(c.parts, "¦") {
				parts = append(parts, Part{Text: text, Plain: i%2 == 1})
			}
			ids, err := tok.EncodeParts(t.Context(), parts, EncodeOptions{})
			if got := show(tok, ids); err != nil || got != c.want {
				t.Errorf("got %q, %v; want %q", got, err, c.want)
			}
		})
	}
}
