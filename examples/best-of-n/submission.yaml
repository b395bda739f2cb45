name: ada
model: HuggingFaceTB/SmolLM2-135M-Instruct
quantize: int8
reward_model: ./reward # written by fit_reward.py
reward_max_input_tokens: 256
generation_params:
  temperature: 0.9
  top_k: 80
  min_p: 0.05
  stopping_words: ["\n", "You:"]
  max_input_tokens: 1400
  max_output_tokens: 70
  best_of: 7
reward_formatter: # the reward model was fitted on turns alone
  memory_template: ""
  prompt_template: ""
