"""Writes tiny/NAME, a random classifier of each family of encoders, and reference/encoders.json.

pip install -r testdata/requirements.txt && python testdata/make_encoders.py
"""

import shutil
import string
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import reference
import torch
from make_tiny import ABSENT, score_variant
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers
from transformers import AutoConfig, AutoModelForSequenceClassification

VOCABULARY, CONTEXT, LABELS = 512, 128, 3
BERT_TOKENS = {"pad": "[PAD]", "unk": "[UNK]", "cls": "[CLS]", "sep": "[SEP]", "mask": "[MASK]"}
ROBERTA_TOKENS = {"cls": "<s>", "pad": "<pad>", "sep": "</s>", "unk": "<unk>", "mask": "<mask>"}
WORDS = reference.PROSE.split()
TEXTS = [
    [""],
    ["Water"],
    ["What is a penstock?"],
    ["Who mends the café's?", "A pipe that feeds a turbine."],
    ["Why?", " ".join(WORDS[40:60])],
    [" ".join(WORDS[:25])],
    [" ".join(WORDS[100:115]), " ".join(WORDS[200:212])],
    [" ".join(WORDS[:150])],  # which is cut to fill the context
]


@dataclass
class Tiny:
    dtype: Any
    tokenizer_class: str
    settings: dict[str, Any]
    # Edits of config.json that keep the weights' shapes. Each gets reference logits of its own.
    variants: dict[str, dict[str, Any]] = field(default_factory=dict)


def sizes(hidden: int, heads: int, intermediate: int, **others: Any) -> dict[str, Any]:
    return {"hidden_size": hidden, "num_attention_heads": heads, "intermediate_size": intermediate} | others


FULL, SLIDING = "full_attention", "sliding_attention"
VERSION4 = {"rope_parameters": ABSENT, "layer_types": ABSENT}
MODELS = {
    "bert": Tiny(
        torch.bfloat16,
        "BertTokenizer",
        sizes(64, 2, 96),
        {
            "relu": {"hidden_act": "relu"},
            "gelu_new": {"hidden_act": "gelu_new"},
            "large layer_norm_eps": {"layer_norm_eps": 0.5},
            "architectures absent": {"architectures": ABSENT},
        },
    ),
    "roberta": Tiny(
        torch.float32,
        "RobertaTokenizer",
        sizes(32, 2, 40, max_position_embeddings=CONTEXT + 2, type_vocab_size=1, layer_norm_eps=1e-5),
        {"pad_token_id absent": {"pad_token_id": ABSENT}},
    ),
    "xlm-roberta": Tiny(
        torch.float16,
        "PreTrainedTokenizerFast",
        sizes(48, 2, 64, max_position_embeddings=CONTEXT + 2, type_vocab_size=1, layer_norm_eps=1e-5),
    ),
    "distilbert": Tiny(
        torch.float16,
        "DistilBertTokenizer",
        {"dim": 32, "n_heads": 4, "hidden_dim": 64},
        {"relu": {"activation": "relu"}, "num_attention_heads beats n_heads": {"num_attention_heads": 2}},
    ),
    "modernbert": Tiny(
        torch.bfloat16,
        "PreTrainedTokenizerFast",
        sizes(32, 2, 64, num_hidden_layers=4, local_attention=8, classifier_pooling="mean"),
        {
            "first row": {"classifier_pooling": "cls"},
            "silu and relu": {"hidden_activation": "silu", "classifier_activation": "relu"},
            "version 4": VERSION4 | {"global_rope_theta": 500, "local_rope_theta": 20, "global_attn_every_n_layers": 2},
            "version 4's defaults": VERSION4,
            "layer_types": {"layer_types": [SLIDING, FULL, FULL, SLIDING], "classifier_pooling": "cls"},
            "rope_parameters": {"rope_parameters": {FULL: {"rope_type": "linear", "factor": 4.0, "rope_theta": 100}}},
            "rope_scaling": VERSION4 | {"rope_scaling": {"rope_type": "yarn", "factor": 4.0}},
            "odd local_attention": {"local_attention": 5},
            "large norm_eps": {"norm_eps": 0.5},
        },
    ),
    "modernbert-biased": Tiny(
        torch.bfloat16,
        "PreTrainedTokenizerFast",
        sizes(32, 1, 32, local_attention=32, norm_bias=True, attention_bias=True, mlp_bias=True, classifier_bias=True),
    ),
}


