package submission

import (
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/penstock-llm/penstock/internal/params"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/internal/text/formatter"
	penstockv1 "github.com/penstock-llm/penstock/proto/penstock/v1"
)

func read(t *testing.T, text string) Submission {
	t.Helper()
	s, err := Read(testutil.TempFile(t, "s.yaml", text))
	if err != nil {
		t.Fatal(err)
	}
	return *s
}

func TestEveryWayOfSavingReadsTheSame(t *testing.T) {
	want := Submission{
		Name: "nemo-chat", Aliases: []string{"legacy-name"}, Model: "mistralai/Mistral-Nemo-Instruct-2407", Quantize: "fp8",
		RewardModel: "s3://models/reward", RewardQuantize: "int8", RewardMaxInputTokens: new(int64(256)),
		GenerationParams: params.Generation{
			Temperature: new(0.9), TopP: new(1.0), MinP: new(0.05), TopK: new(int64(80)), PresencePenalty: new(0.0), FrequencyPenalty: new(0.0),
			StoppingWords: []string{"\n", "You:", "</s>", "🦊"}, MaxInputTokens: new(int64(1400)), BestOf: new(int64(7)), MaxOutputTokens: new(int64(70)),
		},
		Formatter: Formatter{
			MemoryTemplate: new(Template("{bot_name}'s Persona: {memory}\n####\n")), PromptTemplate: new(Template("")), TruncateByMessage: new(true),
		},
		RewardFormatter: Formatter{TruncationStep: new(int64(0))},
		Deploy: Deploy{
			Namespace: "models", Image: "penstock:1", Storage: "s3://models/nemo-chat", GPUs: new(1), MinReplicas: new(0), MaxReplicas: new(4),
			ServeArgs: []Literal{"--threads", "4"}, ServiceAccount: "models", NodeSelector: map[string]Literal{"example.com/gpu": "true"},
			Resources:   Resources{Requests: map[string]Literal{"cpu": "0.5"}, Limits: map[string]Literal{"memory": "16Gi"}},
			Tolerations: []Toleration{{Key: "gpu", Operator: "Exists", Effect: "NoExecute", TolerationSeconds: new(int64(60))}},
			EnvFrom:     []EnvSource{{SecretRef: &Reference{Name: "keys"}}},
		},
		Gates: Gates{MinThroughput: new(2.6), LatencyTarget: new(3700 * time.Millisecond)},
	}
	for _, name := range []string{"full.yaml", "full.json"} {
		data, err := os.ReadFile(filepath.Join("testdata", name))
		if err != nil {
			t.Fatal(err)
		}
		text := string(data)
		wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
		if err != nil {
			t.Fatal(err)
		}
		for form, saved := range map[string]string{
			"plain": text, "BOM and CRLF": "\uFEFF" + strings.ReplaceAll(text, "\n", "\r\n"), "UTF-16": wide,
		} {
			t.Run(name+"/"+form, func(t *testing.T) { testutil.Equal(t, read(t, saved), want) })
		}
	}
}

func TestNullIsUnsetAndZeroIsZero(t *testing.T) {
	testutil.Equal(t, read(t, "name:\naliases: ~\ndeploy: null\ngeneration_params: {seed: null, stopping_words: null}\nformatter: {bot_template: null}"), Submission{})
	testutil.Equal(t, read(t, "{name: null} # YAML"), Submission{})
	testutil.Equal(t, read(t, `{"name": null, "gates": {"latency_target": null}}`), Submission{})
	testutil.Equal(t, read(t, "generation_params: {seed: 0, details: false, stopping_words: []}").GenerationParams,
		params.Generation{Seed: new(int64(0)), Details: new(false), StoppingWords: []string{}})
}

func TestOtherSpellings(t *testing.T) {
	testutil.Equal(t, read(t, "---\ngeneration_params: {seed: 9007199254740993, best_of: 7.0, top_k: 070, max_input_tokens: 1_400, min_p: 5e-2, ignore_eos: yes}\n---\n").GenerationParams,
		params.Generation{Seed: new(int64(9007199254740993)), BestOf: new(int64(7)), TopK: new(int64(70)), MaxInputTokens: new(int64(1400)), MinP: new(0.05), IgnoreEOS: new(true)})
}

func TestFormatterDefaultsAndMerges(t *testing.T) {
	s := read(t, "formatter: &chat {prompt_template: '', bot_template: 'a{message}'}\nreward_formatter: {<<: *chat, bot_template: 'b{message}', truncation_step: 0, truncate_by_message: true}")
	want := formatter.DefaultConfig()
	testutil.Equal(t, Formatter{}.Config(), want)
	want.PromptTemplate, want.BotTemplate, want.Custom = "", "a{message}", true
	testutil.Equal(t, s.Formatter.Config(), want)
	want.BotTemplate, want.TruncationStep, want.TruncateByMessage = "b{message}", new(0), true
	testutil.Equal(t, s.RewardFormatter.Config(), want)
}

