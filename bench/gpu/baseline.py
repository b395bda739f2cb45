"""Time transformers' generate on random weights in a config's shape, and print JSON for each concurrency.

transformers has no queue, so a concurrency is one batch of that many requests.
"""

from __future__ import annotations  # the host's Python may be old

import argparse
import json
import sys
import time
from typing import Any, NoReturn


def unavailable(reason: str) -> NoReturn:
    print(f"{reason}; name another Python with --python", file=sys.stderr)
    sys.exit(3)  # baseline.go reports this status as a skip


try:
    import torch
    import transformers
except ImportError as error:
    unavailable(f"{sys.executable} cannot import PyTorch and transformers: {error}")


def time_batch(model: Any, requests: int, args: argparse.Namespace) -> float:
    prompts = torch.randint(model.config.vocab_size, (requests, args.input_tokens), device=args.device)
    start = time.perf_counter()
    replies = model.generate(
        prompts,
        attention_mask=torch.ones_like(prompts),
        num_return_sequences=args.best_of,
        min_new_tokens=args.output_tokens,
        max_new_tokens=args.output_tokens,
        do_sample=True,
        temperature=0.9,
        top_k=80,
        min_p=0.05,
        pad_token_id=0,
    ).cpu()
    seconds = time.perf_counter() - start
    if replies.shape != (requests * args.best_of, args.input_tokens + args.output_tokens):
        sys.exit(f"generate gave tokens of shape {replies.shape}, which is not the workload's")
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", help="a folder that holds a config.json")
    parser.add_argument("--concurrency", type=int, action="append", required=True)
    for name in ("--input-tokens", "--output-tokens", "--best-of"):
        parser.add_argument(name, type=int, required=True)
    parser.add_argument("--device", default="cuda")
    args = parser.parse_args()
    if args.device == "cuda" and not torch.cuda.is_available():
        unavailable(f"PyTorch {torch.__version__} sees no GPU")

    config = transformers.AutoConfig.from_pretrained(args.shape)
    torch.set_default_dtype(torch.bfloat16)
    with torch.device(args.device):
        model = transformers.AutoModelForCausalLM.from_config(config).eval()
    torch.set_default_dtype(torch.float32)
    software = f"transformers {transformers.__version__}, PyTorch {torch.__version__}, {model.dtype} on {args.device}"

    time_batch(model, 1, args)  # the warm-up
    for concurrency in args.concurrency:
        result = {"software": software, "concurrency": concurrency}
        try:
            seconds = time_batch(model, concurrency, args)
            result.update(seconds=seconds, throughput=concurrency / seconds)
        except torch.cuda.OutOfMemoryError:
            result.update(out_of_memory=True)
        print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
