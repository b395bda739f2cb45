"""Writes reference/NAME.json for each real model: what it makes of prose.txt, or of some texts to classify.

pip install -r testdata/requirements.txt && python testdata/make_real.py
"""

from pathlib import Path

import reference
from huggingface_hub import snapshot_download
from transformers import AutoTokenizer

MODELS = {"smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct", "gpt2": "openai-community/gpt2"}
FILES = ["config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]
SCORED_TOKENS = 400

ENCODER_FILES = [*FILES, "vocab.txt", "special_tokens_map.json"]
SENTENCES = [
    "A penstock is a pipe that carries water from a reservoir down to a turbine.",
    "Thank you so much, that was a wonderful evening!",
    "The café's crème brûlée was cold, and the waiter didn't care.",
    "It was fine, I suppose.",
    " ".join(reference.PROSE.split()[:300]),
]
QUESTIONS = ["What is a penstock?", "How was the dessert?"]
ENCODERS = {
    "minilm": ("cross-encoder/ms-marco-MiniLM-L6-v2", [[q, s] for q in QUESTIONS for s in SENTENCES][:-1]),
    "distilbert-sst2": ("distilbert/distilbert-base-uncased-finetuned-sst-2-english", [[s] for s in SENTENCES]),
}


def main() -> None:
    for name, repository in MODELS.items():
        folder = Path(snapshot_download(repository, allow_patterns=FILES))
        tokenizer = AutoTokenizer.from_pretrained(folder)
        tokens = tokenizer(reference.PROSE).input_ids
        fields = {
            "model": repository,
            "revision": folder.name,
            "tokens": tokens,
            "logprobs": reference.logprobs(reference.load(folder), tokens[:SCORED_TOKENS]),
        }
        reference.write_json(reference.TESTDATA / "reference" / f"{name}.json", fields | reference.chat(tokenizer))
    for name, (repository, texts) in ENCODERS.items():
        folder = Path(snapshot_download(repository, allow_patterns=ENCODER_FILES))
        fields = {"model": repository, "revision": folder.name} | reference.classify(folder, texts, 512)
        reference.write_json(reference.TESTDATA / "reference" / f"{name}.json", fields)


if __name__ == "__main__":
    main()
