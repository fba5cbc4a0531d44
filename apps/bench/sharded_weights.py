"""Times Llama 3 8B's weights from 4 row-sharded processes to 2 tensor-parallel ones, on one GPU.

Beside yonder.weights, it times as many bytes in contiguous blocks between the same processes, and
a gather and broadcast with torch.distributed. Each time runs until both readers are done.
"""

import argparse
import collections
import functools
import os
import statistics
import tempfile
import time
import zlib
from collections.abc import Callable
from typing import Any

import torch
from llama import LLAMA_8B, part_of, shapes_of, tensor_parallel_axis

import yonder
from yonder.weights import Publisher, Shard, Subscriber

TRAINERS, READERS = 4, 2
FUSED = {"q_proj": "qkv", "k_proj": "qkv", "v_proj": "qkv", "gate_proj": "mlp", "up_proj": "mlp"}
COLLECTIVES_IN_FLIGHT = 4
MIB = 1 << 20
distributed = torch.distributed


def gathered(value: Any) -> list[Any]:
    values: list[Any] = [None] * (TRAINERS + READERS)
    distributed.all_gather_object(values, value)
    return values


def box_in(whole: Any, shard: Shard) -> Any:
    ends = map(sum, zip(shard.offset, shard.tensor.shape, strict=True))
    return whole[tuple(map(slice, shard.offset, ends))]


class Rank:
    def __init__(self, rank: int, options: argparse.Namespace) -> None:
        self.rank, self.reads = rank, rank >= TRAINERS
        self.shapes = shapes_of(LLAMA_8B._replace(layers=options.layers))
        self.shards = self.fused_shards() if self.reads else self.row_shards(torch.bfloat16)
        self.size = gathered(sum(shard.tensor.nbytes for shard in self.shards.values()))[-1]
        """Of one reader's shards."""

    def whole(self, name: str) -> Any:
        generator = torch.Generator("cuda").manual_seed(zlib.crc32(name.encode()))
        return torch.rand(self.shapes[name], generator=generator, device="cuda")

    def row_shards(self, dtype: Any) -> dict[str, Shard]:
        shards = {}
        for name, shape in self.shapes.items():
            offset, part = part_of(shape, 0, self.rank, TRAINERS)
            shards[name] = Shard(torch.empty(part, dtype=dtype, device="cuda"), shape, offset)
            shards[name].tensor.copy_(box_in(self.whole(name), shards[name]))
        return shards

    def fused_shards(self) -> dict[str, Shard]:
        groups = collections.defaultdict(list)
        for name, shape in self.shapes.items():
            layer, _, kind = name.rpartition(".")
            part = part_of(shape, tensor_parallel_axis(name), self.rank - TRAINERS, READERS)
            groups[layer, FUSED.get(kind, kind)].append((name, *part))
        shards = {}
        for group in groups.values():
            rows = [part[0] for _, _, part in group]
            shape = sum(rows), *group[0][2][1:]
            fused = torch.empty(shape, dtype=torch.bfloat16, device="cuda")
            for (name, offset, _), view in zip(group, fused.split(rows), strict=True):
                shards[name] = Shard(view, self.shapes[name], offset)
        return shards

    def tidy(self) -> None:
        torch.cuda.empty_cache()
        distributed.barrier()

    def time(self, move: Callable[[], object], prepare: Callable[[], object] = list) -> float:
        prepare()
        for shard in self.shards.values() if self.reads else ():
            shard.tensor.zero_()
        torch.cuda.synchronize()
        distributed.barrier()
        start = time.monotonic()
        move()
        torch.cuda.synchronize()
        starts, ends = zip(*gathered((start, time.monotonic()))[TRAINERS:], strict=True)
        return float(max(ends) - min(starts))

    def check(self) -> None:
        for name, shard in self.shards.items() if self.reads else ():
            if not torch.equal(shard.tensor, box_in(self.whole(name), shard).bfloat16()):
                raise SystemExit(f"{name} is wrong")
        self.tidy()

    def say(self, what: str, times: list[float], notes: str = "") -> float:
        median = statistics.median(times[1:])
        if self.rank == 0:
            rate = READERS * self.size / median / 1e9
            first = f"first {times[0] * 1e3:7.1f} ms"
            print(
                f"{what:26} {median * 1e3:8.1f} ms {rate:7.1f} GB/s  {first}  {notes}", flush=True
            )
        return median


def contiguous_reads(
    own: Rank, context: yonder.Context, addresses: list[str]
) -> Callable[[], None]:
    """Each reader reads one block from each trainer."""
    size = own.size // TRAINERS
    count = TRAINERS if own.reads else READERS
    blocks = torch.full((count, size), own.rank, dtype=torch.uint8, device="cuda")
    if not own.reads:
        context.expose_all({str(TRAINERS + n): block for n, block in enumerate(blocks)})
    distributed.barrier()
    remotes = [context.connect(address).open(str(own.rank)) for address in addresses if own.reads]

    def read() -> None:
        for transfer in [
            remote.read(block) for remote, block in zip(remotes, blocks, strict=False)
        ]:
            transfer.wait()

    return read


