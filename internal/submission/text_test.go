package submission

import (
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

func TestWhatIsClearReadsAsTheCleanFile(t *testing.T) {
	for _, c := range [][2]string{
		{`generation_params: {'top_k': 80, 'seed': None, 'ignore_eos': True, 'stopping_words': ['\n', 'You:', '\\n', "it's", '\x1b\u200b\d']}`,
			`generation_params: {top_k: 80, ignore_eos: true, stopping_words: ["\n", "You:", "\\n", "it's", "\e\u200b\\d"]}`},
		{`{'model': 'a/b', 'quantize': None, 'reward_model': None, 'reward_label': None, 'formatter': {'bot_template': '{bot_name}: {message}\n', 'memory_template': None}, 'gates': None}`,
			`{model: a/b, formatter: {bot_template: "{bot_name}: {message}\n"}}`},
		{"formatter:\n  response_template: |\n    {bot_name}:\n", `formatter: {response_template: "{bot_name}:"}`},
		{"formatter:\r\n  response_template: > # folded\r\n    {bot_name}:\r\n", `formatter: {response_template: "{bot_name}:"}`},
		{"formatter:\n  response_template: |+\n    {bot_name}:\n", `formatter: {response_template: "{bot_name}:\n"}`},
		{"formatter:\n  response_template: |\n    <|im_start|>assistant\n  bot_template: |\n    <|im_start|>assistant\n    {message}",
			`formatter: {response_template: "<|im_start|>assistant\n", bot_template: "<|im_start|>assistant\n{message}\n"}`},
		{"model: >\n  a/b\ngeneration_params:\n  stopping_words:\n  - |\n    You:\n", `{model: a/b, generation_params: {stopping_words: ["You:"]}}`},
		{"generation_params: {top_k: 070, max_input_tokens: 1e3, top_p: 01, ignore_eos: on, details: no, stopping_words: [no, on, None]}",
			`generation_params: {top_k: 70, max_input_tokens: 1000, top_p: 1, ignore_eos: true, details: false, stopping_words: ["no", "on", "None"]}`},
		{"name: a #b\ngeneration_params: # c\n  top_k: 1 ##d\n  stopping_words: # e\n  - </s> # f\n  - a#b\n  - ”\nformatter:\n  prompt_template:  # g\n" +
			"  memory_template: P {memory}  # h\n  bot_template: null # i\n  ## j\n  response_template: '#' ## k",
			`{name: a, generation_params: {top_k: 1, stopping_words: ["</s>", "a#b", "”"]}, formatter: {memory_template: "P {memory}", response_template: "#"}}`},
		{`formatter: {response_template: '{{{bot_name}}} {{x}} \text'}`, `{"formatter": {"response_template": "{{{bot_name}}} {{x}} \\text"}}`},
		{"{\n\t\"model\": \"s3://a/b\", # c // d\n\t\"aliases\": [\"a // b\",],\n}", `{model: "s3://a/b", aliases: ["a // b"]}`},
		{"\t{\"model\"\r\n\t:\"\\ud83e\\udd8a\\/\u2028\x7f\",\"gates\":{\"samples\":1E+1}}", `{model: "🦊/\L\x7f", gates: {samples: 10}}`},
		{"name:\ta\t\n", "name: a"},
		{"formatter:\n  prompt_template: # the default\ngeneration_params:\n  stopping_words: #none\ndeploy:\n  node_selector:\n    a: #any", "deploy: {node_selector: {}}"},
		{"generation_params: {stopping_words: [”., ’s]}", `generation_params: {stopping_words: ["”.", "’s"]}`},
		{"deploy: {env: {A: 070}, image_pull_secrets: [b], node_selector: {c: null, d: None}}",
			`deploy: {env: [{name: A, value: "070"}], image_pull_secrets: [{name: b}], node_selector: {d: "None"}}`},
	} {
		t.Run(c[0], func(t *testing.T) { testutil.Equal(t, read(t, c[0]), read(t, c[1])) })
	}
}

func TestALabelIsANameOrANumber(t *testing.T) {
	s := read(t, "reward_label: 0\ngates: {judge_label: safe}")
	testutil.Equal(t, []Literal{s.RewardLabel, s.Gates.JudgeLabel}, []Literal{"0", "safe"})
	s = read(t, `{"reward_label": "5 stars", "gates": {"judge_label": 1}}`)
	testutil.Equal(t, []Literal{s.RewardLabel, s.Gates.JudgeLabel}, []Literal{"5 stars", "1"})
}

func TestWhatIsUnclearIsRefusedWithItsEdit(t *testing.T) {
	const stops, template = "generation_params:\n  stopping_words: ", "formatter:\n  prompt_template: "
	for _, c := range [][3]string{
		{stops + `['\n', 'You:']`, ":2: generation_params.stopping_words[0] has a backslash", `write "\n"`},
		{stops + `[a, \nUser]`, ":2: generation_params.stopping_words[1] has a backslash", `write "\nUser"`},
		{template + `'{prompt}\r\n'`, ":2: formatter.prompt_template has a backslash", `write "{prompt}\r\n"`},
		{template + "|-\n    {prompt}\\n", ":2: formatter.prompt_template has a backslash", `write "{prompt}\n"`},
		{template + "### Input", `:2: formatter.prompt_template loses "### Input"`, "double quotes"},
		{template + "# Input", `:2: formatter.prompt_template loses "# Input"`, "double quotes"},
		{template + "\n    ### Input\nname: a", `:2: formatter.prompt_template loses "### Input"`, "double quotes"},
		{"formatter:\n  memory_template: P {memory} #### next", `:2: formatter.memory_template loses "#### next"`, "double quotes"},
		{stops + "###", `:2: generation_params.stopping_words loses "###"`, "double quotes"},
		{stops + "\n  - User #1", `:3: generation_params.stopping_words[0] loses "#1"`, "double quotes"},
		{stops + "[a, ###]\nname: a", ":4: not valid YAML", "from line 2; put templates and other text with {, : or # in double quotes"},
		{"deploy:\n  env:\n    COLOR: #fff", `:3: deploy.env[0].value loses "#fff"`, "double quotes"},
		{template + `"{{char}}: {prompt}"`, ":2: formatter.prompt_template has {{char}}", "write {bot_name}"},
		{template + `"To {{User}}"`, ":2: formatter.prompt_template has {{User}}", "write {user_name}"},
		{template + `"{{ prompt }}"`, ":2: formatter.prompt_template has {{ prompt }}", "write {prompt}"},
		{template + `"{{ .Prompt }}"`, ":2: formatter.prompt_template has {{ .Prompt }}", "write {prompt}"},
		{"formatter:\n  memory_template: '{{system}}'", ":2: formatter.memory_template has {{system}}", "write {memory}"},
		{template + "# input {prompt}", `:2: formatter.prompt_template loses "# input {prompt}"`, "double quotes"},
		{stops + "[”You”]", ":2: generation_params.stopping_words[0] has quotes", "straight"},
		{`generation_params: {'stopping_words': ('\n', 'You:')}`, ":1: not valid YAML", "in [ ], not ( )"},
		{template + "{{char}} said", ":2: not valid YAML", "{bot_name}"},
		{template + "{{char}}", ":2: formatter.prompt_template must be text", "{bot_name}"},
		{template + "{prompt}", ":2: formatter.prompt_template must be text", "double quotes"},
		{template + "off", ":2: formatter.prompt_template is off", `"" writes nothing`},
		{stops + `["\n{{user}}:"]`, ":2: generation_params.stopping_words[0] is", "write the name itself"},
		{stops + "[You:]", ":2: generation_params.stopping_words[0] must be text", `"You:"`},
		{stops + "[“You:”]", ":2: generation_params.stopping_words[0] has quotes", "straight"},
		{"{“name”: “a”}", ":1: the submission has the key", "straight"},
		{"formatter:\n  bot_template: “{bot_name}: {message}”", ":2: not valid YAML", "straight"},
		{"generation_params:\n\u00a0\u00a0top_k: 1", ":2: the submission has the key", "no-break"},
		{"name:\u00a0a\nmodel: b", ":2: not valid YAML", "no-break"},
		{"name: a\nmodel: a/b\u00a0", ":2: model has a space", "no-break"},
		{"generation_params:\n  top_k: \u00a01", ":2: generation_params.top_k must be a number", "no-break"},
		{"generation_params:\n\ttop_k: 1", ":2: not valid YAML", "not tabs"},
		{"generation_params: {temperature: 0,9}", `:1: generation_params has the unknown key "9"`, "no comma"},
		{"generation_params: {top_k:80}", `:1: generation_params has the unknown key "top_k:80"`, "a space after the colon"},
		{"generation_params: {'stopping_words': ['\"it\\'s\"']}", ":1: not valid YAML", "double quotes"},
		{"```yaml\nname: a\n```", ":1: not valid YAML", "Markdown"},
		{`{"gates": {"samples": "8"}}`, ":1: gates.samples must be a number", "remove its quotes"},
		{`name: "\e[32ma"`, ": name and aliases are", "control character"},
		{"name: None", ":1: name is None", "null"},
		{"deploy: {volumes: []}", `:1: deploy has the unknown key "volumes": it may have namespace, image,`, ""},
		{"deploy: {imagePullSecrets: []}", ":1: deploy has the unknown key", `did you mean "image_pull_secrets"?`},
		{"deploy:\n  labels: {a: b,\n    a: c}", `:3: mapping key "a" already defined at line 2`, ""},
		{"// ours\n{\"name\": \"a\"}", ":1: not valid JSON", "comment"},
		{"{\"model\": \"s3://a\",\n\"aliases\": [\"a\", /* b */ \"c\"]}", ":2: not valid JSON", "comment"},
		{"{\"gates\": {\"samples\": 1,},\n\"name\": \"a\"// b\n}", ":2: not valid JSON", "comment"},
		{"{\"name\": \"\\ud83e\\udd8a\",\n\"model\": \"a\",\n}", ":2: not valid JSON", "a comma follows the last item"},
	} {
		path := testutil.TempFile(t, "s.yaml", c[0])
		if _, err := Read(path); err == nil || !strings.HasPrefix(err.Error(), path+c[1]) || !strings.Contains(err.Error(), c[2]) {
			t.Errorf("%q gives %v, want %q and %q", c[0], err, c[1], c[2])
		}
	}
}

func TestNamesAreReadFromAFileThatCannotBeServed(t *testing.T) {
	path := testutil.TempFile(t, "s.yaml", "name: None\nmodel: a/b\ndeploy: {namespace: c}\ngeneration_params: {top_p: 5, stopping_words: ['\\n']}\n"+
		"formatter:\n  bot_template: '{{char}}'\n  prompt_template: ### Input")

	s, err := ReadNames(path)
	if err != nil {
		t.Fatal(err)
	}
	testutil.Equal(t, *s, Submission{Name: "None", Model: "a/b", Deploy: Deploy{Namespace: "c"}})
	if _, err := ReadNames(testutil.TempFile(t, "s.yaml", "name: a\ndeploy: {namespce: c}")); err == nil {
		t.Error("a misspelt namespace would lead to the service of another one")
	}
}
