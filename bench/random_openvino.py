"""Write an OpenVINO model of random weights in a config's shape, for timing OpenVINO GenAI.

Usage: random_openvino.py CONFIG.json int8|int4 OUT

As in penstock, int8 has a scale per output, int4 has the largest group up to 128, and the head has 8 bits.
"""

import math
import sys
import tempfile

from optimum.intel import OVModelForCausalLM, OVWeightQuantizationConfig
from transformers import AutoConfig, AutoModelForCausalLM


def main() -> None:
    if len(sys.argv) != 4 or sys.argv[2] not in ("int8", "int4"):
        sys.exit(__doc__)
    config = AutoConfig.from_pretrained(sys.argv[1])
    if sys.argv[2] == "int8":
        rounding = OVWeightQuantizationConfig(bits=8)
    else:
        group = math.gcd(128, config.hidden_size, config.intermediate_size)
        rounding = OVWeightQuantizationConfig(bits=4, group_size=group, ratio=1.0)
    with tempfile.TemporaryDirectory() as floats:
        AutoModelForCausalLM.from_config(config).save_pretrained(floats)
        model = OVModelForCausalLM.from_pretrained(floats, export=True, compile=False, quantization_config=rounding)
        model.save_pretrained(sys.argv[3])


if __name__ == "__main__":
    main()
