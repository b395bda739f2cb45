"""Writes tiny/NAME, a random two-layer model of each architecture, and reference/tiny-NAME.json.

pip install -r testdata/requirements.txt && python testdata/make_tiny.py [NAME...]
"""

import json
import shutil
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import reference
import tiny_experts
import tiny_tokenizers
import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

CONTEXT = 64
PROMPT = 40  # tokens of prose; greedy decoding fills the rest of the context
LEAD = 0.15  # of each greedy token's logit over the next best
FINAL_NORMS = ("model.norm.weight", "transformer.ln_f.weight")
ABSENT = object()


@dataclass
class Tiny:
    architecture: str
    dtype: Any
    settings: dict[str, Any]
    tokenizer: dict[str, Any] = field(default_factory=dict)
    version4: bool = False  # config.json as transformers 4 wrote it
    shard_size: str = "1GB"
    # Edits of config.json that keep the weights' shapes. Each gets reference logprobs of its own.
    variants: dict[str, dict[str, Any]] = field(default_factory=dict)


def sizes(hidden: int, heads: int, kv_heads: int, intermediate: int, **others: Any) -> dict[str, Any]:
    return {
        "hidden_size": hidden,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "intermediate_size": intermediate,
    } | others


LINEAR = {"rope_type": "linear", "factor": 4.0}
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LLAMA3_FROM_32 = LLAMA3 | {"original_max_position_embeddings": 32}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 16, "rope_theta": 1000.0}
THETA = {"rope_theta": 500000.0}
SLIDING_FIRST = ["sliding_attention", "full_attention"]

