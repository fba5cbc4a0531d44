"""Measures vLLM's transfer time and time to first token, on Yonder and on NIXL.

`./dev bench` runs it in the frameworks' environment. The pairs of servers take turns, so that they
share the machine's luck. Those that wait are frozen, because idle servers poll.
"""

import argparse
import contextlib
import os
import random
import signal
import statistics
import sys
import time

from targets import format_rows
from vllm_servers import Server, running_pair

# Each is a library and its threads. vLLM gives NIXL four, and 0 leaves the work to the caller.
SETUPS = (("Yonder", 4), ("NIXL", 4), ("NIXL", 0))
SETTLING_SECONDS = 0.3
PROMPT_TOKENS = 1000
WARM_UP = 2
FIGURES = ("transfer", "decoder's first token", "first token with prefill")


def time_request(prefiller: Server, decoder: Server, prompt: list[int]) -> tuple[float, ...]:
    """The transfer's time is vLLM's own figure, from the agent's telemetry."""
    before = decoder.metric("nixl_xfer_time_seconds_sum")
    began = time.perf_counter()
    cache = prefiller.prefill(prompt)
    prefilled = time.perf_counter()
    decoder.decode(prompt, cache, 1)
    ended = time.perf_counter()
    transfer = decoder.metric("nixl_xfer_time_seconds_sum") - before
    if transfer <= 0:
        raise RuntimeError("vLLM reported no transfer")
    return transfer, ended - prefilled, ended - began


def signal_pair(pair: tuple[Server, Server], number: int) -> None:
    for server in pair:
        os.killpg(server.process.pid, number)


def measure(path: str, requests: int) -> list[list[float]]:
    """Returns each setup's medians of the FIGURES."""
    draw, pairs = random.Random(1), []
    times: list[list[tuple[float, ...]]] = [[] for _ in SETUPS]
    with contextlib.ExitStack() as stack:
        for library, threads in SETUPS:
            pair = running_pair(library, path, "NixlConnector", 1, num_threads=threads)
            pairs.append(stack.enter_context(pair))
            signal_pair(pairs[-1], signal.SIGSTOP)
        for _ in range(WARM_UP + requests):
            prompt = draw.choices(range(300, 20000), k=PROMPT_TOKENS)
            for servers, taken in zip(pairs, times, strict=True):
                signal_pair(servers, signal.SIGCONT)
                time.sleep(SETTLING_SECONDS)
                taken.append(time_request(*servers, prompt))
                signal_pair(servers, signal.SIGSTOP)
    return [
        [statistics.median(column) for column in zip(*taken[WARM_UP:], strict=True)]
        for taken in times
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    # A transfer mostly waits for a core here, so the median of a few is a matter of luck.
    parser.add_argument("--requests", type=int, default=41)
    parser.add_argument("--check", action="store_true", help="fail at half of NIXL's speed")
    options = parser.parse_args()
    heads = "YONDER, MS", "NIXL", "NIXL, NO THREADS", "SPEED BESIDE THE FASTER"
    rows: list[tuple[str, ...]] = [("PATH", "MEDIAN", *heads)]
    slowest = 1.0
    for path in ("local", "tcp"):
        for figure, ours, *theirs in zip(FIGURES, *measure(path, options.requests), strict=True):
            speed = min(theirs) / ours
            milliseconds = (f"{1e3 * seconds:.1f}" for seconds in (ours, *theirs))
            rows.append((path, figure, *milliseconds, f"{speed:.2f}"))
            slowest = min(slowest, speed)
    print(format_rows(rows))
    return int(options.check and slowest < 0.5)


if __name__ == "__main__":
    sys.exit(main())
