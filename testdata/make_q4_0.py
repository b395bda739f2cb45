"""Copies a BF16 model with its layers rounded by llama.cpp's Q4_0, as a rival for `penstock eval`.

The blocks are widened to float32, which is exact. The embedding and the head stay as they are.

.tools/venv/bin/python testdata/make_q4_0.py MODEL_FOLDER NEW_FOLDER
"""

import json
import shutil
import sys
from pathlib import Path

import gguf
import numpy as np

Q4_0, BF16 = gguf.GGMLQuantizationType.Q4_0, gguf.GGMLQuantizationType.BF16


def main(source: Path, dest: Path) -> None:
    shutil.copytree(source, dest, ignore=shutil.ignore_patterns("*.safetensors"))
    file = (source / "model.safetensors").read_bytes()
    start = 8 + int.from_bytes(file[:8], "little")
    header = json.loads(file[8:start])
    header.pop("__metadata__", None)
    data, block_bytes = bytearray(), 0
    for name, entry in header.items():
        tensor = file[start + entry["data_offsets"][0] : start + entry["data_offsets"][1]]
        if name.endswith("_proj.weight"):
            weights = gguf.dequantize(np.frombuffer(tensor, np.uint8), BF16).reshape(entry["shape"])
            blocks = gguf.quantize(weights, Q4_0)
            block_bytes += blocks.nbytes
            tensor, entry["dtype"] = gguf.dequantize(blocks, Q4_0).tobytes(), "F32"
        entry["data_offsets"] = [len(data), len(data) + len(tensor)]
        data += tensor
    text = json.dumps(header).encode()
    (dest / "model.safetensors").write_bytes(len(text).to_bytes(8, "little") + text + data)
    print(f"The layers take {block_bytes} bytes in Q4_0.")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), Path(sys.argv[2]))
