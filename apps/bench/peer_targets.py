"""The targets for the jobs that Yonder runs beside NIXL and Mooncake."""

from collections.abc import Callable
from typing import NamedTuple

from targets import Json, format_rows

JOBS = ("tiny", "large", "kv256", "kv4096", "kv4k", "weights")
PEERS = ("NIXL", "Mooncake")
# kv4096 has twice the bytes of large.
KV4096_IN_LARGES = 2


class Target(NamedTuple):
    job: str
    text: str
    bound: float
    value: Callable[[Json], float]
    """Takes one direction's times by job. It raises KeyError or ValueError if one is missing."""
    at_least: bool = True
    only: tuple[str, str] | None = None
    """The memory and the path, unless it holds for all."""


def seconds(times: Json, job: str, label: str = "Yonder") -> float:
    return float(times[job][label]["seconds"])


def faster_peer(times: Json, job: str) -> float:
    return min(seconds(times, job, peer) for peer in PEERS if peer in times[job])


def beside_peer(job: str, bound: float = 1, only: tuple[str, str] | None = None) -> Target:
    def value(times: Json) -> float:
        return faster_peer(times, job) / seconds(times, job)

    return Target(job, "speed beside the faster peer", bound, value, only=only)


def through_nixl_interface(job: str) -> Target:
    def value(times: Json) -> float:
        return float(times[job]["yonder.nixl"]["twin_seconds"]) / seconds(times, job, "yonder.nixl")

    return Target(job, "speed of yonder.nixl beside Yonder's own", 0.9, value)


def beside_kernel(job: str, bound: float) -> Target:
    def value(times: Json) -> float:
        return seconds(times, job, "bare kernel") / seconds(times, job)

    return Target(job, "speed beside a bare kernel", bound, value, only=GPU_LOCAL)


GPU_LOCAL, GPU_TCP = ("cuda", "local"), ("cuda", "tcp")
TARGETS = [
    *map(beside_peer, JOBS),
    *map(through_nixl_interface, JOBS),
    beside_peer("kv256", 25, GPU_LOCAL),
    beside_kernel("kv4096", 0.6),
    beside_kernel("kv4k", 0.3),
    beside_kernel("heads", 0.5),
    beside_peer("kv4096", 12, GPU_TCP),
    Target(
        "kv4096",
        "rate beside that of large",
        0.9,
        lambda times: KV4096_IN_LARGES * seconds(times, "large") / seconds(times, "kv4096"),
        only=GPU_TCP,
    ),
    Target(
        "small by name",
        "time beside a prepared batch",
        2,
        lambda times: seconds(times, "small by name") / seconds(times, "small prepared"),
        at_least=False,
    ),
    Target(
        "start",
        "CPU time beside NIXL",
        0.25,
        lambda times: seconds(times, "start") / seconds(times, "start", "NIXL"),
        at_least=False,
    ),
    Target(
        "large",
        "speed of expandable segments",
        0.9,
        lambda times: (
            seconds(times, "large") / seconds(times, "large", "Yonder, expandable segments")
        ),
        only=GPU_LOCAL,
    ),
    Target(
        "kv256",
        "extra ms of the first batch",
        5,
        lambda times: 1e3 * (float(times["kv256"]["Yonder"]["first"]) - seconds(times, "kv256")),
        at_least=False,
        only=GPU_LOCAL,
    ),
]


def value_of(target: Target, times: Json) -> float | None:
    try:
        return target.value(times)
    except (KeyError, ValueError):
        return None


def misses(target: Target, value: float | None, slack: float = 1) -> bool:
    if value is None:
        return True
    return value * slack < target.bound if target.at_least else value > target.bound * slack


def judged(results: Json) -> list[tuple[str, Target, list[float | None]]]:
    """Returns each path's targets, with their values for reads and for writes."""
    return [
        (path, target, [value_of(target, measured["times"][op]) for op in ("read", "write")])
        for path, measured in results["paths"].items()
        for target in TARGETS
        if target.only in (None, (results["memory"], path))
    ]


def regressions(results: Json) -> list[str]:
    """Describes each failed run, and each value that misses its target by more than a half."""
    found = [failure for measured in results["paths"].values() for failure in measured["failures"]]
    return found + [
        f"{target.job} on {path}: {target.text}"
        for path, target, values in judged(results)
        if any(misses(target, value, slack=2) for value in values)
    ]


def format_results(results: Json) -> str:
    rows = [("PATH", "JOB", "CONTENDER", "READ, MS", "WRITE, MS")]
    for path, measured in results["paths"].items():
        read, write = measured["times"]["read"], measured["times"]["write"]
        for job, entries in read.items():
            for label in entries:
                both = (times.get(job, {}).get(label) for times in (read, write))
                first, second = (f"{1e3 * one['seconds']:.4g}" if one else "-" for one in both)
                rows.append((path, job, label, first, second))
    verdicts = [("PATH", "JOB", "TARGET", "READ", "WRITE", "")]
    for path, target, values in judged(results):
        first, second = ("-" if value is None else f"{value:.2f}" for value in values)
        verdict = "missed" if any(misses(target, value) for value in values) else "met"
        verdict = "not measured" if None in values else verdict
        wanted = f"{target.text} {'>=' if target.at_least else '<='} {target.bound:g}"
        verdicts.append((path, target.job, wanted, first, second, verdict))
    failures = [
        f"failed: {failure}" for found in results["paths"].values() for failure in found["failures"]
    ]
    return "\n".join([format_rows(rows), "", format_rows(verdicts), *failures])
