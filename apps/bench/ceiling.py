#!/usr/bin/env python3
"""Measures what Yonder itself spends on a page, over a provider that completes at once."""

import argparse
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import yonder

LAYERS = 8
PAGES_PER_LAYER = 512
PAGES = LAYERS * PAGES_PER_LAYER
LINE_BYTES_PER_SECOND = 400e9 / 8
TARGET_INSTRUCTIONS = 400


def move(page_size: int, write: bool, repeats: int) -> float:
    """Moves half of each layer's pages, shuffled, and returns a batch's median time."""
    size = 2 * PAGES_PER_LAYER * page_size
    shuffled = random.Random(1)
    # The null provider never involves the owner, so it can live in this process.
    with yonder.Context("127.0.0.1:0") as owner, yonder.Context() as user:
        peer = user.connect(owner.address)
        batch = yonder.Batch()
        for layer in map(str, range(LAYERS)):
            owner.expose(layer, owner.allocate(size, "sim"), "read_write")
            there, here = (
                shuffled.sample(range(2 * PAGES_PER_LAYER), PAGES_PER_LAYER) for _ in range(2)
            )
            batch.add_pages(peer.open(layer), user.allocate(size, "sim"), there, here, page_size)
        times = []
        for _ in range(repeats):
            start = time.perf_counter()
            transfer = (peer.write if write else peer.read)(batch, allow_fallback=False)
            transfer.wait()
            times.append(time.perf_counter() - start)
            if transfer.path.route != "direct":
                raise RuntimeError(f"the pages went {transfer.path}")
        return statistics.median(times)


def instructions_in_library(profile: Path) -> int:
    total, counts, is_call = 0, False, False
    for line in profile.read_text().splitlines():
        if line.startswith("ob="):
            counts = "libyonder" in line
        elif line[:1].isdigit() and counts and not is_call:
            total += int(line.split()[1])
        # The line after a call repeats what the callee has cost.
        is_call = line.startswith("calls=")
    if total == 0:
        raise RuntimeError("callgrind saw no instruction of libyonder")
    return total


def instructions_per_page(page_size: int, write: bool) -> float:
    """The difference of two runs leaves out starting, connecting and building the batch."""
    few, many = 4, 68
    counts = []
    with tempfile.TemporaryDirectory() as folder:
        for repeats in (few, many):
            profile = Path(folder, str(repeats))
            callgrind = ["valgrind", "-q", "--tool=callgrind", f"--callgrind-out-file={profile}"]
            callgrind += ["--compress-strings=no", "--compress-pos=no"]
            callgrind += [f"--log-file={profile}.log"]
            job = ["--only", str(page_size), str(int(write)), str(repeats)]
            subprocess.run([*callgrind, sys.executable, "-B", __file__, *job], check=True)
            counts.append(instructions_in_library(profile))
    return (counts[1] - counts[0]) / ((many - few) * PAGES)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--provider-path", help="the folder of the strict provider")
    parser.add_argument("--only", nargs=3, type=int, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.provider_path:
        os.environ["FI_PROVIDER_PATH"] = arguments.provider_path
    os.environ.update(
        FI_PROVIDER="verbs",
        FI_STRICT_NAME="verbs",
        FI_STRICT_PROFILE="verbs",
        FI_STRICT_NICS="null0",
        FI_STRICT_NULL="1",
        YONDER_LOCAL="off",
    )
    if arguments.only:
        page_size, write, repeats = arguments.only
        move(page_size, bool(write), repeats)
        return 0
    worst = 0.0
    for page_size in (32 << 10, 4 << 10):
        for write in (False, True):
            seconds = move(page_size, write, 201) / PAGES
            instructions = instructions_per_page(page_size, write)
            worst = max(worst, instructions)
            print(
                f"{'write' if write else 'read':5} {page_size >> 10:2} KiB pages: "
                f"{instructions:4.0f} instructions and {seconds * 1e9:4.0f} ns each, "
                f"{page_size / seconds / LINE_BYTES_PER_SECOND:5.1f}x the rate of 400 Gb/s",
                flush=True,
            )
    return int(worst > TARGET_INSTRUCTIONS)


if __name__ == "__main__":
    sys.exit(main())
