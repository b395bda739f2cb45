"""Writes reference/smollm2.json and reference/gpt2.json: what the real models make of prose.txt.

pip install -r testdata/requirements.txt && python testdata/make_real.py
"""

from pathlib import Path

import reference
from huggingface_hub import snapshot_download
from transformers import AutoTokenizer

MODELS = {"smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct", "gpt2": "openai-community/gpt2"}
FILES = ["config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]
SCORED_TOKENS = 400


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


if __name__ == "__main__":
    main()
