package params

import (
	"math"
	"strings"

	"github.com/penstock-llm/penstock/internal/base/spelling"
	"github.com/penstock-llm/penstock/kernels"
)

// Limits on one request.
const (
	MaxChoices     = 128
	MaxTopLogprobs = 20
	MaxStops       = 64
	MaxStopBytes   = 1024
	maxSaltBytes   = 1024
)

// Generation has the parameters that every route and a submission can set. A nil field is unset.
// The yaml tag is a submission's key, and the other tags describe the flag of `penstock generate`.
type Generation struct {
	MaxOutputTokens   *int64   `yaml:"max_output_tokens" name:"max-tokens" placeholder:"N" help:"Most tokens in a reply (default: what the context allows)."`
	MinOutputTokens   *int64   `yaml:"min_output_tokens" kong:"-"`
	MaxInputTokens    *int64   `yaml:"max_input_tokens" least:"1" kong:"-"`
	StoppingWords     []string `yaml:"stopping_words" name:"stop" sep:"none" placeholder:"TEXT" help:"End a reply before this text; repeatable."`
	IgnoreEOS         *bool    `yaml:"ignore_eos" kong:"-"`
	BestOf            *int64   `yaml:"best_of" placeholder:"N" help:"Sample N replies, and show the best."`
	Details           *bool    `yaml:"details" kong:"-"`
	Seed              *int64   `yaml:"seed" placeholder:"N" help:"Makes a reply repeatable (default: random)."`
	Temperature       *float64 `yaml:"temperature" placeholder:"T" help:"0 picks the likeliest token (default: the model's, or 1)."`
	TopK              *int64   `yaml:"top_k" placeholder:"K" help:"Keep the K likeliest tokens."`
	TopP              *float64 `yaml:"top_p" placeholder:"P" help:"Keep the likeliest tokens that add up to this probability."`
	MinP              *float64 `yaml:"min_p" placeholder:"P" help:"Drop tokens less than P times as likely as the best."`
	PresencePenalty   *float64 `yaml:"presence_penalty" placeholder:"X" help:"Taken from a token's logit once it has been generated."`
	FrequencyPenalty  *float64 `yaml:"frequency_penalty" placeholder:"X" help:"Taken from a token's logit for each time it was generated."`
	RepetitionPenalty *float64 `yaml:"repetition_penalty" placeholder:"X" help:"Above 1, discourages the prompt's and the reply's tokens."`
	CacheSalt         *string  `yaml:"cache_salt" kong:"-"`
	Priority          *int64   `yaml:"priority" kong:"-"`
}

// Extras are the parameters that only some routes have, and that a submission can't set.
type Extras struct {
	N         *int64
	LogitBias map[int64]float64
	// ClientContext is the context that the caller believes in, to which other servers cut a prompt.
	ClientContext  *int64
	TopLogprobs    *int64
	EnableThinking *bool
	// User and Variant choose among a submission's variants.
	User, Variant *string

	Logprobs, Echo, AddSpecialTokens, SkipSpecialTokens   *bool
	Stream, IncludeUsage, ContinuousUsage, ReturnTokenIDs *bool

	ExcludeInput, ReturnFinishReason, ReturnCumulativeLogprob   *bool
	ReturnLogprobs, ReturnNumInputTokens, ReturnNumOutputTokens *bool
}

// Route is a set of routes that read the same parameters.
type Route uint8

// The routes. /tokenize reads as the one whose input it is given.
const (
	Predict Route = 1 << iota
	Completions
	Chat
	V2

	raw      = Completions | V2
	dialects = Completions | Chat | V2
	all      = Predict | dialects
)

