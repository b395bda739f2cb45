"""Write ONNX models of a BERT classifier's shape, with random weights in 8 bits, for timing ONNX Runtime.

Usage: random_onnx.py CONFIG.json OUT

OUT gets fused.onnx, which ONNX Runtime's optimizer for transformers has rewritten, and plain.onnx. Both are
quantized dynamically, and as in penstock have a scale per output.
"""

import sys
import tempfile
from pathlib import Path

import onnx
import torch
from onnxruntime.quantization import quantize_dynamic
from onnxruntime.transformers.optimizer import optimize_model
from transformers import AutoConfig, AutoModelForSequenceClassification

INPUTS = ["input_ids", "attention_mask", "token_type_ids"]


def main() -> None:
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    config, out = AutoConfig.from_pretrained(sys.argv[1]), Path(sys.argv[2])
    model = AutoModelForSequenceClassification.from_config(config, attn_implementation="eager").eval()
    example = tuple(torch.ones(2, 8, dtype=torch.int64) for _ in INPUTS)
    axes = {name: {0: "inputs", 1: "tokens"} for name in INPUTS}
    out.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as floats:
        plain, fused = Path(floats, "plain.onnx"), Path(floats, "fused.onnx")
        torch.onnx.export(model, example, plain, input_names=INPUTS, dynamic_axes=axes, opset_version=17, dynamo=False)
        optimized = optimize_model(str(plain), "bert", config.num_attention_heads, config.hidden_size)
        if optimized.get_fused_operator_statistics()["Attention"] != config.num_hidden_layers:
            sys.exit("ONNX Runtime can't fuse this transformers' attention, so it would not be at its best")
        optimized.save_model_to_file(str(fused))
        for path in (plain, fused):
            quantize_dynamic(
                path, out / path.name, per_channel=True, extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT}
            )


if __name__ == "__main__":
    main()
