"""Runs the same jobs from Python on Yonder, NIXL and Mooncake, between two processes."""

import contextlib
import multiprocessing
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from peer_targets import JOBS
from targets import Json
from ucx import LARGE_SEGMENTS

SIDE = Path(__file__).resolve().parent / "peers" / "side.py"
TIMEOUT_SECONDS = 180


class Tuning(NamedTuple):
    contender: str
    environment: dict[str, str]
    settings: dict[str, Any]
    jobs: Sequence[str] = JOBS
    label: str = ""


class RunError(Exception):
    pass


def tunings_for(memory: str, path: str) -> list[Tuning]:
    """Returns the settings to try. A contender's fastest one counts, for each job by itself."""
    on_gpu = memory == "cuda"
    # Pages go first, so that theirs is the first transfer of all.
    own = ["kv256", *(job for job in JOBS if job != "kv256"), "heads", "start"]
    own += ["small by name", "small prepared"]
    provider = {"FI_PROVIDER": "tcp"} if path == "tcp" else {}
    found = [Tuning("Yonder", provider, {}, own), Tuning("yonder.nixl", provider, {})]
    if path == "local":
        nixl = {"UCX_CUDA_IPC_ENABLE_GET_ZCOPY": "on"} if on_gpu else {}
        found.append(Tuning("NIXL", nixl, {}, [*JOBS, "start"]))
        found.append(Tuning("NIXL", nixl, {"num_threads": 4 if on_gpu else 2}))
    else:
        # On a host with a GPU, NIXL demands cuda_copy even for host memory.
        copies = "cuda_copy," if on_gpu or shutil.which("nvidia-smi") else ""
        nixl = {"UCX_TLS": f"tcp,{copies}self", **LARGE_SEGMENTS}
        found.append(Tuning("NIXL", nixl, {}, [*JOBS, "start"]))
        found.append(Tuning("NIXL", nixl, {"num_threads": 8 if on_gpu else 2}))
        mooncake = {
            "MC_FORCE_TCP": "1",
            "MC_TCP_ENABLE_CONNECTION_POOL": "1",
            "MC_TCP_SLICE_SIZE": "4194304",
            "MC_TCP_MAX_QUEUED_TRANSFERS_PER_PEER": "65535",
        }
        if on_gpu:
            mooncake |= {"MC_TCP_LANES_PER_PEER": "8", "MC_NUM_TCP_IO_THREADS": "8"}
        found.append(Tuning("Mooncake", mooncake, {"protocol": "tcp"}))
    if (memory, path) == ("cuda", "local"):
        found.append(Tuning("Mooncake", {"MC_INTRANODE_NVLINK": "1"}, {"protocol": "nvlink_intra"}))
        segments = {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}
        found.append(Tuning("Yonder", segments, {}, ["large"], "Yonder, expandable segments"))
    return found


class Side:
    """The process of an owner or an initiator."""

    def __init__(self, python: str, tuning: Tuning) -> None:
        self._connection, theirs = multiprocessing.Pipe()
        environment = {
            name: value
            for name, value in os.environ.items()
            if name not in ("FI_PROVIDER", "YONDER_LOCAL")
        }
        quiet = {
            "NIXL_LOG_LEVEL": "ERROR",
            "MC_LOG_LEVEL": "ERROR",
            "GLOG_minloglevel": "2",
            "YONDER_LOG": "error",
        }
        with theirs:
            self._process = subprocess.Popen(
                [python, "-B", SIDE, str(theirs.fileno()), tuning.contender],
                env=environment | quiet | tuning.environment,
                pass_fds=[theirs.fileno()],
                stdout=sys.stderr,
            )

    def ask(self, *call: object) -> None:
        self._connection.send(call)

    def answer(self) -> Any:
        if not self._connection.poll(TIMEOUT_SECONDS):
            raise RunError(f"it gave no answer within {TIMEOUT_SECONDS} s")
        succeeded, result = self._connection.recv()
        if not succeeded:
            raise RunError(result)
        return result

    def __call__(self, *call: object) -> Any:
        self.ask(*call)
        return self.answer()

    def close(self) -> None:
        self._connection.close()
        try:
            self._process.wait(5)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()


@contextlib.contextmanager
def connected(python: str, memory: str, tuning: Tuning) -> Iterator[tuple[Side, Side, str]]:
    with (
        contextlib.closing(Side(python, tuning)) as owner,
        contextlib.closing(Side(python, tuning)) as initiator,
    ):
        device = "cpu" if memory == "host" else memory
        for side in owner, initiator:
            side.ask("start", tuning.contender, device, side is owner, tuning.settings)
        version, card = owner.answer()
        initiator.answer()
        initiator("connect", card)
        yield owner, initiator, version


def run_job(owner: Side, initiator: Side, job: str, write: bool, seconds: float) -> Json:
    """Times it, and then checks the bytes of one more request, from a source that has changed."""
    measured: Json = initiator("measure", job, write, seconds)
    (initiator if write else owner)("scramble", job)
    theirs, ours = initiator("move_again", job)
    if owner("digest", job, theirs) != initiator("digest", job, ours):
        raise RunError(f"{job} moved the wrong bytes")
    return measured


def run_tuning(python: str, memory: str, tuning: Tuning, seconds: float, times: Json) -> str:
    """Enters each time in `times[op][job][label]`, unless that has a better one."""
    label = tuning.label or tuning.contender
    with connected(python, memory, tuning) as (owner, initiator, version):
        for job in tuning.jobs:
            for op in ("read", "write"):
                measured = run_job(owner, initiator, job, op == "write", seconds)
                measured["settings"] = tuning.environment | tuning.settings
                entry = times[op].setdefault(job, {})
                if label not in entry or measured["seconds"] < entry[label]["seconds"]:
                    entry[label] = measured
        if label == "Yonder" and memory == "cuda" and not tuning.environment:
            for job in ("kv4096", "kv4k", "heads"):
                bare = {"seconds": initiator("bare_kernel", job)}
                for by_job in times.values():
                    by_job[job]["bare kernel"] = bare
    return version


def run_path(python: str, memory: str, path: str, seconds: float, only: list[str] | None) -> Json:
    measured: Json = {"times": {"read": {}, "write": {}}, "versions": {}, "failures": []}
    for tuning in tunings_for(memory, path):
        if only and tuning.contender not in only:
            continue
        name = f"{tuning.label or tuning.contender}, {path} {tuning.settings or ''}".strip()
        print(name, file=sys.stderr, flush=True)
        try:
            version = run_tuning(python, memory, tuning, seconds, measured["times"])
            measured["versions"][tuning.contender] = version
        except (RunError, EOFError, ConnectionError) as error:
            measured["failures"].append(f"{name}: {str(error) or 'a process died'}")
    return measured
