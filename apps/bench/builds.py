#!/usr/bin/env python3
"""Times each benchmark case on two builds of Yonder, which take turns."""

import argparse
import statistics
import sys
from pathlib import Path

from compare import ComparisonError, run_bench, say

CASES = "sizes,shapes,regions,tensors,under-load,scaling"


def measure(options: argparse.Namespace, path: str) -> dict[str, dict[Path, list[float]]]:
    """Returns each round's median time, by the name of the case and then by build."""
    times: dict[str, dict[Path, list[float]]] = {}
    extra = ["--working-set", options.working_set] if options.working_set else []
    for turn in range(options.rounds):
        for build in (options.old, options.new)[:: -1 if turn % 2 else 1]:
            options.yonder = build
            for result in run_bench(options, path, [options.cases], *extra)["cases"]:
                times.setdefault(result["name"], {}).setdefault(build, []).append(result["p50_us"])
    return times


def compare(options: argparse.Namespace) -> None:
    print(f"{'':5} {options.op:16} {'old, us':>11} {'new, us':>11}  speed  (each round)")
    for path in options.path or ("tcp", "local"):
        for name, times in measure(options, path).items():
            old, new = times[options.old], times[options.new]
            # Neighbouring runs share most of the machine's noise, so they are paired.
            ratios = [before / after for before, after in zip(old, new, strict=True)]
            print(
                f"{path:5} {name:16} {statistics.median(old):11.2f} "
                f"{statistics.median(new):11.2f}  {statistics.median(ratios):.2f}x  "
                f"({min(ratios):.2f} to {max(ratios):.2f})",
                flush=True,
            )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("old", type=Path, help="one build's yonder command")
    parser.add_argument("new", type=Path, help="the other's")
    parser.add_argument("--memory", default="host", help="by default host")
    parser.add_argument("--op", choices=("read", "write"), default="read")
    parser.add_argument("--path", choices=("tcp", "local"), action="append", help="by default both")
    parser.add_argument("--cases", default=CASES, help="as for 'yonder bench'; by default all")
    parser.add_argument("--working-set", help="as for 'yonder bench'")
    parser.add_argument("--seconds", default="0.5", help="for each run; by default 0.5")
    parser.add_argument("--rounds", type=int, default=5, help="runs of each build; by default 5")
    options = parser.parse_args()
    if options.rounds < 1 or options.old == options.new:
        parser.error("it takes two different builds, and at least one round")
    try:
        compare(options)
    except (ComparisonError, OSError) as error:
        say(f"builds.py: {error}")
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
