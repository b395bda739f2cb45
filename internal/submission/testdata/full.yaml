name: nemo-chat
aliases: [legacy-name]
model: mistralai/Mistral-Nemo-Instruct-2407
quantize: fp8
reward_model: s3://models/reward
reward_quantize: int8
reward_max_input_tokens: 256
generation_params: {temperature: 0.9, top_p: 1.0, min_p: 0.05, top_k: 80, presence_penalty: 0, frequency_penalty: 0,
  stopping_words: ["\n", "You:", "</s>", "🦊"], max_input_tokens: 1400, best_of: 7, max_output_tokens: 70}
formatter:
  memory_template: |
    {bot_name}'s Persona: {memory}
    ####
  prompt_template: ""
  truncate_by_message: true
  truncation_step: null # a third of the budget
reward_formatter:
  truncation_step: 0
deploy:
  namespace: models
  image: penstock:1
  storage: s3://models/nemo-chat
  gpus: 1
  min_replicas: 0
  max_replicas: 4
  serve_args: [--threads, 4]
  resources: {requests: {cpu: 0.5}, limits: {memory: 16Gi}}
  node_selector: {example.com/gpu: true}
  tolerations:
    - {key: gpu, operator: Exists, effect: NoExecute, tolerationSeconds: 60}
  service_account: models
  env_from:
    - secretRef: {name: keys}
gates: {min_throughput: 2.6, latency_target: 3.7s}
