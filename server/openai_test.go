package server

import (
	"bufio"
	"regexp"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

func TestOpenAIReplies(t *testing.T) {
	h := scripted(t, `say "`, "hi\n")
	const usage = `"usage":{"prompt_tokens":5,"completion_tokens":2,"total_tokens":7,"prompt_tokens_details":{"cached_tokens":0}}}`
	const chunk = `data: {"id":"chatcmpl-","object":"chat.completion.chunk","model":"alias","choices":[`
	const chunks = chunk + `{"index":0,"delta":{"role":"assistant","content":"say \""},"logprobs":null,"finish_reason":null}]}` + "\n\n" +
		chunk + `{"index":0,"delta":{"content":"hi\n"},"logprobs":null,"finish_reason":"length"}]}` + "\n\n"
	varying := regexp.MustCompile(`[A-Z2-7]{26}|"created":\d{10},"system_fingerprint":"[0-9a-f]{12}",`)
	for _, c := range []struct {
		path    string
		request obj
		want    string
	}{
		{"/v1/completions", obj{"prompt": "abcd"}, `{"id":"cmpl-","object":"text_completion","model":"alias","choices":[` +
			`{"index":0,"text":"say \"hi\n","logprobs":null,"finish_reason":"length"}],` + usage},
		{"/v1/chat/completions", obj{"messages": userSays("a")}, `{"id":"chatcmpl-","object":"chat.completion","model":"alias","choices":[` +
			`{"index":0,"message":{"role":"assistant","content":"say \"hi\n"},"logprobs":null,"finish_reason":"length"}],` + usage},
		{"/v1/chat/completions", obj{"messages": userSays("a"), "stream": true}, chunks + "data: [DONE]\n\n"},
		{"/v1/chat/completions", obj{"messages": userSays("a"), "stream": true, "stream_options": obj{"include_usage": true}},
			chunks + chunk + "]," + usage + "\n\ndata: [DONE]\n\n"},
	} {
		for _, prefix := range []string{"", "/openai"} {
			reply := h.Post(prefix+c.path, with(c.request, obj{"model": "alias", "temperature": 0, "max_tokens": 1, "max_completion_tokens": 2}))
			testutil.Equal(t, varying.ReplaceAllString(string(reply.Body), ""), c.want, prefix+c.path)
		}
	}
}

func TestChatChoicesOpenWithoutLogprobs(t *testing.T) {
	h := scripted(t, "hi")
	parameters := obj{"n": 2, "logprobs": true, "temperature": 0}
	h.Ask(t, chatStream, "go", parameters).SameAs(t, h.Ask(t, chatRoute, "go", parameters))
	stream := string(h.Post(chatStream.Request("go", parameters)).Body)
	const opening = `"delta":{"role":"assistant","content":""},"logprobs":{"content":[]}`
	testutil.Equal(t, []int{strings.Count(stream, opening), strings.Count(stream, `"role"`)}, []int{2, 2}, "openings and roles")
}

func TestUnsupportedFeatures(t *testing.T) {
	h := scripted(t, "hi")
	h.each(t, openAIProtocols, func(t *testing.T, p protocol) {
		for field, value := range (obj{
			"tools": []obj{{"type": "function"}}, "tool_choice": "required", "functions": []obj{{"name": "f"}},
			"response_format": obj{"type": "json_object"}, "suffix": "x", "modalities": []string{"audio"},
			"guided_regex": "a+", "stop_token_ids": []int{5},
		}) {
			testutil.Equal(t, h.Ask(t, p, "go", obj{field: value}).Invalid(t, field, "not supported").Field, field, "param")
		}
		h.Ask(t, p, "go", obj{
			"tools": []obj{}, "tool_choice": "none", "response_format": obj{"type": "text"}, "suffix": "", "modalities": []string{"text"},
			"parallel_tool_calls": true, "user": "u", "use_beam_search": false, "temperature": 0,
		}).Says(t, "hi", "stop")
	})
	h.Ask(t, chatRoute, "go", obj{"echo": true}).Invalid(t, "echo")
	h.Ask(t, chatRoute, nil, obj{"messages": []obj{{"role": "assistant", "tool_calls": []obj{{"id": "1"}}}}}).Invalid(t, "messages[0].tool_calls")
}

func TestChatTemplateInputs(t *testing.T) {
	dir := fixture.Scripted(t, fixture.Script{})
	fixture.EditJSON(t, dir+"/tokenizer_config.json", func(config obj) {
		config["chat_template"] = "{% if messages[0].role != 'user' %}{{ raise_exception('Users go first') }}{% endif %}" +
			"{{ messages[0].content }}{{ messages[0].name }}{{ messages[0].reasoning_content }}{{ budget }}{% if enable_thinking %}?{% endif %}{% if add_generation_prompt %}:{% endif %}"
	})
	h := serve(t, dir, engine.Options{})
	spell := func(text string) []int64 { return h.tokenize(t, obj{"prompt": text, "add_special_tokens": false}) }
	ada := obj{"messages": []obj{{"role": "user", "name": "Ada"}}}
	testutil.Equal(t, h.tokenize(t, ada), spell("Ada:"), "by default")
	testutil.Equal(t, h.tokenize(t, with(ada, obj{"add_generation_prompt": false, "chat_template_kwargs": obj{"enable_thinking": true}})), spell("Ada?"), "with options")
	testutil.Equal(t, h.tokenize(t, obj{
		"messages": []obj{{"role": "user", "reasoning_content": "Hm"}}, "chat_template_kwargs": obj{"budget": []any{512, nil}},
	}), spell("Hm[512, None]:"), "with reasoning and numbers")

	h.Ask(t, chatRoute, nil, with(ada, obj{"chat_template_kwargs": obj{"eos_token": strings.Repeat("x", 1024)}})).Invalid(t, "eos_token", "1024")
	h.Ask(t, chatRoute, nil, obj{"messages": []obj{{"role": "user"}}, "add_generation_prompt": false}).Invalid(t, "messages must have at least one token")
	h.Ask(t, chatStream, nil, obj{"messages": []obj{{"role": "system"}}}).Invalid(t, "messages", "Users go first")

	serve(t, fixture.Tiny(t, "gpt2"), engine.Options{}).Ask(t, chatRoute, "go", nil).Invalid(t, "messages", "template")
}

func TestTokensArriveAsTheyAreMade(t *testing.T) {
	h := scripted(t, "one", "two", "six")
	held := h.gate.hold(reaches(2)) // after the prompt's step
	reply, err := h.HTTP.Post(h.URL+"/v1/completions", "application/json", strings.NewReader(`{"prompt":"a","stream":true,"temperature":0}`))
	if err != nil {
		t.Fatal(err)
	}
	defer reply.Body.Close()
	if event := testutil.Must(bufio.NewReader(reply.Body).ReadString('\n')); !strings.Contains(event, `"text":"one"`) {
		t.Errorf("the first event is %s", event)
	}
	<-held
}
