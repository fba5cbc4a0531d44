#!/usr/bin/env python3
"""Measures what frozen, slow and greedy peers cost a healthy one, over tcp on loopback."""

import argparse
import contextlib
import multiprocessing
import os
import signal
import statistics
import sys
import threading
import time
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from typing import Any

import yonder

STAGED_BYTES = 128 << 20
LISTED_REGIONS = 300_000
BATCH_REGIONS = 200_000
REGION_BYTES = 64
OTHER_READERS = 4
# No peer is given up, so the frozen ones keep whatever they hold.
OPTIONS: dict[str, Any] = {"provider": "tcp", "lanes": 8, "peer_timeout": 3600}


@contextlib.contextmanager
def child(role: Callable[..., None], *arguments: object) -> Iterator[tuple[int, Any]]:
    """Runs `role` in a process of its own. Gives its id, and the first thing that it sends."""
    spawner = multiprocessing.get_context("spawn")
    ours, theirs = spawner.Pipe()
    process = spawner.Process(target=role, args=(theirs, *arguments))
    process.start()
    theirs.close()
    try:
        assert process.pid is not None
        yield process.pid, ours.recv()
    finally:
        process.kill()
        process.join()


def own_staged(parent: Connection) -> None:
    context = yonder.Context("127.0.0.1:0", **OPTIONS)
    context.expose("0", context.allocate(STAGED_BYTES, "sim"))
    parent.send(context.address)
    parent.recv()


def own_many(parent: Connection) -> None:
    context = yonder.Context("127.0.0.1:0", **OPTIONS)
    memory = bytearray(REGION_BYTES)
    context.expose("large", bytearray(STAGED_BYTES))
    context.expose_all({str(number): memory for number in range(LISTED_REGIONS)})
    parent.send(context.address)
    while not parent.poll(0.01):
        context.expose("passing", memory).close()


def read_greedily(parent: Connection, address: str) -> None:
    context = yonder.Context(**OPTIONS)
    remote = context.connect(address).open("0")
    into = context.allocate(STAGED_BYTES)
    remote.read(into, 0).wait()
    parent.send(None)
    while not parent.poll():
        for transfer in [remote.read(into, 0, timeout=3600) for _ in range(8)]:
            transfer.wait()


def list_again_and_again(parent: Connection, address: str) -> None:
    peer = yonder.Context(**OPTIONS).connect(address)
    peer.regions()
    parent.send(None)
    while not parent.poll():
        peer.regions()


def median_time(start: Callable[[], yonder.Transfer], seconds: float = 2) -> float:
    times: list[float] = []
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        began = time.perf_counter()
        start().wait()
        times.append(time.perf_counter() - began)
    return statistics.median(times)


@contextlib.contextmanager
def slowed(processes: list[int]) -> Iterator[None]:
    """Lets the frozen processes run in turn, each for 5 ms of every 200."""
    over = threading.Event()

    def run_in_turn() -> None:
        while not over.is_set():
            for process in processes:
                os.kill(process, signal.SIGCONT)
                time.sleep(0.005)
                os.kill(process, signal.SIGSTOP)
                time.sleep(0.045)

    thread = threading.Thread(target=run_in_turn)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()


def beside_readers() -> Iterator[tuple[str, float, float]]:
    with contextlib.ExitStack() as stack:
        _, address = stack.enter_context(child(own_staged))
        remote = stack.enter_context(yonder.Context(**OPTIONS)).connect(address).open("0")
        into = bytearray(64 << 10)

        def read() -> yonder.Transfer:
            return remote.read(into, 0)

        idle = median_time(read)
        readers = []
        for _ in range(OTHER_READERS):
            reader, _ = stack.enter_context(child(read_greedily, address))
            time.sleep(0.15)
            os.kill(reader, signal.SIGSTOP)
            readers.append(reader)
        yield "a staged 64 KiB read beside four frozen readers", idle, median_time(read)
        with slowed(readers):
            yield "the same beside four slow readers", idle, median_time(read)


def time_for_each_region(address: str, regions: int, lanes: int) -> float:
    """Times the first batch, in which each further lane has to fetch the regions' keys."""
    options: dict[str, Any] = {**OPTIONS, "lanes": lanes}
    with yonder.Context(**options) as context:
        peer = context.connect(address)
        # This opens every lane. Otherwise only the larger batch would last long enough to use them.
        peer.open("large").read(bytearray(STAGED_BYTES)).wait()
        into = memoryview(bytearray(REGION_BYTES * regions))
        batch = yonder.Batch()
        for number, remote in enumerate(peer.open_all(map(str, range(regions)))):
            batch.add(remote, into[number * REGION_BYTES :][:REGION_BYTES])
        began = time.perf_counter()
        peer.read(batch).wait()
        return (time.perf_counter() - began) / regions


def with_many_regions() -> Iterator[tuple[str, float, float]]:
    with child(own_many) as (_, address), yonder.Context(**OPTIONS) as context:
        remote = context.connect(address).open("0")
        into = bytearray(REGION_BYTES)

        def beside_lister_of(owner: str) -> float:
            with child(list_again_and_again, owner):
                return median_time(lambda: remote.read(into, 0))

        # Listing another owner's regions takes as much of the machine's cores.
        with child(own_many) as (_, other_address):
            elsewhere = beside_lister_of(other_address)
        yield "a 64 B read while a peer lists 300,000 regions", elsewhere, beside_lister_of(address)
        for lanes in (1, 8):
            few, many = (
                statistics.median(time_for_each_region(address, regions, lanes) for _ in range(3))
                for regions in (BATCH_REGIONS // 4, BATCH_REGIONS)
            )
            yield f"a region of a batch of 200,000, beside one of 50,000; lanes={lanes}", few, many


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--limit", type=float, default=3, help="fail above this; by default 3")
    limit = parser.parse_args().limit
    worst = 0.0
    for cases in (beside_readers, with_many_regions):
        for name, reference, measured in cases():
            ratio = measured / reference
            print(f"{ratio:5.2f}x  {measured * 1e6:7.2f} us, not {reference * 1e6:7.2f}: {name}")
            worst = max(worst, ratio)
    return int(worst > limit)


if __name__ == "__main__":
    sys.exit(main())
