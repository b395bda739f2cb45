"""Time one request on OpenVINO GenAI. Prints its seconds, and those until its first token."""

import argparse
import time

import numpy as np
import openvino
import openvino_genai as genai


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a folder that random_openvino.py wrote")
    for name in ("--threads", "--input-tokens", "--output-tokens", "--samples"):
        parser.add_argument(name, type=int, required=True)
    parser.add_argument("--batch-tokens", type=int, default=256, help="the most tokens in a step")
    parser.add_argument("properties", nargs="*", metavar="NAME=VALUE", help="for the CPU plugin")
    return parser.parse_intermixed_args()


def load(args: argparse.Namespace) -> genai.ContinuousBatchingPipeline:
    scheduler = genai.SchedulerConfig()
    scheduler.max_num_batched_tokens = args.batch_tokens
    scheduler.cache_size = 1  # in GB; a cache that grew on demand would do so in the timed request
    scheduler.enable_prefix_caching = False
    properties = dict(setting.split("=") for setting in args.properties)
    properties["INFERENCE_NUM_THREADS"] = args.threads
    return genai.ContinuousBatchingPipeline(args.model, scheduler, "CPU", properties)


def time_request(pipeline: genai.ContinuousBatchingPipeline, args: argparse.Namespace) -> tuple[float, float]:
    prompt = openvino.Tensor(np.random.default_rng().integers(256, size=(1, args.input_tokens)))
    settings = genai.GenerationConfig(
        max_new_tokens=args.output_tokens,
        num_return_sequences=args.samples,
        ignore_eos=True,
        do_sample=True,
        temperature=0.9,
        top_k=80,
        min_p=0.05,
    )
    start = time.perf_counter()
    (result,) = pipeline.generate([prompt], [settings])
    seconds = time.perf_counter() - start
    lengths = [len(ids) for ids in result.m_generation_ids]
    if lengths != [args.output_tokens] * args.samples:
        raise RuntimeError(f"the samples have {lengths} tokens")
    return seconds, result.perf_metrics.get_ttft().mean / 1000


def main() -> None:
    args = parse_arguments()
    pipeline = load(args)
    time_request(pipeline, args)  # OpenVINO compiles a kernel for each size that it meets, so the warm-up is whole
    print(*time_request(pipeline, args))


if __name__ == "__main__":
    main()
