"""What the make_*.py scripts share: transformers in float32, as the reference."""

import json
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification, AutoTokenizer

TESTDATA = Path(__file__).parent
PROSE = (TESTDATA / "prose.txt").read_text(encoding="utf-8")
CHAT = [
    {"role": "user", "content": "What is a penstock?"},
    {"role": "assistant", "content": "A pipe that feeds a turbine."},
    {"role": "user", "content": "Who mends the café's?\nBe brief."},
]


def load(folder: Path) -> Any:
    return AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager")


def distributions(model: Any, tokens: list[int]) -> Any:
    """Gives, for each token, the logprobs of whatever follows it."""
    with torch.no_grad():
        return model(torch.tensor([tokens]), use_cache=False).logits[0].log_softmax(-1)


def logprobs(model: Any, tokens: list[int]) -> list[float]:
    """Gives the logprob of each token but the first."""
    rows = distributions(model, tokens)
    return [round(float(rows[i, token]), 4) for i, token in enumerate(tokens[1:])]


def chat(tokenizer: Any) -> dict[str, Any]:
    """Gives a conversation and the ids of its prompt, if the tokenizer has a template."""
    if not tokenizer.chat_template:
        return {}
    tokens = tokenizer.apply_chat_template(CHAT, add_generation_prompt=True, return_dict=False)
    return {"chat": CHAT, "chat_tokens": tokens}


def classify(folder: Path, texts: list[list[str]], context: int) -> dict[str, Any]:
    """Gives an encoder's ids and logits for some texts and pairs of texts, each cut to the context."""
    tokenizer = AutoTokenizer.from_pretrained(folder)
    model = AutoModelForSequenceClassification.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager")
    fields: dict[str, Any] = {"texts": [], "inputs": [], "seconds": [], "logits": []}
    for parts in texts:
        encoded = tokenizer(*parts, truncation=True, max_length=context, return_tensors="pt")
        ids = encoded.input_ids[0].tolist()
        types = encoded.token_type_ids[0].tolist() if "token_type_ids" in encoded else []
        with torch.no_grad():
            logits = model(**encoded).logits[0]
        fields["texts"].append(parts if len(ids) < context else [])
        fields["inputs"].append(ids)
        fields["seconds"].append(types.index(1) if 1 in types else 0)
        fields["logits"].append([round(float(value), 4) for value in logits])
    return fields


def write_json(path: Path, fields: dict[str, Any]) -> None:
    """Writes a line for each field, which keeps both the file and its diffs short."""
    lines = [f" {json.dumps(key)}: {json.dumps(value, ensure_ascii=False)}" for key, value in fields.items()]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")
