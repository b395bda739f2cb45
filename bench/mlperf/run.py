"""Runs MLPerf LoadGen against a penstock server: token ids in, greedy token ids out. See docs/api.md."""

import argparse
import array
import asyncio
import json
import os
import signal
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

import aiohttp
import mlperf_loadgen as lg


def fail(message: str) -> NoReturn:
    """Ends the process: LoadGen cannot be told that a sample failed, and would wait for it for ever."""
    print(f"error: {message}", file=sys.stderr, flush=True)
    os._exit(1)


def report(notify: Callable[[list[Any]], None], sample_id: int, tokens: Sequence[int]) -> None:
    data = array.array("i", tokens)  # the accuracy scripts read int32
    notify([lg.QuerySampleResponse(sample_id, data.buffer_info()[0], len(data) * data.itemsize, len(data))])


class System:
    """What LoadGen calls the system under test."""

    def __init__(self, session: aiohttp.ClientSession, prompts: list[list[int]], args: argparse.Namespace) -> None:
        self.session, self.prompts = session, prompts
        self.url = args.url.rstrip("/") + "/v1/completions"
        self.streams = args.scenario == "Server"  # Offline times no first token, and whole replies cost less to read
        self.request = {
            "model": args.model,
            "max_tokens": args.max_tokens,
            "min_tokens": 1,
            "temperature": 0,
            "return_token_ids": True,
        }
        if self.streams:
            self.request |= {"stream": True, "stream_options": {"include_usage": True}}
        self.loop = asyncio.get_running_loop()

    def issue(self, samples: Sequence[Any]) -> None:
        """Runs on LoadGen's thread, which must not wait."""
        for sample in samples:
            asyncio.run_coroutine_threadsafe(self.answer(sample.id, sample.index), self.loop)

    async def answer(self, sample_id: int, index: int) -> None:
        try:
            report(lg.QuerySamplesComplete, sample_id, await self.generate(sample_id, self.prompts[index]))
        except Exception as error:
            fail(f"sample {index}: {str(error) or type(error).__name__}")

    async def generate(self, sample_id: int, prompt: list[int]) -> list[int]:
        async with self.session.post(self.url, json=self.request | {"prompt": prompt}) as response:
            if response.status != 200:
                raise RuntimeError(f"{self.url} answered {response.status}: {await response.text()}")
            return await read_stream(response, sample_id) if self.streams else tokens_of(await response.json())


async def read_stream(response: aiohttp.ClientResponse, sample_id: int) -> list[int]:
    tokens: list[int] = []
    async for line in response.content:
        if line.strip() == b"data: [DONE]":
            await response.read()  # to its end, so that the connection is used again
            return tokens
        if line.startswith(b"data: "):
            new = tokens_of(json.loads(line.removeprefix(b"data: ")))
            if new and not tokens:
                report(lg.FirstTokenComplete, sample_id, new[:1])
            tokens += new
    raise RuntimeError("the stream ended early")


def tokens_of(chunk: dict[str, Any]) -> list[int]:
    if "error" in chunk:
        raise RuntimeError(chunk["error"]["message"])
    if chunk.get("usage") and chunk["usage"]["prompt_tokens_details"]["cached_tokens"]:
        raise RuntimeError("MLPerf forbids reusing KV across queries; start the server with --no-prefix-cache")
    return [token for choice in chunk["choices"] for token in choice.get("token_ids") or []]


def read_prompts(path: Path) -> list[list[int]]:
    try:
        prompts = [sample["tok_input"] for sample in json.loads(path.read_bytes())]
    except OSError as error:
        fail(f"--dataset: {error}")
    except (ValueError, KeyError, TypeError):
        prompts = []
    return prompts or fail(f'--dataset: {path} must be a JSON list like [{{"tok_input": [1, 2, 3]}}]')


def make_settings(args: argparse.Namespace, sample_count: int) -> Any:
    settings = lg.TestSettings()
    if settings.FromConfig(args.user_conf, args.benchmark, args.scenario) != 0:
        fail(f"--user-conf: cannot read {args.user_conf}; it needs lines like '*.Server.target_qps = 10'")
    if not settings.use_token_latencies:
        fail(f"--benchmark: LoadGen has no language benchmark named {args.benchmark!r}; try llama3_1-8b")
    settings.scenario = getattr(lg.TestScenario, args.scenario)
    settings.mode = lg.TestMode.AccuracyOnly if args.accuracy else lg.TestMode.PerformanceOnly
    # The benchmark's own figure is the size of its data set, which may not be the one in use.
    settings.performance_sample_count_override = min(settings.performance_sample_count_override, sample_count)
    return settings


async def run(args: argparse.Namespace) -> None:
    prompts = read_prompts(args.dataset)
    settings = make_settings(args, len(prompts))
    args.output.mkdir(parents=True, exist_ok=True)
    logs = lg.LogSettings()
    logs.log_output.outdir = str(args.output)
    logs.log_output.copy_summary_to_stdout = True
    logs.enable_trace = False

    key = os.environ.get("PENSTOCK_API_KEY")
    async with aiohttp.ClientSession(
        headers={"Authorization": f"Bearer {key}"} if key else {},
        connector=aiohttp.TCPConnector(limit=args.connections),
        timeout=aiohttp.ClientTimeout(total=None, sock_connect=30),
    ) as session:
        system = lg.ConstructSUT(System(session, prompts, args).issue, lambda: None)
        library = lg.ConstructQSL(len(prompts), len(prompts), lambda _: None, lambda _: None)
        await asyncio.to_thread(lg.StartTestWithLogSettings, system, library, settings, logs)
        lg.DestroyQSL(library)
        lg.DestroySUT(system)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="PENSTOCK_API_KEY gives the server's key.")
    add = parser.add_argument
    add("url", help="a server that was started with --no-prefix-cache, such as http://localhost:8080")
    add("--dataset", type=Path, required=True, help='a JSON list of objects with token ids under "tok_input"')
    add("--scenario", choices=["Offline", "Server"], default="Offline", help="default: %(default)s")
    add("--accuracy", action="store_true", help="send each sample once and log its tokens, instead of timing")
    add("--benchmark", default="llama3_1-8b", help="whose limits and durations apply (default: %(default)s)")
    add("--user-conf", default=os.devnull, help="LoadGen's user.conf, with the target rate")
    add("--model", help="the served name (default: the server's main one)")
    add("--max-tokens", type=int, default=128, help="most tokens in a reply (default: %(default)s)")
    add("--connections", type=int, default=512, help="most requests in flight (default: %(default)s)")
    add("--output", type=Path, default=Path("mlperf-logs"), help="folder for LoadGen's logs (default: %(default)s)")
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # LoadGen's thread cannot be interrupted
    asyncio.run(run(parser.parse_args()))


if __name__ == "__main__":
    main()