// parameter is a row of the table.
type parameter struct {
	// names are ours and then other servers' spellings or, in a row with no field, features that are
	// alike. Case, underscores and dashes don't matter.
	names string

	// field points to where the value goes on the routes that honour it.
	field  func(*Values) any
	routes Route
	// A number must be from least to most, unless both are zero.
	least, most float64
	// use gives the sampler a sampling parameter's value, which is byDefault if nobody set one.
	use       func(s *kernels.Sampling, x float64)
	byDefault float64

	// On any other route, a value must ask for nothing: be empty, be one of the neutral JSON values,
	// or make no difference beside the other parameters.
	neutral  string
	harmless func(value any, g Generation) bool
	instead  string // what to do, if there is more than to leave it out
}

// Neutral values that are not JSON.
const (
	anything = "*"
	negative = "<0"
)

const (
	off       = "0 false"
	unbounded = math.MaxFloat64
)

// The ranges of the sampling parameters keep float32 logits finite.
var table = []parameter{
	{names: "max_output_tokens max_tokens max_completion_tokens max_new_tokens n_predict num_predict max_gen_len max_tokens_to_sample", routes: all,
		field: func(v *Values) any { return &v.MaxOutputTokens }, most: unbounded},
	{names: "min_output_tokens min_tokens min_new_tokens", routes: all, field: func(v *Values) any { return &v.MinOutputTokens }, most: unbounded},
	{names: "max_input_tokens", routes: all, field: func(v *Values) any { return &v.MaxInputTokens }, least: 1, most: unbounded},
	{names: "stopping_words stop stop_sequences stop_sequence stop_strings stopping_strings stop_words stop_str", routes: all,
		field: func(v *Values) any { return &v.StoppingWords }},
	{names: "ignore_eos ignore_eos_token bypass_eos", routes: all, field: func(v *Values) any { return &v.IgnoreEOS }},
	{names: "best_of", routes: all, field: func(v *Values) any { return &v.BestOf }, least: 1, most: MaxChoices},
	{names: "details", routes: all, field: func(v *Values) any { return &v.Details }, neutral: "false"},
	{names: "seed sampler_seed sampling_seed random_seed", routes: all, field: func(v *Values) any { return &v.Seed }},
	{names: "temperature temp", routes: all, field: func(v *Values) any { return &v.Temperature }, most: 1e38, byDefault: 1,
		use: func(s *kernels.Sampling, x float64) { s.Temperature = float32(x) }},
	{names: "top_k runtime_top_k", routes: all, field: func(v *Values) any { return &v.TopK }, least: -1, most: unbounded,
		use: func(s *kernels.Sampling, x float64) { s.TopK = int(min(max(x, 0), math.MaxInt32)) }},
	{names: "top_p runtime_top_p", routes: all, field: func(v *Values) any { return &v.TopP }, most: 1, byDefault: 1,
		use: func(s *kernels.Sampling, x float64) { s.TopP = float32(x) }},
	{names: "min_p", routes: all, field: func(v *Values) any { return &v.MinP }, most: 1,
		use: func(s *kernels.Sampling, x float64) { s.MinP = float32(x) }},
	{names: "presence_penalty presence_pen", routes: all, field: func(v *Values) any { return &v.PresencePenalty }, least: -2, most: 2,
		use: func(s *kernels.Sampling, x float64) { s.PresencePenalty = float32(x) }},
	{names: "frequency_penalty freq_pen", routes: all, field: func(v *Values) any { return &v.FrequencyPenalty }, least: -2, most: 2,
		use: func(s *kernels.Sampling, x float64) { s.FrequencyPenalty = float32(x) }},
	{names: "repetition_penalty repeat_penalty rep_pen", routes: all, field: func(v *Values) any { return &v.RepetitionPenalty }, least: 0.001, most: 1000, byDefault: 1,
		use: func(s *kernels.Sampling, x float64) { s.RepetitionPenalty = float32(x) }},
	{names: "cache_salt extra_key", routes: all, field: func(v *Values) any { return &v.CacheSalt }},
	{names: "priority", routes: all, field: func(v *Values) any { return &v.Priority }},
	{names: "user", routes: all, field: func(v *Values) any { return &v.User }, neutral: anything},
	{names: "variant", routes: all, field: func(v *Values) any { return &v.Variant }, neutral: "false"},

	{names: "n n_cmpl", routes: dialects, field: func(v *Values) any { return &v.N }, least: 1, most: MaxChoices, neutral: "1"},
	{names: "logit_bias", routes: dialects, field: func(v *Values) any { return &v.LogitBias }, least: -100, most: 100},
	{names: "truncation_length num_ctx max_context_length", routes: dialects, field: func(v *Values) any { return &v.ClientContext },
		least: 1, most: unbounded},
	{names: "top_logprobs logprobs n_probs", routes: raw, field: func(v *Values) any { return &v.TopLogprobs }, most: MaxTopLogprobs, neutral: "false"},
	{names: "top_logprobs", routes: Chat, field: func(v *Values) any { return &v.TopLogprobs }, most: MaxTopLogprobs},
	{names: "logprobs", routes: Chat, field: func(v *Values) any { return &v.Logprobs }},
	{names: "enable_thinking think", routes: Chat, field: func(v *Values) any { return &v.EnableThinking }, neutral: "true"},
	{names: "echo return_full_text", routes: raw, field: func(v *Values) any { return &v.Echo }, neutral: "false"},
	{names: "add_special_tokens add_bos_token add_special", routes: raw, field: func(v *Values) any { return &v.AddSpecialTokens }, neutral: "true"},
	// A template writes its own BOS, which vLLM's clients say with false, and the others' with true.
	{names: "add_special_tokens", routes: Chat, neutral: "false"},
	{names: "skip_special_tokens", routes: dialects, field: func(v *Values) any { return &v.SkipSpecialTokens }, neutral: "true"},
	{names: "stream", routes: dialects, field: func(v *Values) any { return &v.Stream }, neutral: "false",
		instead: "send it beside instances on predict, or use a route that streams"},
	{names: "include_usage", routes: dialects, field: func(v *Values) any { return &v.IncludeUsage }, neutral: "false"},
	{names: "continuous_usage_stats", routes: dialects, field: func(v *Values) any { return &v.ContinuousUsage }, neutral: "false"},
	{names: "return_token_ids", routes: dialects, field: func(v *Values) any { return &v.ReturnTokenIDs }, neutral: "false"},

	// Triton's BOOL inputs.
	{names: "exclude_input_in_output", routes: V2, field: func(v *Values) any { return &v.ExcludeInput }, neutral: "true"},
	{names: "return_finish_reason", routes: V2, field: func(v *Values) any { return &v.ReturnFinishReason }, neutral: anything},
	{names: "return_num_input_tokens", routes: V2, field: func(v *Values) any { return &v.ReturnNumInputTokens }, neutral: anything},
	{names: "return_num_output_tokens", routes: V2, field: func(v *Values) any { return &v.ReturnNumOutputTokens }, neutral: anything},
	{names: "return_cumulative_logprob", routes: V2, field: func(v *Values) any { return &v.ReturnCumulativeLogprob }, neutral: "false"},
	{names: "return_logprobs", routes: V2, field: func(v *Values) any { return &v.ReturnLogprobs }, neutral: "false"},

	// A route takes its input before the table sees the rest, so these are in the wrong place.
	{names: "messages chat_template_kwargs reasoning_effort", instead: onChat},
	{names: "chat_template_args template_vars", instead: "send chat_template_kwargs on the chat route"},
	{names: "add_generation_prompt", neutral: "true", instead: onChat},
	{names: "continue_final_message", neutral: "false", instead: onChat},
	{names: "prompt", instead: "send it at the top level of a completions request"},
	{names: "bot_name user_name memory chat_history", instead: "send a conversation to the predict route"},
	{names: "reward_label reward_formatter reward_input", instead: "send it beside instances, to a classifier's predict route"},
	{names: "text_pair", instead: "send it beside a text, to a classifier's predict or V2 route"},
	{names: "formatter reward_model", instead: "set it in the server's submission"},
	{names: "thinking reasoning", neutral: `true {"type":"enabled"} {"enabled":true} {"exclude":false}`,
		instead: "send reasoning_effort or enable_thinking on the chat route"},
	{names: "max_length", instead: "send max_tokens"},
	{names: "min_length", neutral: "0 1 " + negative, instead: "send min_tokens"}, // which counts the prompt too
	{names: "minimum_message_content_tokens", neutral: "0", instead: "send min_tokens"},
	{names: "num_return_sequences", neutral: "1", instead: "send n"},
	{names: "system system_prompt instructions", instead: "send a system message"},

	// Samplers that we lack.
	{names: "dry_multiplier xtc_probability top_a epsilon_cutoff eta_cutoff skew smoothing_factor penalty_alpha diversity_penalty " +
		"mirostat mirostat_mode dynamic_temperature dynatemp dynatemp_mode dynatemp_range dynatemp_min dynatemp_max " +
		"no_repeat_ngram_size encoder_no_repeat_ngram_size use_beam_search greed_sampling token_healing n_indent", neutral: off},
	{names: "typical_p typical typ_p tfs tfs_z top_h guidance_scale cfg_scale encoder_repetition_penalty encoder_rep_pen " +
		"num_beams num_beam_groups beam_width", neutral: "1"},
	{names: "min_keep min_temp max_temp", neutral: "0 1"},
	{names: "top_n_sigma nsigma adaptive_target max_time t_max_predict_ms", neutral: "0 " + negative},
	{names: "logits_processors logits_processor custom_logit_processor exponential_decay_length_penalty watermark watermarking_config dola_layers preset", neutral: "false"},
	{names: "temperature_last", neutral: "false", harmless: temperatureLast, instead: "set it to false: the temperature comes before top_p and min_p"},
	{names: "samplers sampler_order sampler_priority samplers_priorities", harmless: sameOrder,
		instead: "leave it out: the order is penalties, temperature, top_k, top_p, min_p"},
	{names: "repetition_penalty_range rep_pen_range repeat_last_n penalty_range repetition_context_size", neutral: "0 -1", harmless: noPenalty},
	{names: "rep_pen_slope", neutral: "0 1", harmless: noPenalty},
	{names: "repetition_decay rep_pen_decay", neutral: "0", harmless: noPenalty},
	{names: "penalize_nl penalize_newline", neutral: "true", harmless: noPenalty},

	// Tokens and words to ban, force or stop at.
	{names: "bad_words bad_words_ids banned_words banned_strings banned_tokens custom_token_bans suppress_tokens begin_suppress_tokens sequence_bias " +
		"allowed_token_ids force_words_ids constraints forced_bos_token_id forced_eos_token_id forced_decoder_ids " +
		"force_bos_token_to_be_generated stop_token_ids eos_token_id end_id stop_regex repetition_detection include_stop_str_in_output no_stop_trim", neutral: "false"},
	{names: "ban_eos_token use_default_badwordsids", neutral: "false", instead: "send ignore_eos",
		harmless: func(_ any, g Generation) bool { return Or(g.IgnoreEOS, false) }},
	{names: "trim_stop", neutral: "true"},

	// Tools and constrained output.
	{names: "tools functions tool_calls web_search_options documents guided_json guided_regex guided_choice guided_grammar guided_decoding " +
		"structured_outputs structural_tag grammar grammar_string json_schema regex regex_pattern ebnf", neutral: "false"},
	{names: "tool_choice function_call", neutral: `false "none" "auto"`},
	{names: "response_format format", neutral: `false "text" {"type":"text"}`},

	// Other weights, inputs and outputs.
	{names: "lora_name lora_path lora lora_request lora_adapter adapter adapter_id chat_template template use_raw_prompt suffix reply_prefix " +
		"audio images image_data audio_data video_data input_ids prompt_token_ids prompt_embeds input_embeds " +
		"truncate_prompt_tokens truncate auto_max_new_tokens thinking_token_budget thinking_budget thinking_budget_tokens max_thinking_tokens " +
		"character context greeting user_bio name1 name2 continue_ instruction_template instruction_template_str chat_template_str", neutral: "false"},
	{names: "prompt_logprobs token_ids_logprob return_logprob decoder_input_details return_tokens return_tokens_as_token_ids return_token_strs with_pieces " +
		"return_hidden_states post_sampling_probs response_fields render_special clean_up_tokenization_spaces shared_memory_region", neutral: "false"},
	{names: "top_n_tokens top_logprobs_num classification", neutral: "0"},
	{names: "include_reasoning separate_reasoning stream_reasoning parse_special", neutral: "true"},
	{names: "include_reasoning", routes: raw, neutral: anything}, // which give the whole continuation
	{names: "mode", neutral: `"instruct"`},
	{names: "reasoning_format", neutral: `"auto" "deepseek"`},
	{names: "reasoning_budget", neutral: "-1"},
	{names: "verbosity", neutral: `"medium"`},
	{names: "modalities", neutral: `false ["text"]`},

	// These only tune a feature that is refused above.
	{names: "dry_base dry_allowed_length dry_penalty_last_n dry_range dry_sequence_breakers xtc_threshold mirostat_tau mirostat_eta " +
		"dynatemp_low dynatemp_high dynatemp_exponent smoothing_curve adaptive_decay negative_prompt length_penalty early_stopping " +
		"parallel_tool_calls guided_decoding_backend guided_whitespace_pattern grammar_retain_state truncation_side", neutral: anything},
	// These change no reply. As in vLLM, the temperature decides whether to sample, and not do_sample.
	{names: "do_sample model metadata store service_tier safety_identifier prediction prompt_cache_key prompt_cache_retention " +
		"include_obfuscation request_id timeout cache_prompt use_cache keep_alive n_keep num_keep id_slot genkey " +
		"max_tokens_second speculative_ngram spaces_between_special_tokens api_type api_server " +
		"binary_data binary_data_size binary_data_output triton_enable_empty_final_response sequence_id sequence_start sequence_end content_type", neutral: anything},
}