MODELS = {
    "llama": Tiny(
        "llama",
        torch.float32,
        sizes(32, 4, 2, 64, head_dim=16, rope_theta=1000.0),
        version4=True,
        variants={
            "rope_scaling.type": THETA | {"rope_scaling": {"type": "linear", "factor": 4.0}},
            "rope_scaling.rope_type": THETA | {"rope_scaling": LINEAR},
            "rope_parameters scaled": {"rope_theta": ABSENT, "rope_scaling": ABSENT, "rope_parameters": LINEAR | THETA},
            "rope_parameters beats rope_theta": {"rope_parameters": THETA},
            "rope_scaling beats rope_parameters": {"rope_parameters": THETA, "rope_scaling": LINEAR},
            "rope_theta absent": {"rope_theta": ABSENT},
            "large rms_norm_eps": {"rms_norm_eps": 0.5},
            "sliding_window is not Llama's": {"sliding_window": 8},
            "tied, with a head that differs": {"tie_word_embeddings": True},
        },
    ),
    "llama2": Tiny(
        "llama",
        torch.float16,
        sizes(32, 4, 4, 88, attention_bias=True, mlp_bias=True, rope_scaling=dict(LINEAR)),
        tokenizer={"pieces": True},
        version4=True,
        variants={
            "head_dim and num_key_value_heads null": {"head_dim": None, "num_key_value_heads": None},
            "head_dim and num_key_value_heads absent": {"head_dim": ABSENT, "num_key_value_heads": ABSENT},
        },
    ),
    "llama3": Tiny(
        "llama",
        torch.bfloat16,
        sizes(48, 4, 2, 80, head_dim=64, tie_word_embeddings=True, rope_parameters=LLAMA3_FROM_32 | THETA),
        variants={
            "rope_scaling": THETA | {"rope_parameters": ABSENT, "rope_scaling": LLAMA3_FROM_32},
            "original length absent": {"rope_parameters": LLAMA3 | THETA},
            "original length outside": {"original_max_position_embeddings": 16},
        },
    ),
    "mistral": Tiny(
        "mistral",
        torch.bfloat16,
        sizes(40, 2, 1, 56, head_dim=128, sliding_window=8, rope_theta=1e6),
        tokenizer={"pieces": True},
        version4=True,
        shard_size="150KB",
        variants={
            "sliding_window null": {"sliding_window": None},
            "sliding_window absent": {"sliding_window": ABSENT},
            "use_sliding_window is not Mistral's": {"use_sliding_window": False},
            "layer_types": {"layer_types": SLIDING_FIRST},
        },
    ),
    "qwen2": Tiny(
        "qwen2",
        torch.float16,
        sizes(72, 6, 2, 50, tie_word_embeddings=True, use_sliding_window=True, sliding_window=8, max_window_layers=1),
        tokenizer={"size": 500, "bos": False},
        version4=True,
        variants={
            "use_sliding_window false": {"use_sliding_window": False},
            "use_sliding_window absent": {"use_sliding_window": ABSENT},
            "sliding_window null": {"sliding_window": None},
            "max_window_layers 0": {"max_window_layers": 0},
            "max_window_layers absent": {"max_window_layers": ABSENT},
            "layer_types beats max_window_layers": {"layer_types": SLIDING_FIRST},
        },
    ),
    "qwen3": Tiny(
        "qwen3",
        torch.bfloat16,
        sizes(32, 2, 1, 96, attention_bias=True, use_sliding_window=True, sliding_window=11, layer_types=SLIDING_FIRST),
        tokenizer={"size": 500, "bos": False},
        variants={"head_dim absent": {"head_dim": ABSENT}, "yarn": {"rope_parameters": YARN}},
    ),
    "gpt-oss": Tiny(
        "gpt_oss",
        torch.bfloat16,
        sizes(
            64,
            4,
            2,
            32,
            num_local_experts=8,
            sliding_window=8,
            swiglu_limit=2.0,
            rope_parameters=YARN | {"truncate": False},
        ),
        tokenizer={"bos": False, "harmony": True},
        version4=True,
        variants={
            "swiglu_limit absent": {"swiglu_limit": ABSENT},
            "layer_types": {"layer_types": SLIDING_FIRST[::-1]},
            "RoPE absent": {"rope_theta": ABSENT, "rope_scaling": ABSENT},
            "truncate absent": {"rope_scaling": YARN},
            "factor null": {"rope_scaling": YARN | {"factor": None, "original_max_position_embeddings": 32}},
            "betas": {"rope_scaling": YARN | {"beta_fast": 1.5, "beta_slow": 0.1}},
            "attention_factor": {"rope_scaling": YARN | {"attention_factor": 0.9}},
            "mscale": {"rope_scaling": YARN | {"mscale": 0.5, "mscale_all_dim": 2.0}},
        },
    ),
    "gpt2": Tiny(
        "gpt2",
        torch.float32,
        {"n_embd": 36, "n_head": 4, "n_inner": 100},
        tokenizer={"bos": False, "chat": False},
        variants={
            "scale_attn_weights false": {"scale_attn_weights": False},
            "scale_attn_by_inverse_layer_idx": {"scale_attn_by_inverse_layer_idx": True},
            "reorder_and_upcast_attn": {"reorder_and_upcast_attn": True},
            "gelu_pytorch_tanh": {"activation_function": "gelu_pytorch_tanh"},
            "num_attention_heads beats n_head": {"num_attention_heads": 3},
        },
    ),
}


def randomise(model: Any, seed: int) -> None:
    """Draws weights large enough that every part of the model shows in the logits."""
    torch.manual_seed(seed)
    for name, weight in model.named_parameters():
        values = torch.randn(weight.shape)
        if name.endswith(".bias"):
            values *= 0.3
        elif weight.dim() == 1:
            values = 1 + 0.3 * values
        elif any(table in name for table in ("embed_tokens", "lm_head", "wte", "wpe")):
            values *= 2.5 / weight.shape[1] ** 0.5
        else:
            inputs = weight.shape[0 if model.config.model_type == "gpt2" else 1]
            values *= 1.2 / inputs**0.5
        if model.config.tie_word_embeddings and name in FINAL_NORMS:
            values[::2] *= -1  # or the head would mostly find the input token again
        weight.data.copy_(values)
    # A small logit keeps greedy decoding from ending early, or emitting a token that has no text.
    model.get_output_embeddings().weight.data[: len(tiny_tokenizers.SPECIAL)] *= 0.1
    if model.config.model_type == "gpt_oss":
        model.lm_head.weight.data[len(tiny_tokenizers.SPECIAL) : len(tiny_tokenizers.HARMONY)] *= 0.1
        tiny_experts.shape(model)


