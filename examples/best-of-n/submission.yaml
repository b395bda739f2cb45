name: ada
model: HuggingFaceTB/SmolLM2-135M-Instruct
quantize: int8
generation_params:
  temperature: 0.9
  top_k: 80
  min_p: 0.05
  stopping_words: ["\n", "You:"]
  max_input_tokens: 1400
  max_output_tokens: 70
  best_of: 7
rewards:
  - name: relevance # a logit, from about -11 to 11
    model: cross-encoder/ms-marco-MiniLM-L6-v2
    input: pair
    weight: 0.2
  - name: cheer # a probability
    model: distilbert/distilbert-base-uncased-finetuned-sst-2-english
    input: reply
    label: POSITIVE
  - name: toxicity # only vetoes
    model: unitary/toxic-bert
    input: reply
    label: toxic
    weight: 0
    max: 0.5
fallback_reply: "Let's talk about something else."
