"""Shapes the tiny gpt-oss, and packs a copy of it in MXFP4."""

import json
import shutil
from pathlib import Path
from typing import Any

import reference
import torch
from safetensors.torch import load_file, save_file

CODES = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
BLOCK = 32
UNPACKED = ["model.layers.*.self_attn", "model.layers.*.mlp.router", "model.embed_tokens", "lm_head"]


def to_mxfp4(weights: Any) -> tuple[Any, Any]:
    """Gives codes and exponents for [expert, input, output] weights, in blocks along the inputs."""
    blocks = weights.float().transpose(1, 2).unflatten(-1, (-1, BLOCK))
    exponents = (blocks.abs().amax(-1).clamp(min=2**-100) / 6).log2().ceil()
    magnitudes = (blocks.abs() / 2 ** exponents[..., None]).unsqueeze(-1)
    return (magnitudes - CODES).abs().argmin(-1) + 8 * (blocks < 0), exponents


def shape(model: Any) -> None:
    """Makes the weights exact in the formats that penstock holds them in, and the routing free of near ties."""
    count, chosen = model.config.num_local_experts, model.config.num_experts_per_tok
    # The first dimensions hold each token's favourites, and no layer writes to them. Otherwise rounding would
    # now and then pick another expert. The rest of the router still decides the favourites' shares.
    embedding = model.model.embed_tokens.weight.data
    embedding[:, :count] = torch.where(torch.rand(len(embedding), count).argsort() < chosen, 0.6, -0.6)
    for layer in model.model.layers:
        attention, router, experts = layer.self_attn, layer.mlp.router, layer.mlp.experts
        attention.sinks.data = 2 + 2 * torch.randn(attention.sinks.shape)
        attention.o_proj.weight.data[:count] = attention.o_proj.bias.data[:count] = 0
        layer.post_attention_layernorm.weight.data[:count] = 1
        router.weight.data *= 0.2
        router.weight.data[:, :count] = 3 * torch.eye(count)[torch.randperm(count)]
        for weights, bias in (
            (experts.gate_up_proj, experts.gate_up_proj_bias),
            (experts.down_proj, experts.down_proj_bias),
        ):
            bias.data = 0.3 * torch.randn(bias.shape)
            codes, exponents = to_mxfp4(weights.data)
            rounded = torch.cat([CODES, -CODES])[codes] * 2 ** exponents[..., None]
            weights.data.copy_(rounded.flatten(-2).transpose(1, 2))
        experts.down_proj.data[..., :count] = experts.down_proj_bias.data[:, :count] = 0

    # Beside MXFP4 experts the head is held in 8 bits.
    head = model.lm_head.weight.data
    largest = head.abs().amax(1, keepdim=True)
    head.copy_((head / largest * 127).round() * 2 ** (largest / 127).log2().round())


def pack(folder: Path, tokens: list[int]) -> None:
    packed = folder.with_name(folder.name + "-mxfp4")
    shutil.copytree(folder, packed, dirs_exist_ok=True)
    tensors = load_file(folder / "model.safetensors")
    for name in [name for name in tensors if name.endswith(("experts.gate_up_proj", "experts.down_proj"))]:
        codes, exponents = to_mxfp4(tensors.pop(name))
        tensors[name + "_blocks"] = (codes[..., ::2] | codes[..., 1::2] << 4).to(torch.uint8).contiguous()
        tensors[name + "_scales"] = (exponents + 127).to(torch.uint8).contiguous()
    save_file(tensors, packed / "model.safetensors", metadata={"format": "pt"})
    config = json.loads((folder / "config.json").read_text())
    config["quantization_config"] = {"quant_method": "mxfp4", "modules_to_not_convert": UNPACKED}
    reference.write_json(packed / "config.json", config)

    # transformers unpacks it with code of its own, so this also checks the layout above.
    if reference.logprobs(reference.load(packed).float(), tokens) != reference.logprobs(reference.load(folder), tokens):
        raise SystemExit(f"transformers finds that {packed} is not the same model as {folder}")
