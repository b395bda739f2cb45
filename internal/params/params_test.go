package params

import (
	"context"
	"encoding/json/v2"
	"errors"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/kernels"
	penstockv1 "github.com/penstock-llm/penstock/proto/penstock/v1"
)

func settle(t *testing.T, route Route, body string, defaults Generation) (v Values, err error) {
	t.Helper()
	var members Members
	if err := json.Unmarshal([]byte(body), &members); err != nil {
		t.Fatal(err)
	}
	if err = v.Read(context.Background(), route, members); err == nil {
		v.Generation, err = v.Settle(defaults)
	}
	v.paths, v.doubts = nil, nil
	return v, err
}

func TestANameHasOneMeaningOnARoute(t *testing.T) {
	for name, found := range rows {
		for i, p := range found {
			for _, other := range found[:i] {
				if p.routes == 0 || p.routes&other.routes != 0 {
					t.Errorf("%s is in the rows %s and %s", name, other.name(), p.name())
				}
			}
		}
	}
	for _, key := range folderKeys {
		if find(key, Completions) == nil {
			t.Errorf("a folder's %s would be ignored", key)
		}
	}
}

func TestSpellings(t *testing.T) {
	for body, want := range map[string]Values{
		`{"n_predict": 3, "Max_Tokens": 3.0, "maxOutputTokens": 3}`:    {Generation: Generation{MaxOutputTokens: new(int64(3))}},
		`{"max_tokens": 3, "max_completion_tokens": 4}`:                {Generation: Generation{MaxOutputTokens: new(int64(4))}},
		`{"max_tokens": 3, "max_completion_tokens": null}`:             {Generation: Generation{MaxOutputTokens: new(int64(3))}},
		`{"extra_body": {"options": {"repeat_penalty": 1.5}}}`:         {Generation: Generation{RepetitionPenalty: new(1.5)}},
		`{"stop": [], "stop_sequences": "a", "stopping_words": ["a"]}`: {Generation: Generation{StoppingWords: []string{"a"}}},
		`{"logit_bias": [[5, 1.5], [6, false]]}`:                       {LogitBias: map[int64]float64{5: 1.5, 6: -100}},
		`{"n_probs": 2, "add_bos_token": false}`:                       {TopLogprobs: new(int64(2)), AddSpecialTokens: new(false)},
		`{"n_predict": -1, "num_predict": -2, "logprobs": false}`:      {},
		`{"stop": "", "nvext": {}, "do_sample": false}`:                {},
		`{"zap": {"temperature": 0}, "nvext": {"annotations": ["a"]}}`: {Unknown: []string{"nvext.annotations", "zap"}},
	} {
		got, err := settle(t, Completions, body, Generation{})
		if testutil.Equal(t, got, want, body); err != nil {
			t.Errorf("%s: %v", body, err)
		}
	}
	got, _ := settle(t, V2, `{"temperature": "0.5", "stream": "True", "cache_salt": "12", "stop_sequences": "7", "typical_p": "1"}`, Generation{})
	testutil.Equal(t, got, Values{Generation: Generation{Temperature: new(0.5), CacheSalt: new("12"), StoppingWords: []string{"7"}}, Stream: new(true)}, "strings on V2")
}

