"""Trains a reward model with TRL on the pairs that `penstock export` wrote. Needs `pip install trl`."""

import argparse
import json
from pathlib import Path
from typing import Any

import torch
from datasets import Dataset
from transformers import AutoTokenizer
from trl import RewardConfig, RewardTrainer


def new_trainer(model: str, pairs: str, config: RewardConfig) -> RewardTrainer:
    tokenizer = AutoTokenizer.from_pretrained(model)

    def encode(text: str) -> Any:
        has_bos = tokenizer.bos_token and text.startswith(tokenizer.bos_token)
        return tokenizer(text, add_special_tokens=not has_bos).input_ids

    # load_dataset would copy users' text to a cache that others can read.
    data = Dataset.from_list([json.loads(line) for line in Path(pairs).read_bytes().splitlines()])
    if not data:
        raise SystemExit(f"{pairs} has no pairs; the report of `penstock export` says why")
    # TRL would add an EOS to plain text, which a served reward model doesn't get.
    if isinstance(data[0]["prompt"], str):
        data = data.map(lambda p: {f"{side}_ids": encode(p["prompt"] + p[side]) for side in ("chosen", "rejected")})
    trainer = RewardTrainer(model, config, train_dataset=data, processing_class=tokenizer)
    print(f"{len(trainer.train_dataset)} of {len(data)} pairs fit in {config.max_length} tokens")
    return trainer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="the folder or hub name to start from")
    parser.add_argument("pairs", help="the exported JSONL")
    parser.add_argument("output", help="the folder to write")
    parser.add_argument("--epochs", type=float, default=1)
    parser.add_argument("--learning-rate", type=float, default=1e-5)
    parser.add_argument("--max-length", type=int, default=2048, help="longer pairs are left out")
    args = parser.parse_args()

    config = RewardConfig(
        args.output,
        num_train_epochs=args.epochs,
        learning_rate=args.learning_rate,
        max_length=args.max_length,
        bf16=torch.cuda.is_available(),
        save_strategy="no",
        report_to="none",
    )
    trainer = new_trainer(args.model, args.pairs, config)
    trainer.train()
    trainer.save_model()


if __name__ == "__main__":
    main()