const onChat = "send it at the top level of a chat request"

// openAINames are those that OpenAI's clients know better than ours.
var openAINames = map[string]string{"max_output_tokens": "max_tokens", "min_output_tokens": "min_tokens", "stopping_words": "stop"}

// absent has the values by which a spelling's clients leave it unset.
var absent = map[string]string{
	"npredict": negative, "numpredict": negative, "nprobs": "0", "toplogprobs": "0", "logprobs": "false",
	"truncationlength": "0", "numctx": "0", "variant": "false",
}

// containers are objects whose members are read as if they were beside them.
var containers = strings.Fields(spelling.Fold("stream_options nvext extra_body extra_params options parameters sampling_params sampling_parameters " +
	"generation_params generation_config generate_kwargs model_kwargs vllm_xargs custom_params"))

// folderKeys are those of transformers' GenerationConfig that change a reply. As in vLLM, do_sample
// is not among them, nor max_length, which stands in for the context.
var folderKeys = strings.Fields(`temperature top_k top_p min_p repetition_penalty max_new_tokens min_new_tokens stop_strings
	min_length max_time num_beams num_beam_groups num_return_sequences diversity_penalty penalty_alpha dola_layers
	top_h typical_p epsilon_cutoff eta_cutoff encoder_repetition_penalty no_repeat_ngram_size encoder_no_repeat_ngram_size
	bad_words_ids force_words_ids constraints suppress_tokens begin_suppress_tokens sequence_bias
	forced_bos_token_id forced_eos_token_id force_bos_token_to_be_generated exponential_decay_length_penalty
	token_healing guidance_scale watermarking_config`)
