"""Time ONNX Runtime on a classifier's inputs. Prints the median seconds of several runs."""

import argparse
import statistics
import time
from pathlib import Path

import numpy as np
import onnxruntime


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="one that random_onnx.py wrote")
    parser.add_argument("model", help="a file in it")
    for name in ("--threads", "--inputs", "--tokens", "--runs"):
        parser.add_argument(name, type=int, required=True)
    parser.add_argument("--batch", type=int, required=True, help="the most inputs in a call")
    return parser.parse_args()


def time_inputs(session: onnxruntime.InferenceSession, args: argparse.Namespace) -> float:
    ids = np.random.default_rng().integers(256, size=(args.inputs, args.tokens))
    start = time.perf_counter()
    for first in range(0, args.inputs, args.batch):
        batch = ids[first : first + args.batch]
        session.run(
            None, {"input_ids": batch, "attention_mask": np.ones_like(batch), "token_type_ids": np.zeros_like(batch)}
        )
    return time.perf_counter() - start


def main() -> None:
    args = parse_arguments()
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = args.threads
    session = onnxruntime.InferenceSession(args.folder / args.model, options, ["CPUExecutionProvider"])
    for _ in range(2):  # it plans its memory on the first run, and takes it on the second
        time_inputs(session, args)
    print(statistics.median(time_inputs(session, args) for _ in range(args.runs)))


if __name__ == "__main__":
    main()
