package prompt

import (
	"slices"
	"testing"
)

// The reasoning parser looks for think tags after the prompt's last control token.
func TestAMessagesThinkTagsAreTextWhereNoTokenEndsItsTurn(t *testing.T) {
	template := mustOpen(t, "llama", object{
		"chat_template": "{% for m in messages %}{{ m.role | title }}: {{ m.content }}\n{% endfor %}" +
			"{% if add_generation_prompt %}Assistant: <think>{% endif %}",
		"added_tokens_decoder": object{"600": object{"content": "<think>"}, "601": object{"content": "</think>"}},
	}, nil)
	ids, err := template.tokens([]Message{{Role: "user", Content: "Is <think> closed by </think>?"}}, RenderOptions{AddGenerationPrompt: true})
	think, _ := template.tokenizer.AddedToken("<think>")
	endThink, _ := template.tokenizer.AddedToken("</think>")
	if err != nil || slices.Index(ids, think) != len(ids)-1 || slices.Contains(ids, endThink) {
		t.Errorf("got %v, %v; want %d at the end alone, and no %d", ids, err, think, endThink)
	}
}
