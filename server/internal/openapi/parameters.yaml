# What each generation parameter means. One that is missing here is still in the document, with its type and range.
max_output_tokens: &most The most tokens in a reply; by default, what fits.
max_tokens: *most
min_output_tokens: &least End tokens are banned, and stop words ignored, until this many.
min_tokens: *least
max_input_tokens: Truncates text or ids from the left, and a conversation from its oldest turns. Longer `messages` are refused.
stopping_words: Strings that end the reply, beside the submission's. An empty list clears those.
stop: Strings that end the reply, beside the submission's.
ignore_eos: End tokens don't end the reply.
best_of: How many candidates to sample and rank.
details: Adds the candidates and their rewards.
seed: Makes a reply repeatable. -1 is random.
temperature: Below 1e-5 is greedy.
top_k: Keeps so many of the likeliest tokens. 0 and -1 keep all.
top_p: Keeps the likeliest tokens that add up to this probability.
min_p: Drops tokens that are less than this fraction as likely as the best.
presence_penalty: Taken from a token's logit once it has been generated.
frequency_penalty: Taken from a token's logit for each time that it was generated.
repetition_penalty: Above 1, discourages the prompt's and the reply's tokens.
cache_salt: Only requests with equal salts and API keys share cached pages.
priority: Among one caller's requests, the lower goes first.
user: Whom the reply is for. A user always gets the same variant.
variant: One of the submission's variants, in place of the user's.

n: How many choices to return for each prompt.
logit_bias: Added to the logits of these token ids.
truncation_length: A longer prompt is refused.
top_logprobs: How many alternatives to give with each token's logprob.
logprobs: Gives each token's logprob.
enable_thinking: The chat template's variable of that name.
echo: Starts the reply with its prompt.
add_special_tokens: False omits BOS.
skip_special_tokens: False keeps special tokens in the text.
stream: Sends the reply as server-sent events.
include_usage: &usage As in OpenAI's `stream_options`.
continuous_usage_stats: *usage
return_token_ids: Adds `token_ids`.

exclude_input_in_output: A whole reply starts with its prompt unless this is true.
return_finish_reason: Adds `finish_reason`.
return_num_input_tokens: Adds `num_input_tokens`.
return_num_output_tokens: Adds `num_output_tokens`.
return_cumulative_logprob: Adds `cumulative_logprob`.
return_logprobs: Adds `logprobs`.
