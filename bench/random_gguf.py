"""Write a Q8_0 GGUF file of random weights in a Llama config's shape, for timing llama.cpp.

Usage: random_gguf.py CONFIG.json OUT.gguf
"""

import json
import sys
from pathlib import Path
from typing import Any

import gguf
import numpy as np

Q8_0 = gguf.GGMLQuantizationType.Q8_0
BLOCK = np.dtype([("scale", "<f2"), ("values", "i1", 32)])
# Weights then spread by about 0.02, as trained ones do, and activations stay finite.
SCALE = 0.02 / 73


def add_settings(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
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
    writer.add_tokenizer_model("none")


def add_weights(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    random = np.random.default_rng(0)
    hidden, mlp = config["hidden_size"], config["intermediate_size"]
    queries = config["num_attention_heads"] * config["head_dim"]
    keys = config["num_key_value_heads"] * config["head_dim"]

    def matrix(name: str, rows: int, columns: int) -> None:
        blocks = np.empty((rows, columns // 32), BLOCK)
        blocks["scale"] = SCALE
        blocks["values"] = random.integers(-127, 128, (*blocks.shape, 32), dtype=np.int8)
        writer.add_tensor(f"{name}.weight", blocks.view(np.uint8), raw_dtype=Q8_0)

    def norm(name: str) -> None:
        writer.add_tensor(f"{name}.weight", np.ones(hidden, np.float32))

    matrix("token_embd", config["vocab_size"], hidden)
    if not config["tie_word_embeddings"]:
        matrix("output", config["vocab_size"], hidden)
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
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    config = json.loads(Path(sys.argv[1]).read_text(encoding="utf-8"))
    writer = gguf.GGUFWriter(sys.argv[2], "llama")
    add_settings(writer, config)
    add_weights(writer, config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main()
