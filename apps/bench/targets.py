"""The speeds that Yonder aims for, each as a ratio within one run."""

from collections.abc import Sequence
from typing import Any, NamedTuple

Json = dict[str, Any]


class Target(NamedTuple):
    memory: str
    path: str
    case: str
    reference: str
    measure: str  # A "rate" must reach the bound. A "time" or "size" must not exceed it.
    bound: float


TARGETS = (
    Target("host", "tcp", "64MiB", "plain", "rate", 0.95),
    Target("host", "tcp", "64MiB", "ucx", "rate", 1),
    Target("host", "tcp", "8B", "plain", "time", 1.15),
    Target("host", "tcp", "100000x576B", "plain", "rate", 20),
    Target("host", "tcp", "100000x576B", "ucx", "rate", 20),
    Target("host", "tcp", "16384x16KiB", "contiguous", "rate", 0.7),
    Target("host", "tcp", "tensors", "round_trip", "time", 10),
    Target("host", "local", "64MiB", "copy", "rate", 0.9),
    Target("host", "local", "8B", "ucx", "time", 0.5),
    Target("cuda", "tcp", "256MiB", "ucx", "rate", 5),
    Target("cuda", "tcp", "256MiB", "host", "rate", 0.9),
    Target("cuda", "tcp", "256MiB", "staging", "size", 1),
    Target("cuda", "tcp", "100000x576B", "contiguous", "rate", 0.7),
    Target("cuda", "tcp", "32000x16KiB", "contiguous", "rate", 0.7),
    Target("cuda", "tcp", "tensors", "round_trip", "time", 10),
    Target("cuda", "local", "256MiB", "cudaMemcpy", "rate", 0.95),
    Target("cuda", "local", "4KiB", "ucx", "time", 1),
    Target("cuda", "local", "8192x32KiB", "kernel", "rate", 0.6),
    Target("cuda", "local", "8192x4KiB", "kernel", "rate", 0.3),
    Target("cuda", "local", "8192x32KiB", "ucx", "rate", 200),
    Target("cuda", "local", "8192x4KiB", "ucx", "rate", 200),
)

# `compare.py run --check` fails past these. Each is about half of the usual speed on 2 cores for
# the slower of reads and writes, which leaves room for a shared machine's noise.
LIMITS = {
    ("host", "tcp", "64MiB", "plain"): 0.45,
    ("host", "tcp", "8B", "plain"): 2.3,
    ("host", "tcp", "100000x576B", "plain"): 7.5,
    ("host", "tcp", "16384x16KiB", "contiguous"): 0.35,
    ("host", "tcp", "tensors", "round_trip"): 350,
    ("host", "local", "64MiB", "copy"): 0.58,
}

REFERENCE_TITLES = {
    "plain": "plain libfabric",
    "ucx": "tuned UCX",
    "copy": "memcpy",
    "contiguous": "Yonder, contiguous",
    "host": "Yonder, host to host",
    "round_trip": "a round trip (less registrations)",
    "staging": "256 MiB of staging",
    "cudaMemcpy": "cudaMemcpy",
    "kernel": "a bare gather kernel",
}
STAGING_ALLOWANCE = 256 * 2**20


def find_case(bench: Json, name: str) -> Json | None:
    return next((case for case in bench.get("cases", []) if case["name"] == name), None)


def facing_ucx(measured: Json, name: str) -> Json | None:
    """Yonder's result with UCX's working set, where there is one, or else its usual result."""
    return find_case(measured["reusing"], name) or find_case(measured["bench"], name)


def ratio(target: Target, measured: Json) -> float | None:
    """None if one of the two sides was not measured."""
    case = find_case(measured["bench"], target.case)
    if case is None:
        return None
    references = case["references"]
    if target.reference == "staging":
        return float(max(case["staging_bytes"].values()) / STAGING_ALLOWANCE)
    if target.reference == "round_trip":
        beyond_registration = max(case["p50_us"] - references["registration"]["p50_us"], 0)
        return float(beyond_registration / references["round_trip"]["p50_us"])
    if target.reference == "ucx":
        case = facing_ucx(measured, target.case) or case
        reference = measured["ucx"].get(target.case)
    elif target.reference in ("cudaMemcpy", "kernel"):
        reference = measured["cuda"].get(target.case)
    else:
        reference = references.get(target.reference)
    if reference is None:
        return None
    speed = float(case["gb_per_s"] / reference["gb_per_s"])
    return speed if target.measure == "rate" else 1 / speed


def is_within(value: float, measure: str, bound: float) -> bool:
    return value >= bound if measure == "rate" else value <= bound


def judge(results: Json) -> list[Json]:
    verdicts = []
    for target in TARGETS:
        measured = results["paths"].get(target.path)
        if target.memory != results["memory"] or measured is None:
            continue
        value = ratio(target, measured)
        if value is None:
            verdict = "not measured"
        else:
            verdict = "met" if is_within(value, target.measure, target.bound) else "missed"
        case = find_case(measured["bench"], target.case) or {}
        verdicts.append(
            {**target._asdict(), "route": case.get("path", "-"), "ratio": value, "verdict": verdict}
        )
    return verdicts


def regressions(verdicts: list[Json]) -> list[str]:
    """Describes each ratio that has a limit, and is past it or was not measured."""
    found = []
    for entry in verdicts:
        limit = LIMITS.get((entry["memory"], entry["path"], entry["case"], entry["reference"]))
        value = entry["ratio"]
        if limit is not None and (value is None or not is_within(value, entry["measure"], limit)):
            measured = "not measured" if value is None else f"{value:.3f}x"
            found.append(f"{entry['case']} on {entry['path']} is {measured} (limit {limit:g}x)")
    return found


def format_verdicts(verdicts: list[Json]) -> str:
    rows = [("PATH", "CASE", "ROUTE", "TARGET", "MEASURED", "")]
    for entry in verdicts:
        sign = ">=" if entry["measure"] == "rate" else "<="
        title = REFERENCE_TITLES[entry["reference"]]
        rows.append(
            (
                f"{entry['memory']}, {entry['path']}",
                entry["case"],
                entry["route"],
                f"{entry['measure']} {sign} {entry['bound']:g}x {title}",
                "-" if entry["ratio"] is None else f"{entry['ratio']:.3f}x",
                entry["verdict"],
            )
        )
    return format_rows(rows)


def format_rows(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
