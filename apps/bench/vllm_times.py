"""Measures vLLM's transfer time and time to first token, on Yonder and on NIXL.

`./dev bench` runs it in the frameworks' environment. Both pairs of servers run at once and take
turns, so that they share the machine's luck.
"""

import argparse
import contextlib
import random
import statistics
import sys
import time

from targets import format_rows
from vllm_servers import Server, running_pair

LIBRARIES = ("Yonder", "NIXL")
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


def measure(path: str, requests: int) -> dict[str, list[float]]:
    """Returns each library's medians of the FIGURES."""
    draw = random.Random(1)
    times: dict[str, list[tuple[float, ...]]] = {library: [] for library in LIBRARIES}
    with contextlib.ExitStack() as stack:
        pairs = {name: stack.enter_context(running_pair(name, path)) for name in LIBRARIES}
        for _ in range(WARM_UP + requests):
            prompt = draw.choices(range(300, 20000), k=PROMPT_TOKENS)
            for library, pair in pairs.items():
                times[library].append(time_request(*pair, prompt))
    return {
        library: [statistics.median(column) for column in zip(*taken[WARM_UP:], strict=True)]
        for library, taken in times.items()
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=20)
    parser.add_argument("--check", action="store_true", help="fail at half of NIXL's speed")
    options = parser.parse_args()
    rows, slowest = [("PATH", "MEDIAN", "YONDER, MS", "NIXL, MS", "SPEED BESIDE NIXL")], 1.0
    for path in ("local", "tcp"):
        medians = measure(path, options.requests)
        for figure, ours, theirs in zip(FIGURES, *medians.values(), strict=True):
            rows.append(
                (path, figure, f"{1e3 * ours:.1f}", f"{1e3 * theirs:.1f}", f"{theirs / ours:.2f}")
            )
            slowest = min(slowest, theirs / ours)
    print(format_rows(rows))
    return int(options.check and slowest < 0.5)


if __name__ == "__main__":
    sys.exit(main())
