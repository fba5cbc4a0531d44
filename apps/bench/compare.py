#!/usr/bin/env python3
"""Compares Yonder with NIXL, Mooncake, UCX, plain libfabric and bare copies on this machine."""

import argparse
import datetime
import json
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import peer_runs
import peer_targets
import plot
import ucx
from targets import TARGETS, Json, format_verdicts, judge, regressions

FORMAT_VERSION = 1
HERE = Path(__file__).resolve().parent
# No target needs these, but they complete the picture.
EXTRA_CASES = {("host", "local"): ["100000x576B", "16384x16KiB"]}


class ComparisonError(Exception):
    pass


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def output_of(command: list[str], environment: dict[str, str] | None = None) -> str:
    finished = subprocess.run(
        command, env=environment, stdout=subprocess.PIPE, text=True, check=False
    )
    if finished.returncode != 0:
        raise ComparisonError(f"{shlex.join(command)} exited with status {finished.returncode}")
    return finished.stdout


def describe_machine(memory: str) -> Json:
    models = [
        line.partition(":")[2].strip()
        for line in Path("/proc/cpuinfo").read_text().splitlines()
        if line.startswith("model name")
    ]
    gpu = ""
    if memory == "cuda" and shutil.which("nvidia-smi"):
        gpu = output_of(["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"])
    return {
        "cpu": models[0] if models else platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "gpu": gpu.partition("\n")[0],
        "kernel": platform.release(),
    }


def run_bench(options: argparse.Namespace, path: str, cases: list[str], *extra: str) -> Json:
    say(f"yonder, {path}: {' '.join([*cases, *extra])}")
    environment = {
        name: value
        for name, value in os.environ.items()
        if name not in ("FI_PROVIDER", "YONDER_LOCAL")
    }
    if path == "tcp":
        environment["FI_PROVIDER"] = "tcp"
    command = [
        *(str(options.yonder), "bench", "--json", "--op", options.op, "--memory", options.memory),
        *("--cases", ",".join(cases), "--seconds", options.seconds, *extra),
    ]
    return dict(json.loads(output_of(command, environment)))


def run_ucx(options: argparse.Namespace, path: str, cases: list[Json]) -> Json:
    results = {}
    for case in cases:
        say(f"ucx, {path}: {case['name']}")
        try:
            results[case["name"]] = ucx.measure(
                options.ucx, options.op, options.memory, path, case["piece"], case["pieces"] > 1
            )
        except ucx.UcxError as error:
            say(f"skipped, because ucx_perftest failed: {error}")
    return results


def run_cuda_reference(options: argparse.Namespace, cases: list[Json]) -> Json:
    nvcc = shutil.which("nvcc") or shutil.which("/usr/local/cuda/bin/nvcc")
    if nvcc is None:
        say("skipped cudaMemcpy and the gather kernel: there is no nvcc")
        return {}
    say("cudaMemcpy and the gather kernel")
    shapes = [str(case[key]) for case in cases for key in ("working_set", "piece", "pieces")]
    with tempfile.TemporaryDirectory() as folder:
        program = f"{folder}/cuda_reference"
        source = str(HERE / "cuda_reference.cu")
        try:
            output_of([nvcc, "-O3", "-std=c++17", "-arch=native", "-o", program, source])
            lines = output_of([program, "0.3", *shapes]).splitlines()
        except ComparisonError as error:
            say(f"skipped, because {error}")
            return {}
    return {case["name"]: json.loads(line) for case, line in zip(cases, lines, strict=True)}


def measure_path(options: argparse.Namespace, path: str) -> Json:
    names = [
        target.case for target in TARGETS if (target.memory, target.path) == (options.memory, path)
    ]
    names += EXTRA_CASES.get((options.memory, path), [])
    bench = run_bench(options, path, list(dict.fromkeys(names)))
    transfers = [case for case in bench["cases"] if case["bytes"] > 0]
    measured: Json = {"bench": bench, "reusing": {}, "ucx": {}, "cuda": {}}
    if options.ucx:
        # UCX cannot be given Yonder's working set, so Yonder is given UCX's.
        blocks = [case["name"] for case in transfers if case["pieces"] == 1]
        measured["reusing"] = run_bench(options, path, blocks, "--working-set", "0")
        measured["ucx"] = run_ucx(options, path, transfers)
    if (options.memory, path) == ("cuda", "local"):
        measured["cuda"] = run_cuda_reference(options, transfers)
    return measured


def print_verdicts(results: Json) -> None:
    machine = results["machine"]
    hardware = ", ".join(filter(None, [machine["gpu"], machine["cpu"]]))
    if results.get("kind") == "peers":
        versions = {
            f"{name} {version}": None
            for measured in results["paths"].values()
            for name, version in measured["versions"].items()
        }
        print(f"{hardware}; {machine['cores']} cores; {', '.join(versions)}")
        print(peer_targets.format_results(results))
        return
    print(f"{results['op']}; {hardware}; {machine['cores']} cores; UCX {results['ucx_version']}")
    print(format_verdicts(judge(results)))


def check_limits(results: Json) -> None:
    is_of_peers = results.get("kind") == "peers"
    if found := peer_targets.regressions(results) if is_of_peers else regressions(judge(results)):
        raise ComparisonError(f"too slow: {'; '.join(found)}")


