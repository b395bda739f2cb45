"""Writes reference/tokenizers.json: digests of what published encoders' tokenizers make of some strings.

pip install -r testdata/requirements.txt && PENSTOCK_TEST_DATA=FOLDER python testdata/make_tokenizers.py
"""

import gzip
import hashlib
import json
import os
from pathlib import Path
from typing import Any

import reference
from huggingface_hub import snapshot_download
from transformers import AutoTokenizer

MODELS = {
    "google-bert/bert-base-uncased": "86b5e0934494bd15c9632b12f734a8a67f723594",
    "google-bert/bert-base-cased": "cd5ef92a9fb2f889e972770a36d4ed042daf221e",
    "google-bert/bert-base-multilingual-cased": "3f076fdb1ab68d5b2880cb87a0886f315b8146f8",
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english": "714eb0fa89d2f80546fda750413ed43d93601a13",
    "FacebookAI/roberta-base": "e2da8e2f811d1448a5b465c236feacd80ffbac7b",
    "FacebookAI/xlm-roberta-base": "e73636d4f797dec63c3081bb6ed5c7b0bb3f2089",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2": "e8f8c211226b894fcb81acc59f3b34ba3efd5f42",
    "answerdotai/ModernBERT-base": "8949b909ec900327062f0ebf497f51aef5e6f0c8",
}
FILES = ["config.json", "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "vocab.txt"]
STRINGS_PER_DIGEST = 150


def digests(rows: list[list[int]]) -> list[str]:
    """Gives the first 8 bytes of the SHA-256 of each range of rows, written as JSON without spaces."""
    ranges = [rows[i : i + STRINGS_PER_DIGEST] for i in range(0, len(rows), STRINGS_PER_DIGEST)]
    return [hashlib.sha256(json.dumps(r, separators=(",", ":")).encode()).hexdigest()[:16] for r in ranges]


def answers(folder: str, strings: list[str]) -> dict[str, Any]:
    tokenizer = AutoTokenizer.from_pretrained(folder)
    ids = tokenizer(strings, add_special_tokens=False).input_ids
    pairs = tokenizer(strings, strings[1:] + strings[:1], return_token_type_ids=True)
    rows = {
        "strings": [list(string.encode()) for string in strings],
        "ids": ids,
        "decodings": [list(tokenizer.decode(row).encode()) for row in ids],
        "pairs": pairs.input_ids,
        "types": pairs.token_type_ids,
    }
    return {"empty": tokenizer("").input_ids, "digests": {kind: digests(rows[kind]) for kind in rows}}


def main() -> None:
    cases = Path(os.environ["PENSTOCK_TEST_DATA"], "tokenizers", "cases.json.gz")
    strings = json.loads(gzip.decompress(cases.read_bytes()))["strings"]
    fields = {
        f"{name}@{revision}": answers(snapshot_download(name, revision=revision, allow_patterns=FILES), strings)
        for name, revision in MODELS.items()
    }
    reference.write_json(reference.TESTDATA / "reference" / "tokenizers.json", fields)


if __name__ == "__main__":
    main()
