"""Write a GGUF file of random weights in a Llama config's shape, for timing llama.cpp.

Usage: random_gguf.py CONFIG.json int8|int4 OUT.gguf

The layers are Q8_0 or Q4_0. The embedding and the head are Q8_0, since penstock's have 8 bits too.
"""

import json
import sys
from pathlib import Path
from typing import Any, NamedTuple

import gguf
import numpy as np


class Format(NamedTuple):
    tensor_type: gguf.GGMLQuantizationType
    file_type: gguf.LlamaFileType
    code_bytes: int  # in a block of 32 weights
    scale: float  # that spreads the weights by about 0.02, as trained ones are, so that activations stay finite


FORMATS = {
    "int8": Format(gguf.GGMLQuantizationType.Q8_0, gguf.LlamaFileType.MOSTLY_Q8_0, 32, 0.02 / 73),
    "int4": Format(gguf.GGMLQuantizationType.Q4_0, gguf.LlamaFileType.MOSTLY_Q4_0, 16, 0.02 / 4.6),
}


def add_settings(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_key_length(config["head_dim"])
    writer.add_value_length(config["head_dim"])
    writer.add_rope_dimension_count(config["head_dim"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_vocab_size(config["vocab_size"])


def add_vocabulary(writer: gguf.GGUFWriter, size: int) -> None:
    """llama-server spells out its replies, so every token needs some text."""
    special = {"<unk>": gguf.TokenType.UNKNOWN, "<s>": gguf.TokenType.CONTROL, "</s>": gguf.TokenType.CONTROL}
    special["<0x0A>"] = gguf.TokenType.BYTE
    words = range(len(special), size)
    writer.add_tokenizer_model("llama")
    writer.add_token_list([*special, *(f"\u2581{word}" for word in words)])
    writer.add_token_types([*special.values(), *(gguf.TokenType.NORMAL for _ in words)])


def add_weights(writer: gguf.GGUFWriter, config: dict[str, Any], layers: Format) -> None:
    random = np.random.default_rng(0)
    hidden, mlp = config["hidden_size"], config["intermediate_size"]
    queries = config["num_attention_heads"] * config["head_dim"]
    keys = config["num_key_value_heads"] * config["head_dim"]

    def matrix(name: str, rows: int, columns: int, held: Format = layers) -> None:
        blocks = np.empty((rows, columns // 32), [("scale", "<f2"), ("codes", "i1", held.code_bytes)])
        # Q4_0's codes run from -8 to 7, and scales of both signs cancel that bias.
        blocks["scale"] = random.choice(np.array([-held.scale, held.scale], np.float16), blocks.shape)
        blocks["codes"] = random.integers(-127, 128, (*blocks.shape, held.code_bytes), dtype=np.int8)
        writer.add_tensor(f"{name}.weight", blocks.view(np.uint8), raw_dtype=held.tensor_type)

    def norm(name: str) -> None:
        writer.add_tensor(f"{name}.weight", np.ones(hidden, np.float32))

    matrix("token_embd", config["vocab_size"], hidden, FORMATS["int8"])
    if not config["tie_word_embeddings"]:
        matrix("output", config["vocab_size"], hidden, FORMATS["int8"])
    norm("output_norm")
    for layer in range(config["num_hidden_layers"]):
        norm(f"blk.{layer}.attn_norm")
        matrix(f"blk.{layer}.attn_q", queries, hidden)
        matrix(f"blk.{layer}.attn_k", keys, hidden)
        matrix(f"blk.{layer}.attn_v", keys, hidden)
        matrix(f"blk.{layer}.attn_output", hidden, queries)
        norm(f"blk.{layer}.ffn_norm")
        matrix(f"blk.{layer}.ffn_gate", mlp, hidden)
        matrix(f"blk.{layer}.ffn_up", mlp, hidden)
        matrix(f"blk.{layer}.ffn_down", hidden, mlp)


def main() -> None:
    if len(sys.argv) != 4 or sys.argv[2] not in FORMATS:
        sys.exit(__doc__)
    config = json.loads(Path(sys.argv[1]).read_text(encoding="utf-8"))
    layers, writer = FORMATS[sys.argv[2]], gguf.GGUFWriter(sys.argv[3], "llama")
    writer.add_file_type(layers.file_type)
    add_settings(writer, config)
    add_vocabulary(writer, config["vocab_size"])
    add_weights(writer, config, layers)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main()
