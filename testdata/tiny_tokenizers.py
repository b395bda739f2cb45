"""Trains the tiny models' tokenizers on prose.txt."""

import json
from pathlib import Path
from typing import Any

import reference
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

SPECIAL = ["<unk>", "<s>", "</s>", "<|system|>", "<|user|>", "<|assistant|>", "<|end|>"]
BOS, EOS = 1, 2
TURNS = (
    "{% for m in messages %}<|{{ m.role }}|>{{ m.content }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>{% endif %}"
)
HARMONY = [
    f"<|{name}|>"
    for name in ("endoftext", "startoftext", "return", "call", "start", "message", "end", "channel", "constrain")
]
HARMONY_TURNS = (
    "<|start|>system<|message|>{{ reasoning_effort | default('medium') }}<|end|>"
    "{% for m in messages %}<|start|>{{ m.role }}{% if m.role == 'assistant' %}<|channel|>final{% endif %}"
    "<|message|>{{ m.content }}<|end|>{% endfor %}{% if add_generation_prompt %}<|start|>assistant{% endif %}"
)


def train(tokenizer: Any, size: int, special: list[str], alphabet: list[str]) -> None:
    trainer = trainers.BpeTrainer(
        vocab_size=size, special_tokens=special, initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator(reference.PROSE.splitlines(), trainer)


def byte_level(size: int, special: list[str]) -> Any:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    train(tokenizer, size, special, pre_tokenizers.ByteLevel.alphabet())
    return tokenizer


def sentence_piece(size: int) -> Any:
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    train(tokenizer, size, SPECIAL + [f"<0x{byte:02X}>" for byte in range(256)], [])
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    tokenizer.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    )
    # The trainer can reserve ids for the bytes only by calling them special.
    fields = json.loads(tokenizer.to_str())
    del fields["added_tokens"][len(SPECIAL) :]
    return Tokenizer.from_str(json.dumps(fields))


def write(
    folder: Path, *, size: int = 512, pieces: bool = False, bos: bool = True, chat: bool = True, harmony: bool = False
) -> None:
    special, turns = (HARMONY, HARMONY_TURNS) if harmony else (SPECIAL, TURNS)
    tokenizer = sentence_piece(size) if pieces else byte_level(size, special)
    if bos:
        tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", BOS)])
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "bos_token": special[BOS], "eos_token": special[EOS]}
    if chat:
        config["chat_template"] = ("{{ bos_token }}" if bos else "") + turns
    reference.write_json(folder / "tokenizer_config.json", config)