func TestWhatAsksForSomethingIsRefusedByName(t *testing.T) {
	for body, field := range map[string]string{
		`{"max_tokens": 3, "n_predict": 4}`:                     "n_predict",
		`{"temperature": 1, "options": {"temperature": 0}}`:     "temperature",
		`{"options": {"mirostat": 2}}`:                          "options.mirostat",
		`{"options": {"rep_pen": 0}}`:                           "options.rep_pen",
		`{"nvext": 1}`:                                          "nvext",
		`{"nvext": {"nvext": {"nvext": {"nvext": {"a": 1}}}}}`:  "nvext.nvext.nvext.nvext",
		`{"prompt_logprobs": 0}`:                                "prompt_logprobs",
		`{"structured_outputs": {"json": null, "regex": "a"}}`:  "structured_outputs",
		`{"extra_body": {"chat_template_kwargs": {"a": true}}}`: "extra_body.chat_template_kwargs",
		`{"nvext": {"max_thinking_tokens": 9}}`:                 "nvext.max_thinking_tokens",
		`{"chat_template_args": {"a": true}}`:                   "chat_template_args",
		`{"reward_label": "safe"}`:                              "reward_label",
		`{"formatter": {"keep_prompt": true}}`:                  "formatter",
		`{"mirostat": "2"}`:                                     "mirostat",
		`{"ban_eos_token": true}`:                               "ban_eos_token",
		`{"cache_salt": "` + strings.Repeat("a", 1025) + `"}`:   "cache_salt",
		`{"stop": [""]}`:                                        "stop",

		`{"repeat_last_n": 64, "repeat_penalty": 1.1}`:                             "repeat_last_n",
		`{"temperature_last": true, "temperature": 0.7, "min_p": 0.1}`:             "temperature_last",
		`{"sampler_order": [6, 0, 1, 3, 4, 2, 5], "temperature": 2, "top_p": 0.9}`: "sampler_order",
		`{"samplers": ["temperature"], "top_k": 5}`:                                "samplers",

		`{"repeat_last_n": 64, "repeat_penalty": 1}`:                             "",
		`{"temperature_last": true, "temperature": 0.7, "top_k": 5}`:             "",
		`{"temperature_last": true, "temperature": 0, "top_p": 0.5}`:             "",
		`{"samplers": ["temperature", "top_p"], "temperature": 2, "top_p": 0.9}`: "",
		`{"mirostat": "0", "typical_p": "1.0"}`:                                  "",
		`{"ban_eos_token": true, "ignore_eos": true}`:                            "",
		`{"structured_outputs": {"json": null}, "typical_p": 1.0}`:               "",
		`{"response_format": {"type": "text", "json_schema": null}}`:             "",
	} {
		for _, route := range []Route{Completions, Chat, V2} {
			got := ""
			if _, err := settle(t, route, body, Generation{}); err != nil {
				fault, _ := errors.AsType[*Error](err)
				got = fault.Field
			}
			testutil.Equal(t, got, field, body)
		}
	}
	if _, err := settle(t, Chat, `{"temperature_last": true, "temperature": 2}`, Generation{TopP: new(0.9)}); err == nil {
		t.Error("the order was not held against a default")
	}
}

func TestOver(t *testing.T) {
	defaults := Generation{StoppingWords: []string{"a", "b"}, MinOutputTokens: new(int64(5)), Seed: new(int64(1))}
	testutil.Equal(t, Generation{}.Over(defaults), defaults, "nothing set")
	testutil.Equal(t, Generation{StoppingWords: []string{"b", "c"}, MaxOutputTokens: new(int64(2)), Seed: new(int64(0))}.Over(defaults), Generation{StoppingWords: []string{"a", "b", "c"}, MaxOutputTokens: new(int64(2)), MinOutputTokens: new(int64(2)), Seed: new(int64(0))}, "added words and a low limit")

	testutil.Equal(t, Generation{StoppingWords: []string{}}.Over(defaults).StoppingWords, []string{}, "an empty list")
}

func TestFromProtoCarriesEveryField(t *testing.T) {
	const body = `{"max_output_tokens": 20, "min_output_tokens": 2, "max_input_tokens": 3, "stopping_words": ["a"], "ignore_eos": true, "best_of": 4,
		"details": true, "seed": 5, "temperature": 0.1, "top_k": 6, "top_p": 0.2, "min_p": 0.3, "presence_penalty": 0.4, "frequency_penalty": 0.5,
		"repetition_penalty": 0.6, "cache_salt": "b"}`
	var message penstockv1.Parameters
	if err := json.Unmarshal([]byte(body), &message); err != nil {
		t.Fatal(err)
	}
	var want Generation
	if err := json.Unmarshal([]byte(body), &want, json.MatchCaseInsensitiveNames(true), json.RejectUnknownMembers(true)); err != nil {
		t.Fatal(err)
	}
	testutil.Equal(t, FromProto(&message).Generation, want, "parameters")
}

func folder(t *testing.T, config, generation string) string {
	t.Helper()
	dir := t.TempDir()
	for name, text := range map[string]string{"config.json": config, "generation_config.json": generation} {
		if text != "" {
			if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
				t.Fatal(err)
			}
		}
	}
	return dir
}

