"""A decoder pulls a request's KV-cache pages from a prefill process, whose pages then come free."""

import argparse
import statistics
import subprocess
import sys
import time
from typing import Any

import torch

import yonder

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
PAGE_WORDS = 4096  # 16 KiB
PATIENCE = 120


def make_cache(pages: int) -> Any:
    return torch.zeros(pages, PAGE_WORDS, dtype=torch.int32, device=DEVICE)


def prefill(context: yonder.Context, options: argparse.Namespace) -> None:
    cache = make_cache(options.pages)
    table = torch.zeros(options.request_pages, dtype=torch.int64)
    context.expose_all({"cache": cache, "table": table})
    decoder = context.accept(PATIENCE)
    decoder.notify("exposed")
    for request in range(options.requests):
        table.copy_(torch.randperm(options.pages)[: len(table)])
        in_use = table.to(DEVICE)
        cache[in_use] = (torch.arange(len(table), device=DEVICE).int() + request + 1)[:, None]
        stream = torch.cuda.current_stream() if DEVICE == "cuda" else None
        decoder.notify(str(request), after=stream)

        # It comes only once the pages have been read, so they can be used again at once.
        freed = context.receive(PATIENCE)
        if freed is None or freed.message != f"free {request}".encode():
            raise SystemExit(f"request {request} was not pulled")
        cache[in_use] = 0
        context.receive(PATIENCE)
    print(f"freed the pages of {options.requests} requests")


def decode(options: argparse.Namespace) -> None:
    cache = make_cache(options.pages)
    theirs = torch.zeros(options.request_pages, dtype=torch.int64)
    times = []
    with yonder.Context() as context:
        peer = context.connect(options.connect)
        context.receive(PATIENCE)
        remote_cache, remote_table = peer.open_all(["cache", "table"])
        batch = yonder.Batch()
        for request in range(options.requests):
            context.receive(PATIENCE)
            remote_table.read(theirs).wait()
            ours = torch.randperm(options.pages)[: len(theirs)]

            start = time.perf_counter()
            batch.clear()
            batch.add_pages(remote_cache, cache, theirs, ours)
            pull = peer.read(batch, notify=f"free {request}")
            pull.wait()
            times.append(time.perf_counter() - start)

            expected = torch.arange(len(ours), device=DEVICE) + request + 1
            if not (cache[ours.to(DEVICE)] == expected[:, None]).all():
                raise SystemExit(f"request {request} has wrong bytes")
            peer.notify("next")
        rate = batch.size / statistics.median(times) / 1e9
        print(f"{len(theirs)} pages into {DEVICE} memory at {rate:.2f} GB/s: {pull.path}")
        peer.wait_for_disconnect(PATIENCE)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pages", type=int, default=4096, help="in each cache")
    parser.add_argument("--request-pages", type=int, default=1000)
    parser.add_argument("--requests", type=int, default=10)
    parser.add_argument("--connect", help="be the decoder; by default, one is started")
    options = parser.parse_args()
    # Idle worker threads spin, and would take cores from the transfer.
    torch.set_num_threads(1)
    if options.connect:
        return decode(options)
    with yonder.Context("127.0.0.1:0") as context:
        child = subprocess.Popen([sys.executable, *sys.argv, "--connect", context.address])
        prefill(context, options)
    if child.wait() != 0:
        raise SystemExit("the decoder failed")


if __name__ == "__main__":
    main()