def train_tokenizer(name: str, special: list[str]) -> Any:
    """Gives the kind of tokenizer that the family's published models have."""
    common: dict[str, Any] = {"vocab_size": VOCABULARY, "special_tokens": special, "show_progress": False}
    ascii_ = list(string.ascii_lowercase + string.digits + string.punctuation)
    if name in ("bert", "distilbert"):
        tokenizer = Tokenizer(models.WordPiece(unk_token="[UNK]"))
        tokenizer.normalizer, tokenizer.pre_tokenizer = normalizers.BertNormalizer(), pre_tokenizers.BertPreTokenizer()
        tokenizer.decoder, trainer = decoders.WordPiece(), trainers.WordPieceTrainer(initial_alphabet=ascii_, **common)
    elif name == "xlm-roberta":
        tokenizer = Tokenizer(models.Unigram())
        tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
        trainer = trainers.UnigramTrainer(unk_token="<unk>", initial_alphabet=ascii_, **common)
    else:
        tokenizer = Tokenizer(models.BPE())
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        tokenizer.decoder = decoders.ByteLevel()
        trainer = trainers.BpeTrainer(initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), **common)
    tokenizer.train_from_iterator(reference.PROSE.splitlines(), trainer)
    return tokenizer


def write_tokenizer(folder: Path, tokenizer_class: str) -> dict[str, int]:
    """Gives the special tokens' ids."""
    name = folder.name
    tokens = ROBERTA_TOKENS if "roberta" in name else BERT_TOKENS
    tokenizer = train_tokenizer(name, list(tokens.values()))
    ids = {role: tokenizer.token_to_id(token) for role, token in tokens.items()}
    cls, sep = (tokens["cls"], ids["cls"]), (tokens["sep"], ids["sep"])
    if name == "roberta":
        tokenizer.post_processor = processors.RobertaProcessing(sep, cls, add_prefix_space=False)
    else:
        second = {"bert": "$B:1 [SEP]:1", "xlm-roberta": "</s> $B </s>"}.get(name, "$B [SEP]")
        single = f"{cls[0]} $A {sep[0]}"
        tokenizer.post_processor = processors.TemplateProcessing(single, f"{single} {second}", [cls, sep])
    if name == "distilbert":
        tokenizer.model.save(str(folder))  # vocab.txt alone
    else:
        tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    config = {f"{role}_token": token for role, token in tokens.items()}
    reference.write_json(folder / "tokenizer_config.json", {"tokenizer_class": tokenizer_class} | config)
    return ids


def randomise(model: Any) -> None:
    """Draws weights large enough that every part of the model shows in the logits."""
    torch.manual_seed(0)
    for name, weight in model.named_parameters():
        values = torch.randn(weight.shape)
        if name.endswith(".bias"):
            values *= 0.2
        elif weight.dim() == 1:
            values = 1 + 0.3 * values
        else:
            values *= 1.2 / weight.shape[1] ** 0.5
        weight.data.copy_(values)


def score(folder: Path) -> dict[str, Any]:
    return {"logits": reference.classify(folder, TEXTS, CONTEXT)["logits"]}


def make(name: str, tiny: Tiny) -> dict[str, Any]:
    folder = reference.TESTDATA / "tiny" / name
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    ids = write_tokenizer(folder, tiny.tokenizer_class)
    settings = {"vocab_size": VOCABULARY, "max_position_embeddings": CONTEXT, "num_hidden_layers": 2}
    settings |= {"num_labels": LABELS, "pad_token_id": ids["pad"]}
    if name.startswith("modernbert"):
        settings |= dict.fromkeys(["bos_token_id", "cls_token_id"], ids["cls"])
        settings |= dict.fromkeys(["eos_token_id", "sep_token_id"], ids["sep"])
    config = AutoConfig.for_model(name.removesuffix("-biased"), **settings | tiny.settings)
    model = AutoModelForSequenceClassification.from_config(config, dtype=torch.float32)
    randomise(model)
    model.to(tiny.dtype).save_pretrained(folder)
    variants = {title: score_variant(folder, edits, score) for title, edits in tiny.variants.items()}
    return reference.classify(folder, TEXTS, CONTEXT) | {"variants": variants}


if __name__ == "__main__":
    encoders = {name: make(name, tiny) for name, tiny in MODELS.items()}
    reference.write_json(reference.TESTDATA / "reference" / "encoders.json", encoders)