def measure(options: argparse.Namespace) -> None:
    if not options.yonder.is_file():
        raise ComparisonError(f"{options.yonder} is missing; build it, or name it with --yonder")
    options.yonder = options.yonder.resolve()
    if options.output:
        options.output.parent.mkdir(parents=True, exist_ok=True)
    if not options.ucx:
        say("skipped UCX: there is no ucx_perftest on PATH; name one with --ucx")
    elif not options.shared_network:
        try:
            ucx.confine_to_loopback()
        except OSError as error:
            raise ComparisonError(
                f"cannot create a network namespace ({error}); --shared-network runs without one, "
                "and lets ucx_perftest listen on every interface"
            ) from None

    results: Json = {
        "format_version": FORMAT_VERSION,
        "date": datetime.date.today().isoformat(),
        "op": options.op,
        "memory": options.memory,
        "seconds": options.seconds,
        "environment": {
            name: os.environ[name]
            for name in ("YONDER_LANES", "YONDER_PACK_BELOW")
            if name in os.environ
        },
        "machine": describe_machine(options.memory),
        "ucx_version": ucx.version(options.ucx) if options.ucx else "absent",
        "paths": {path: measure_path(options, path) for path in options.path or ("tcp", "local")},
    }
    results["targets"] = judge(results)
    finish(options, results)


def measure_peers(options: argparse.Namespace) -> None:
    if options.output:
        options.output.parent.mkdir(parents=True, exist_ok=True)
    try:
        ucx.confine_to_loopback()
    except OSError as error:
        raise ComparisonError(
            f"cannot create a network namespace ({error}), and without one NIXL and Mooncake would "
            "listen on every interface"
        ) from None
    results: Json = {
        "format_version": FORMAT_VERSION,
        "kind": "peers",
        "date": datetime.date.today().isoformat(),
        "memory": options.memory,
        "seconds": options.seconds,
        "machine": describe_machine(options.memory),
        "paths": {
            path: peer_runs.run_path(
                options.python, options.memory, path, options.seconds, options.only
            )
            for path in options.path or ("tcp", "local")
        },
    }
    finish(options, results)


def finish(options: argparse.Namespace, results: Json) -> None:
    print_verdicts(results)
    if options.output:
        options.output.write_text(json.dumps(results, indent=1) + "\n")
    if options.check:
        check_limits(results)


def load(file: Path) -> Json:
    try:
        results = json.loads(file.read_bytes())
    except ValueError as error:
        raise ComparisonError(f"{file} is not JSON: {error}") from None
    if not isinstance(results, dict) or "paths" not in results:
        raise ComparisonError(f"{file} was not saved by 'compare.py run'")
    if results.get("format_version") != FORMAT_VERSION:
        raise ComparisonError(f"{file} is not in format version {FORMAT_VERSION}")
    return results


def show(options: argparse.Namespace) -> None:
    for file in options.results:
        results = load(file)
        print_verdicts(results)
        if options.check:
            check_limits(results)


def draw(options: argparse.Namespace) -> None:
    try:
        plot.draw([load(file) for file in options.results], options.output)
    except ModuleNotFoundError as error:
        raise ComparisonError(f"drawing needs {error.name}; install matplotlib") from None


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True, dest="command")

    run = commands.add_parser("run", help="measure, and say which targets are met")
    run.add_argument("--op", choices=("read", "write"), default="read")
    run.add_argument("--seconds", default="1", help="for each of Yonder's cases; by default 1")
    run.add_argument("--yonder", type=Path, default=HERE.parents[1] / "build/apps/yonder")
    run.add_argument("--ucx", type=Path, default=shutil.which("ucx_perftest"), metavar="PERFTEST")
    run.add_argument("--shared-network", action="store_true", help="use no network namespace")
    run.set_defaults(action=measure)

    peers = commands.add_parser("peers", help="measure from Python, beside NIXL and Mooncake")
    peers.add_argument("--python", default=sys.executable, help="it has PyTorch and all three")
    peers.add_argument("--seconds", type=float, default=1, help="for each job; by default 1")
    peers.add_argument(
        "--only", choices=("Yonder", "yonder.nixl", *peer_targets.PEERS), action="append"
    )
    peers.set_defaults(action=measure_peers)

    for command in (run, peers):
        command.add_argument("--memory", choices=("host", "cuda"), default="host")
        command.add_argument(
            "--path", choices=("tcp", "local"), action="append", help="by default both"
        )
        command.add_argument("--output", type=Path, metavar="JSON", help="where to save results")

    report = commands.add_parser("show", help="say which targets saved results meet")
    report.add_argument("results", type=Path, nargs="+", metavar="JSON")
    report.set_defaults(action=show)

    for command in (run, peers, report):
        command.add_argument(
            "--check", action="store_true", help="fail if a ratio is past its limit"
        )

    picture = commands.add_parser("plot", help="draw saved results (needs matplotlib)")
    picture.add_argument("results", type=Path, nargs="+", metavar="JSON")
    picture.add_argument("--output", type=Path, required=True, metavar="SVG")
    picture.set_defaults(action=draw)
    return parser.parse_args()


def main() -> int:
    options = parse_arguments()
    try:
        options.action(options)
    except (ComparisonError, OSError) as error:
        say(f"compare.py: {error}")
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