func TestFoldersAreRelativeToTheFile(t *testing.T) {
	root := t.TempDir()
	t.Chdir(root)
	t.Setenv("HOME", "/home/ada")
	if err := os.MkdirAll("chat/models/small", 0o700); err != nil {
		t.Fatal(err)
	}
	for model, want := range map[string]string{
		"./reward": root + "/chat/reward", "../reward": root + "/reward", ".": root + "/chat", "models/small": root + "/chat/models/small",
		"~/reward": "/home/ada/reward", "/srv/reward": "/srv/reward", "org/name@v1": "org/name@v1", "gpt2": "gpt2", "s3://b/../c": "s3://b/../c",
	} {
		if err := os.WriteFile("chat/s.yaml", []byte("model: "+model+"\nreward_model: "+model), 0o600); err != nil {
			t.Fatal(err)
		}
		s, err := Read("chat/s.yaml")
		if err != nil {
			t.Fatal(err)
		}
		testutil.Equal(t, []string{s.Model, s.RewardModel}, []string{want, want})
	}
}

func TestErrorsNameTheLineAndKey(t *testing.T) {
	for _, c := range [][2]string{
		{"name: a\nmdoel: b", `:2: the submission has the unknown key "mdoel": did you mean "model"?`},
		{"generation_params:\r\n  top_k: 1\r\n  temprature: null", `:3: generation_params has the unknown key "temprature": did you mean "temperature"?`},
		{"{\n\"deploy\": {\"tolerations\": [{},\n{\"efect\": 1}]}}", `:3: deploy.tolerations[1] has the unknown key "efect": did you mean "effect"?`},
		{"best_of: 7", `:1: the submission has the unknown key "best_of": it belongs under generation_params`},
		{"formatter:\n  gates: {}", `:2: formatter has the unknown key "gates": it belongs at the top level`},
		{"name: a\n\nname: a", `:3: mapping key "name" already defined at line 1`},
		{"{\"gates\": {\"min_throughput\": 1,\n\"min_throughput\": 2}}", `:2: mapping key "min_throughput" already defined at line 1`},
		{"name: a\n---\nname: b", ":2: a second document starts here"},
		{"generation_params:\n  best_of: 1.5", ":2: generation_params.best_of must be a whole number within 64 bits, not 1.5"},
		{"generation_params: {seed: 9223372036854775808}", ":1: generation_params.seed must be a whole number"},
		{`{"generation_params": {"top_p": "1"}}`, `:1: generation_params.top_p must be a number, not the text "1"`},
		{"generation_params: {top_p: .nan}", ":1: generation_params.top_p must be a number, not .nan"},
		{`{"generation_params": {"top_p": 1e999}}`, ":1: generation_params.top_p must be a number"},
		{"generation_params: {details: 1}", ":1: generation_params.details must be true or false, not 1"},
		{"generation_params: {max_input_tokens: 0}", ":1: generation_params.max_input_tokens must be at least 1, not 0"},
		{"generation_params:\n  stopping_words:\n  - You:", ":3: generation_params.stopping_words[0] must be text, in double quotes"},
		{"generation_params:\n  stopping_words:\n  - ####", ":3: generation_params.stopping_words[0] is null"},
		{"aliases: a", `:1: aliases must be a list, such as [a, b], not the text "a"`},
		{"name: ' '", `: name is " ": remove the space`},
		{"aliases: [a, '']", `: aliases[1] is "": give a name`},
		{"name: a\nreward_quantize: int3", `:2: reward_quantize must be none, int8, fp8 or int4, not "int3"`},
		{"name: 7", ":1: name must be text"},
		{"gates: {latency_target: 3.7}", ":1: gates.latency_target must be a positive time with its unit"},
		{"deploy: [a]", ":1: deploy must be keys and values, not a list"},
		{"hello", ":1: the submission must be keys and values"},
		{"reward_formatter:\n  bot_template: '{text}'", ":2: reward_formatter.bot_template has the unknown placeholder {text}: it may use"},
		{"formatter:\n  response_template: {bot_name}:", ":2: not valid YAML"},
		{"name: a\nmodel: caf\xe9 x\n", ":2: the text is not UTF-8"},
		{"{\"name\": \"\\ud83e\\udd8a\",\n\"model\": NaN}", ":2: not valid JSON: JSON has no NaN"},
		{"{}\n{}", ":2: not valid JSON: a second document"},
		{"{\"name\": [", ":1: not valid JSON: it is cut short"},
		{"formatter: &a {<<: *a}", ":1: merge-key: cyclic merge alias"},
		{"reward_model: a\nreward_url: b", ":2: reward_model and reward_url are both set"},
		{"# nothing\n", ": the submission is empty"},
		{"null", ": the submission is empty"},
	} {
		path := testutil.TempFile(t, "s.yaml", c[0])
		if _, err := Read(path); err == nil || !strings.HasPrefix(err.Error(), path+c[1]) {
			t.Errorf("%q gives %v, want %q", c[0], err, c[1])
		}
	}
}

func TestGenerationParamsAreThePredictRoutes(t *testing.T) {
	var want []string
	fields := (&penstockv1.Parameters{}).ProtoReflect().Descriptor().Fields()
	for i := range fields.Len() {
		want = append(want, string(fields.Get(i).Name()))
	}
	keys := append(keysOf(reflect.TypeFor[params.Generation]()), "user", "variant") // which only a request has
	testutil.Equal(t, slices.Sorted(slices.Values(keys)), slices.Sorted(slices.Values(want)))
}
