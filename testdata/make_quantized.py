"""Writes quantized/NAME, a one-layer model packed by each format's own library, and reference/quantized.json.

The folders quantized/penstock-* are scored too, but never written again: every release must open them as they are.

pip install -r testdata/requirements-quantized.txt
pip install --no-deps autoawq==0.2.9 auto-gptq==0.7.1
python testdata/make_quantized.py
"""

# mypy: disable-error-code="import-not-found"
import importlib
import importlib.util
import shutil
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import make_tiny
import reference
import score_quantized
import torch
from compressed_tensors import ModelCompressor
from compressed_tensors.quantization import QuantizationConfig, apply_quantization_config, preset_name_to_scheme
from compressed_tensors.quantization.utils import calculate_qparams
from transformers import AutoModelForCausalLM, LlamaConfig

FOLDERS = reference.TESTDATA / "quantized"
FP8 = {"num_bits": 8, "type": "float", "strategy": "tensor"}
ATTENTION, GATE, UP, DOWN = (f"re:.*{name}" for name in ("self_attn.*_proj", "gate_proj", "up_proj", "down_proj"))


def new_model(intermediate: int, dtype: Any) -> Any:
    config = LlamaConfig(
        vocab_size=96,
        max_position_embeddings=64,
        num_hidden_layers=1,
        attention_bias=True,
        **make_tiny.sizes(64, 2, 1, intermediate),
    )
    model = AutoModelForCausalLM.from_config(config, dtype=dtype).eval()
    make_tiny.randomise(model, 0)
    return model


def import_alone(name: str) -> Any:
    """Imports a module without running its packages, which need an old transformers and a GPU."""
    parts = name.split(".")
    for depth in range(1, len(parts)):
        spec = importlib.util.find_spec(".".join(parts[:depth]))
        assert spec is not None, f"{parts[0]} is not installed"
        sys.modules.setdefault(spec.name, importlib.util.module_from_spec(spec))
    return importlib.import_module(name)


def preset(name: str, *targets: str) -> Any:
    return preset_name_to_scheme(name, list(targets or ["Linear"]))


def integers(*targets: str, **weights: Any) -> dict[str, Any]:
    return {"targets": list(targets or ["Linear"]), "weights": {"num_bits": 4, "type": "int"} | weights}


def compressed(folder: Path, schemes: list[Any], intermediate: int, **settings: Any) -> dict[str, Any]:
    model = new_model(intermediate, torch.bfloat16)
    groups = {f"group_{i}": scheme for i, scheme in enumerate(schemes)}
    apply_quantization_config(model, QuantizationConfig(config_groups=groups, **{"ignore": ["lm_head"]} | settings))
    for module in model.modules():
        for name, scale in {"input_scale": 0.02, "k_scale": 0.015625, "v_scale": 0.03125}.items():
            if hasattr(module, name):
                getattr(module, name).data.fill_(scale)
        if hasattr(module, "weight_scale"):
            shape = module.weight_scale.shape
            blocks = module.weight.data.reshape(*shape, -1)
            scale, zero = calculate_qparams(blocks.amin(-1), blocks.amax(-1), module.quantization_scheme.weights)
            module.weight_scale.data.copy_(scale)
            module.weight_zero_point.data.copy_(zero)
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    model.save_pretrained(folder)
    compressor.update_config(folder)
    return score_quantized.score(folder)


def find_grids(linear: Any, group: int) -> tuple[Any, Any]:
    """Gives a scale and a zero point for each row and group, which leave room for every weight."""
    blocks = linear.weight.data.float().split(group, dim=1)
    low, high = (torch.stack([end(block, 1) for block in blocks], 1) for end in (torch.amin, torch.amax))
    scales = ((high - low) / 13).half()
    return scales, (-low / scales).round() + 1


def pack_awq(linear: Any, group: int) -> tuple[Any, Any]:
    scales, zeros = (grid.T.contiguous() for grid in find_grids(linear, group))
    layer = import_alone("awq.modules.linear.gemm").WQLinear_GEMM.from_linear(linear, 4, group, False, scales, zeros)
    unpack = import_alone("awq.utils.packing_utils").dequantize_gemm
    return layer, unpack(layer.qweight, layer.qzeros, layer.scales.float(), 4, group).T


def pack_gptq(linear: Any, group: int) -> tuple[Any, Any]:
    # As in many published checkpoints, layers that have no bias are given one of zeros.
    layer_class = import_alone("auto_gptq.nn_modules.qlinear.qlinear_cuda").QuantLinear
    layer = layer_class(4, group, linear.in_features, linear.out_features, True)
    layer.pack(linear, *find_grids(linear, layer.group_size))
    layer.autogptq_cuda_available = False
    return layer, (layer.float()(torch.eye(linear.in_features)) - layer.bias).T


def packed(folder: Path, pack: Callable[[Any, int], tuple[Any, Any]], intermediate: int, **config: Any) -> Any:
    model, unpacked = new_model(intermediate, torch.float16), new_model(intermediate, torch.float16).float()
    for name, module in list(model.named_modules()):
        if name.endswith("_proj"):
            layer, unpacked.get_submodule(name).weight.data = pack(module, config["group_size"])
            model.set_submodule(name, layer.half())
    model.config.quantization_config = {"bits": 4} | config
    model.save_pretrained(folder)
    score_quantized.hold_head_as_penstock(unpacked)
    return {"tokens": score_quantized.TOKENS, "outputs": score_quantized.outputs(unpacked)}


MODELS: dict[str, Callable[[Path], Any]] = {
    "fp8-static": partial(compressed, schemes=[preset("FP8")], intermediate=50, kv_cache_scheme=FP8),
    "fp8-dynamic": partial(compressed, schemes=[preset("FP8_DYNAMIC")], intermediate=50),
    "w8a8": partial(compressed, schemes=[preset("W8A8")], intermediate=50),
    "w8a16-channel": partial(compressed, schemes=[integers(num_bits=8, strategy="channel")], intermediate=50),
    "w4a16": partial(compressed, schemes=[integers(group_size=32, actorder="weight")], intermediate=96),
    "w4a16-asymmetric": partial(compressed, schemes=[integers(group_size=64, symmetric=False)], intermediate=128),
    "w4a16-channel": partial(compressed, schemes=[integers(strategy="channel", symmetric=False)], intermediate=256),
    # Layers that penstock fuses differ here, one is left out, and the head is quantized.
    "mixed": partial(
        compressed,
        schemes=[preset("FP8_DYNAMIC", ATTENTION, DOWN), preset("W8A8", GATE), integers(UP, "lm_head", group_size=32)],
        intermediate=50,
        ignore=["re:.*v_proj"],
    ),
    "awq": partial(packed, pack=pack_awq, intermediate=128, quant_method="awq", group_size=64, version="gemm"),
    # The last group of each row is short.
    "gptq": partial(packed, pack=pack_gptq, intermediate=192, quant_method="gptq", group_size=128, sym=False),
    "gptq-channel": partial(packed, pack=pack_gptq, intermediate=96, quant_method="gptq", group_size=-1, desc_act=True),
}

if __name__ == "__main__":
    scores = {folder.name: score_quantized.score(folder) for folder in sorted(FOLDERS.glob("penstock-*"))}
    for model_name, make in MODELS.items():
        shutil.rmtree(FOLDERS / model_name, ignore_errors=True)
        scores[model_name] = make(FOLDERS / model_name)
        (FOLDERS / model_name / "generation_config.json").unlink()
    for fields in scores.values():
        fields.pop("as_loaded", None)
    reference.write_json(reference.TESTDATA / "reference" / "quantized.json", scores)