def continue_greedily(model: Any, prompt: list[int]) -> list[int] | None:
    """Fills the context, unless there is a near tie or the output is mostly repeats."""
    tokens = list(prompt)
    while len(tokens) < CONTEXT:
        best = reference.distributions(model, tokens)[-1].topk(2)
        if best.values[0] - best.values[1] < LEAD:
            return None
        tokens.append(int(best.indices[0]))
    return tokens if len(set(tokens[PROMPT:])) >= (CONTEXT - PROMPT) // 2 else None


def edit_config(folder: Path, edits: dict[str, Any]) -> None:
    config = json.loads((folder / "config.json").read_text()) | edits
    reference.write_json(folder / "config.json", {key: value for key, value in config.items() if value is not ABSENT})


def rewrite_as_version4(folder: Path) -> None:
    config = json.loads((folder / "config.json").read_text())
    rope = config["rope_parameters"]
    edits = dict.fromkeys(["rope_parameters", "dtype", "layer_types", "transformers_version"], ABSENT)
    edits |= {"torch_dtype": config["dtype"], "rope_theta": rope.pop("rope_theta")}
    edit_config(folder, edits | {"rope_scaling": None if rope["rope_type"] == "default" else rope})


def score_variant(folder: Path, edits: dict[str, Any], score: Callable[[Path], dict[str, Any]]) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as scratch:
        variant = Path(shutil.copytree(folder, scratch, dirs_exist_ok=True))
        edit_config(variant, edits)
        return {
            "set": {key: value for key, value in edits.items() if value is not ABSENT},
            "remove": [key for key, value in edits.items() if value is ABSENT],
        } | score(variant)


def make(name: str, tiny: Tiny) -> None:
    folder = reference.TESTDATA / "tiny" / name
    shutil.rmtree(folder, ignore_errors=True)
    config = AutoConfig.for_model(
        tiny.architecture,
        vocab_size=512,
        max_position_embeddings=CONTEXT,
        num_hidden_layers=2,
        bos_token_id=tiny_tokenizers.BOS,
        eos_token_id=tiny_tokenizers.EOS,
        **tiny.settings,
    )
    folder.mkdir(parents=True)
    tiny_tokenizers.write(folder, **tiny.tokenizer)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    prompt = tokenizer(reference.PROSE).input_ids[:PROMPT]

    model = AutoModelForCausalLM.from_config(config, dtype=torch.float32).eval()
    for seed in range(1000):
        randomise(model, seed)
        for weight in model.parameters():
            weight.data.copy_(weight.data.to(tiny.dtype))
        if tokens := continue_greedily(model, prompt):
            break
    else:
        raise SystemExit(f"no seed gives {name} a varied continuation without near ties")
    model.to(tiny.dtype).save_pretrained(folder, max_shard_size=tiny.shard_size)
    if tiny.version4:
        rewrite_as_version4(folder)
    if tiny.architecture == "gpt_oss":
        tiny_experts.pack(folder, tokens)

    def score(saved: Path) -> dict[str, Any]:
        return {"logprobs": reference.logprobs(reference.load(saved), tokens)}

    variants = {variant: score_variant(folder, edits, score) for variant, edits in tiny.variants.items()}
    fields = {"tokens": tokens, "prompt_length": PROMPT} | score(folder) | {"variants": variants}
    reference.write_json(reference.TESTDATA / "reference" / f"tiny-{name}.json", fields | reference.chat(tokenizer))


if __name__ == "__main__":
    for model_name in sys.argv[1:] or MODELS:
        make(model_name, MODELS[model_name])
