"""Fits a toy reward model, GPT-2 with a linear head, and saves it in reward/ beside this file.

The pairs in pairs.jsonl were written and labelled by a language model, not by people. GPT-2's own
weights stay as they are. The result shows how best-of-N is served; it is no judge for a product.
"""

import json
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

HERE = Path(__file__).parent
BACKBONE = "openai-community/gpt2"
DECAY = 0.1  # few pairs and many features need a strong penalty
FOLDS = 6


def features(model: Any, tokenizer: Any, message: str, reply: str) -> Any:
    """Gives what the head reads for a reply, written as submission.yaml's reward_formatter writes it."""
    ids = tokenizer(f"You: {message}\nAda: {reply}\n", return_tensors="pt").input_ids
    with torch.no_grad():
        return model.transformer(ids).last_hidden_state[0, -1]


def fit(differences: Any) -> Any:
    """Gives weights under which each difference, better less worse, is likely to be positive."""
    scale = differences.square().mean(0).sqrt()  # a few of GPT-2's features dwarf the rest
    weights = torch.zeros(differences.shape[1], requires_grad=True)
    optimizer = torch.optim.LBFGS([weights], max_iter=200, line_search_fn="strong_wolfe")

    def loss() -> Any:
        optimizer.zero_grad()
        value = torch.nn.functional.softplus(-(differences / scale) @ weights).mean() + DECAY * weights.square().sum()
        value.backward()
        return value

    optimizer.step(loss)
    return weights.detach() / scale


def main() -> None:
    tokenizer = AutoTokenizer.from_pretrained(BACKBONE)
    model = AutoModelForSequenceClassification.from_pretrained(BACKBONE, num_labels=1).eval()
    pairs = [json.loads(line) for line in (HERE / "pairs.jsonl").read_text(encoding="utf-8").splitlines()]
    better, worse = (
        torch.stack([features(model, tokenizer, pair["message"], pair[side]) for pair in pairs])
        for side in ("better", "worse")
    )
    differences = better - worse

    fold = torch.arange(len(pairs)) % FOLDS
    right = sum(int((differences[fold == k] @ fit(differences[fold != k]) > 0).sum()) for k in range(FOLDS))
    print(f"Of {len(pairs)} pairs, {right} are ranked as labelled by a head that was fitted without them.")

    model.score.weight.data = fit(differences)[None]
    model.save_pretrained(HERE / "reward")
    tokenizer.save_pretrained(HERE / "reward")


if __name__ == "__main__":
    main()
