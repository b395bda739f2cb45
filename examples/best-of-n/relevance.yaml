# What `make run` serves: the best of four replies.
model: HuggingFaceTB/SmolLM2-135M-Instruct
quantize: int8
generation_params: {best_of: 4}
rewards:
  # It rates how well a passage fits a search query, not whether a reply is true or kind.
  - {name: relevance, model: cross-encoder/ms-marco-MiniLM-L6-v2, input: pair, quantize: int8}
