package main

import (
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

func scripted(t *testing.T) string {
	return fixture.Scripted(t, fixture.Script{Pieces: []string{"red", " fo", "x r", "uns"}})
}

func TestGenerate(t *testing.T) {
	dir := scripted(t)
	for flag, want := range map[string]string{
		"--temperature=0": "red fox runs\n",
		"--raw":           "red fox runs\n",
		"--system=Short.": "red fox runs\n",
		"--max-tokens=2":  "red fo\n",
		"--stop=fox":      "red \n",
		"--stop=a,red":    "red fox runs\n",
	} {
		if got := mustRun(t, penstock(t, "generate", dir, "hi", "--seed=1", flag)); got.stdout != want || got.stderr != "" {
			t.Errorf("%s: got %+v, want %q", flag, got, want)
		}
	}
}

func TestGenerateAppliesItsFlags(t *testing.T) {
	reply := func(model string, flags ...string) string {
		args := append([]string{"generate", fixture.Tiny(t, model), "The river", "--max-tokens=12"}, flags...)
		return mustRun(t, penstock(t, args...)).stdout
	}
	greedy, seeded := reply("llama", "--temperature=0"), reply("llama", "--seed=1")
	for _, filter := range []string{"--top-k=1", "--top-p=0", "--min-p=1"} {
		if got := reply("llama", filter); got != greedy {
			t.Errorf("%s gave %q, and greedy decoding %q", filter, got, greedy)
		}
	}
	if seeded != reply("llama", "--seed=1") || seeded == reply("llama", "--seed=2") {
		t.Error("the seed does not decide the reply")
	}
	if greedy == reply("llama", "--temperature=0", "--raw") || greedy == reply("llama", "--temperature=0", "--system=x") {
		t.Error("the template does not shape the prompt")
	}
	if reply("gpt2", "--temperature=0") != reply("gpt2", "--temperature=0", "--raw") {
		t.Error("a model without a template is not continued as it is")
	}
}

func TestChatRemembers(t *testing.T) {
	lastReply := func(input string) string {
		chat := penstock(t, "generate", longContext(t), "--temperature=0", "--max-tokens=8", "--stop=\n")
		chat.Stdin = strings.NewReader(input)
		lines := strings.Split(mustRun(t, chat).stdout, "\n")
		return lines[len(lines)-2]
	}
	if alone := lastReply("two"); alone == lastReply("one\ntwo") || alone != lastReply("\r\ntwo\r\n") {
		t.Error("a reply does not depend on exactly the turns before it")
	}
}

func TestChatKeepsReasoningApart(t *testing.T) {
	dir := fixture.Scripted(t, fixture.Script{Pieces: []string{"<think>", "Hm", "</think>", "\n\nYes"}, Think: true})
	fixture.EditJSON(t, dir+"/tokenizer_config.json", func(config map[string]any) {
		config["chat_template"] = "{% if messages[1] is defined and (messages[1].content != 'Yes' or 'thinking' in messages[1]) %}" +
			"{{ raise_exception('the history has more than the answer') }}{% endif %}" +
			"{% for m in messages %}{{ m.content }}{% endfor %}<|assistant|>"
	})
	chat := penstock(t, "generate", dir, "--temperature=0")
	chat.Stdin = strings.NewReader("one\ntwo\n")
	if got := mustRun(t, chat); got.stdout != "Yes\nYes\n" || got.stderr != "Hm\n\nHm\n\n" {
		t.Errorf("got %+v", got)
	}
}

func TestChatSurvivesAFullContext(t *testing.T) {
	const turns = 12
	chat := penstock(t, "generate", scripted(t), "--temperature=0")
	half := strings.Repeat("hi\n", turns/2)
	chat.Stdin = strings.NewReader(half + strings.Repeat("zq", 100) + "\n" + half)
	r := run(t, chat)
	if want := strings.Repeat("red fox runs\n", turns); r.stdout != want || r.status != exitFailure {
		t.Errorf("got %+v, want %q", r, want)
	}
	testutil.Contains(t, r.stderr, "oldest messages are forgotten", "1 of the messages got no reply")
}