def time_yonder(
    own: Rank, path: str, samples: int, contiguous: float | None
) -> tuple[float, float]:
    """Returns the times of a pull and of the contiguous reads, which take turns unless given."""
    # Converting takes 128 MiB of its own, so staging gets the other half of the target.
    options: dict[str, Any] = {
        "local": path == "local",
        "staging_limit": 128 * MIB if contiguous else None,
    }
    with yonder.Context("127.0.0.1:0", provider="tcp", **options) as context:
        addresses = gathered(context.address)[:TRAINERS]
        publisher, subscriber = Publisher(context), Subscriber(context, addresses)
        read_blocks = None if contiguous else contiguous_reads(own, context, addresses)
        pulls, blocks, steps = [], [], []

        def publish(version: int) -> None:
            start = time.monotonic()
            if not own.reads:
                publisher.withdraw()
                publisher.publish(own.shards, version)
            steps.append(time.monotonic() - start)

        def pull(version: int) -> None:
            if own.reads:
                subscriber.pull(own.shards, version)

        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        for version in range(samples + 1):
            if read_blocks:
                blocks.append(own.time(read_blocks))
            pulls.append(own.time(*(functools.partial(call, version) for call in (pull, publish))))
        scratch = torch.cuda.max_memory_allocated() - before
        scratch, staging = max(gathered((scratch, context.staging_bytes)), key=sum)
        own.check()
    dtype = "float32" if contiguous else "bfloat16"
    contiguous = contiguous or own.say(f"{path}, contiguous", blocks)
    # Master weights cross the wire before they are converted.
    ratio = contiguous / statistics.median(pulls[1:]) * (2 if dtype == "float32" else 1)
    notes = f"{ratio:.2f}x the contiguous rate on the wire; "
    notes += f"scratch {scratch / MIB:.0f} MiB, and staging {staging / MIB:.0f} MiB; "
    notes += f"withdraw and publish {statistics.median(steps) * 1e3:.1f} ms"
    return own.say(f"{path}, from {dtype}", pulls, notes), contiguous


def time_collectives(own: Rank, backend: str) -> float:
    """Rank 0 gathers each tensor and broadcasts it, and each reader keeps its own part."""
    trainers = distributed.new_group(range(TRAINERS), backend=backend)
    readers = distributed.new_group([0, *range(TRAINERS, TRAINERS + READERS)], backend=backend)

    def move() -> None:
        gathers: collections.deque[Any] = collections.deque()
        broadcasts: collections.deque[Any] = collections.deque()

        def drain(most: int) -> None:
            while len(gathers) > most:
                shard, whole, work = gathers.popleft()
                if work:
                    work.wait()
                if whole is not None:
                    work = distributed.broadcast(whole, 0, readers, async_op=True)
                    broadcasts.append((shard, whole, work))
            while len(broadcasts) > most:
                shard, whole, work = broadcasts.popleft()
                work.wait()
                if own.reads:
                    shard.tensor.copy_(box_in(whole, shard))

        for shard in own.shards.values():
            whole = shard.tensor.new_empty(shard.full_shape) if own.reads or not own.rank else None
            work = None
            if not own.reads:
                parts = None if whole is None else list(whole.chunk(TRAINERS))
                work = distributed.gather(shard.tensor, parts, 0, trainers, async_op=True)
            gathers.append((shard, whole, work))
            drain(COLLECTIVES_IN_FLIGHT)
        drain(0)

    times = [own.time(move) for _ in range(3)]
    own.check()
    return own.say(f"{backend} gather, broadcast", times)


def run(rank: int, folder: str, options: argparse.Namespace) -> None:
    # Each mention of the interface gives gloo another connection and more threads.
    os.environ["GLOO_SOCKET_IFNAME"] = "lo,lo,lo,lo"
    # NCCL takes several ranks on one GPU only if they seem to be on different hosts.
    os.environ.update(NCCL_HOSTID=str(rank), NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1")
    store, size = f"file://{folder}/store", TRAINERS + READERS
    distributed.init_process_group("gloo", store, rank=rank, world_size=size)
    own = Rank(rank, options)
    own.tidy()
    if rank == 0:
        gpu = torch.cuda.get_device_name()
        print(f"{len(own.shapes)} tensors, {READERS * own.size / 1e9:.1f} GB, on {gpu}", flush=True)
    pulls, contiguous = {}, {}
    for path in ("local", "tcp"):
        pulls[path], contiguous[path] = time_yonder(own, path, options.samples, None)
        own.tidy()
    if options.backends:
        best = min(time_collectives(own, backend) for backend in options.backends)
        for path in pulls if rank == 0 else ():
            print(f"{path}: {best / pulls[path]:.1f}x the speed of torch.distributed", flush=True)
    if not own.reads:
        own.shards = {}
        own.shards = own.row_shards(torch.float32)
    own.tidy()
    for path in pulls:
        time_yonder(own, path, options.samples, contiguous[path])
    distributed.destroy_process_group()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=LLAMA_8B.layers)
    parser.add_argument("--samples", type=int, default=7)
    parser.add_argument("--backends", nargs="*", choices=("gloo", "nccl"), default=["gloo"])
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(run, (folder, parser.parse_args()), nprocs=TRAINERS + READERS)


if __name__ == "__main__":
    main()