func TestReadFolder(t *testing.T) {
	for name, c := range map[string]struct {
		config, generation string
		want               Generation
	}{
		"GPT-2": {`{"task_specific_params": {"text-generation": {"do_sample": true, "max_length": 50}}}`, "", Generation{}},
		"Llama 3": {"{}", `{"bos_token_id": 128000, "eos_token_id": [128001, 128009], "do_sample": true, "temperature": 0.6, "max_length": 4096, "top_p": 0.9}`,
			Generation{Temperature: new(0.6), TopP: new(0.9)}},
		"Qwen2.5": {"{}", `{"pad_token_id": 151643, "do_sample": true, "repetition_penalty": 1.05, "temperature": 0.7, "top_p": 0.8, "top_k": 20}`,
			Generation{Temperature: new(0.7), TopP: new(0.8), TopK: new(int64(20)), RepetitionPenalty: new(1.05)}},
		"gpt-oss":                      {"{}", `{"do_sample": true, "eos_token_id": [200002, 199999, 200012], "transformers_version": "4.55.0.dev0"}`, Generation{}},
		"a length that any prompt has": {"{}", `{"min_length": 1}`, Generation{}},
		"no least length":              {"{}", `{"min_length": -1}`, Generation{}},
		"lengths and stops": {"{}", "\uFEFF" + `{"max_new_tokens": 9, "min_new_tokens": 2, "stop_strings": "User:", "unused": Infinity}`,
			Generation{MaxOutputTokens: new(int64(9)), MinOutputTokens: new(int64(2)), StoppingWords: []string{"User:"}}},
		"an old config that lists every default": {`{"bad_words_ids": null, "num_beams": 1, "num_beam_groups": 1, "min_length": 0, "max_length": 20,
			"no_repeat_ngram_size": 0, "diversity_penalty": 0.0, "typical_p": 1.0, "num_return_sequences": 1, "forced_eos_token_id": null,
			"length_penalty": 1.0, "top_k": 50}`, "", Generation{TopK: new(int64(50))}},
		"config.json is not read beside the other": {`{"top_k": 1, "num_beams": 4}`, "{}", Generation{}},
	} {
		got, err := ReadFolder(folder(t, c.config, c.generation))
		if testutil.Equal(t, got, c.want, name); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
	for key, value := range map[string]string{
		"suppress_tokens": "[0]", "begin_suppress_tokens": "[1]", "bad_words_ids": "[[5]]", "no_repeat_ngram_size": "3", "num_beams": "4", "typical_p": "0.5",
		"forced_bos_token_id": "0", "forced_eos_token_id": "2", "min_length": "9", "sequence_bias": "[[[5], 1.0]]", "top_p": "5", "temperature": `"hot"`,
	} {
		text := `{"` + key + `": ` + value + `}`
		for file, dir := range map[string]string{"generation_config.json": folder(t, "{}", text), "config.json": folder(t, text, "")} {
			_, err := ReadFolder(dir)
			if err == nil || !strings.HasPrefix(err.Error(), filepath.Join(dir, file)+": "+key+" ") || !strings.HasSuffix(err.Error(), "--generation-config none") {
				t.Errorf("%s in %s: got %v", text, file, err)
			}
		}
	}
}

func TestValuesOutOfRangeAreRefusedByName(t *testing.T) {
	n := func(x int64) *int64 { return &x }
	bad := map[string][]Values{
		"n":                  {{N: n(0)}, {N: n(129)}, {N: n(1<<32 + 1)}},
		"best_of":            {{BestOf: n(129)}, {N: n(3), BestOf: n(2)}},
		"top_k":              {{TopK: n(-2)}},
		"max_tokens":         {{MaxOutputTokens: n(-1)}},
		"min_tokens":         {{MinOutputTokens: n(-1)}, {MinOutputTokens: n(3), MaxOutputTokens: n(2)}, {MinOutputTokens: n(11)}},
		"top_logprobs":       {{TopLogprobs: n(-1)}, {TopLogprobs: n(513)}},
		"top_p":              {{TopP: new(1.5)}},
		"min_p":              {{MinP: new(1.5)}},
		"repetition_penalty": {{RepetitionPenalty: new(0.0)}, {RepetitionPenalty: new(1e-50)}},
	}
	add := func(field string, v Values) { bad[field] = append(bad[field], v) }
	for _, x := range []float64{math.NaN(), math.Inf(1), math.Inf(-1), 1e39, -101} {
		add("temperature", Values{Temperature: &x})
		add("top_p", Values{TopP: &x})
		add("min_p", Values{MinP: &x})
		add("repetition_penalty", Values{RepetitionPenalty: &x})
		add("frequency_penalty", Values{FrequencyPenalty: &x})
		add("presence_penalty", Values{PresencePenalty: &x})
		add("logit_bias", Values{LogitBias: map[int64]float64{5: x}})
	}
	for field, list := range bad {
		for _, v := range list {
			_, err := v.Settle(Generation{MaxOutputTokens: n(10)})
			if fault, ok := errors.AsType[*Error](err); !ok || fault.Field != field {
				t.Errorf("%+v gave %v, want the field %s", v, err, field)
			}
		}
	}
}

func TestSampling(t *testing.T) {
	testutil.Equal(t, Generation{TopK: new(int64(-1))}.Sampling(), kernels.Sampling{RepetitionPenalty: 1, Temperature: 1, TopP: 1}, "defaults")
	g := Generation{
		Temperature: new(0.1), TopK: new(int64(2)), TopP: new(0.3), MinP: new(0.4),
		PresencePenalty: new(0.5), FrequencyPenalty: new(0.6), RepetitionPenalty: new(0.7),
	}
	testutil.Equal(t, g.Sampling(), kernels.Sampling{Temperature: 0.1, TopK: 2, TopP: 0.3, MinP: 0.4, PresencePenalty: 0.5, FrequencyPenalty: 0.6, RepetitionPenalty: 0.7})
}
