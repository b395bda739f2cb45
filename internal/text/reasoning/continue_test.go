package reasoning

import (
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/fixture"
)

func TestAReplyThatContinuesAMessage(t *testing.T) {
	newSpeller(t, fixture.Script{Think: true}).check([]example{
		{"in the reasoning", "<|assistant|><think>\nSo", "\na\n</think>\nYes", "", reply{"\na", "Yes", false}},
		{"in the answer", "<think>a<|end|><|assistant|>So", " yes", "", reply{"", " yes", false}},
	})
	newSpeller(t, fixture.Script{Harmony: true}).check([]example{
		{"in the answer", harmonyPrompt + final + "So", " to be", "", reply{"", " to be", false}},
	})
}
