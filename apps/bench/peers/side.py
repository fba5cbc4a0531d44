"""One of a contender's two processes. It does what peer_runs.py asks over a connection."""

import importlib
import os
import statistics
import sys
import time
from multiprocessing.connection import Connection
from typing import Any

# NIXL's extension crashes as it loads if conda's PyTorch came first.
if sys.argv[2:] == ["NIXL"]:
    importlib.import_module("nixl_cu13._api")

import bare_kernel
import contenders
import jobs
import numpy
import torch

LEAST_REPEATS, MOST_REPEATS = 5, 5000


class Side:
    def start(self, name: str, device: str, is_owner: bool, settings: dict[str, Any]) -> Any:
        torch.set_num_threads(1)
        self.is_owner = is_owner
        self.tensors = jobs.make_tensors(device)
        for listed in self.tensors.values():
            jobs.scramble(listed)
        self.contender = contenders.CONTENDERS[name](self.tensors, is_owner, settings)
        self.random = numpy.random.default_rng(1)
        return self.contender.version, self.contender.card

    def connect(self, card: Any) -> None:
        self.contender.connect(card)

    def _draw(self, job: str) -> list[Any]:
        layers = len(self.tensors["cache"])
        paged = jobs.paged_jobs(layers).get(job)
        return [paged.draw(self.random, layers) if paged else None for _ in range(2)]

    def _time(self, move: contenders.Move, job: str, indices: list[Any]) -> float:
        clock = time.thread_time if job == "start" else time.perf_counter
        theirs, ours = indices
        began = clock()
        finish = move(theirs, ours)
        taken = clock() - began
        if callable(finish):
            finish()
        return taken

    def measure(self, job: str, write: bool, seconds: float) -> dict[str, float]:
        """Each request has fresh indices, which are drawn before its time starts."""
        self.move = self.contender.prepare(job, write)
        moves = {"seconds": self.move}
        if twin := self.contender.twin:
            moves["twin_seconds"] = twin.prepare(job, write)
        firsts = [self._time(move, job, self._draw(job)) for move in moves.values()]
        times: dict[str, list[float]] = {name: [] for name in moves}
        repeats, end = 0, time.monotonic() + seconds * len(moves)
        while repeats < LEAST_REPEATS or (time.monotonic() < end and repeats < MOST_REPEATS):
            for name, move in moves.items():
                times[name].append(self._time(move, job, self._draw(job)))
            repeats += 1
        medians = {name: statistics.median(taken) for name, taken in times.items()}
        return medians | {"first": firsts[0], "repeats": repeats}

    def move_again(self, job: str) -> list[Any]:
        indices = self._draw(job)
        self._time(self.move, job, indices)
        return [None if side is None else side.tolist() for side in indices]

    def scramble(self, job: str) -> None:
        jobs.scramble(self.tensors[jobs.group_of(job)])

    def digest(self, job: str, indices: list[int] | None) -> list[int]:
        return jobs.digest(job, self.tensors[jobs.group_of(job)], indices, self.is_owner)

    def bare_kernel(self, job: str) -> float:
        return bare_kernel.measure(job, self.tensors["cache"])


def main() -> None:
    connection, side = Connection(int(sys.argv[1])), Side()
    while True:
        try:
            method, *arguments = connection.recv()
        except EOFError:
            # Some contenders take long to shut down, or crash as they do.
            os._exit(0)
        try:
            connection.send((True, getattr(side, method)(*arguments)))
        except Exception as error:
            connection.send((False, f"{type(error).__name__}: {error}"))


if __name__ == "__main__":
    main()
