"""The calls that vLLM's NixlConnector makes, on each of its KV layouts, between two processes.

Run as a program with arguments, this file is the prefiller.
"""

import itertools
import logging
import pickle
import random
import subprocess
import sys
import unittest

from agents import finish, until
from pair import require

# vLLM names a layout by the order in memory of layers, blocks, heads, tokens and content.
LAYOUTS = ("LBHNC", "LBNHC", "LHBNC", "BLHNC", "BLNHC", "BHLNC")
SIZES = {"L": 6, "B": 64, "H": 4, "N": 16, "C": 256}
LOGICAL = "LBHNC"


def make_cache(layout, device, heads, seed):
    """Returns one allocation, viewed in the logical order."""
    torch = require("torch")
    shape = [(SIZES | {"H": heads})[axis] for axis in layout]
    drawn = torch.randint(-(2**15), 2**15, shape, generator=torch.Generator().manual_seed(seed))
    cache = drawn.to(device, torch.int16).permute([layout.index(axis) for axis in LOGICAL])
    if cache.is_cuda:
        torch.cuda.synchronize()
    return cache


def runs_of(cache, layout):
    """Returns a run of blocks for each region: a layer, a layer's head, or all layers at once."""
    if layout == "BHLNC":
        views = [cache[0, :, :1]]
        sizes = [cache[:, 0].numel()]
    else:
        views = (
            [head for layer in cache for head in layer.unbind(1)]
            if layout == "LHBNC"
            else list(cache)
        )
        sizes = [view[0].numel() for view in views]
    device = max(cache.get_device(), 0)
    return [
        (view.data_ptr(), 2 * size, device, 2 * view.stride(0), SIZES["B"])
        for view, size in zip(views, sizes, strict=True)
    ]


def make_agent(name, caches):
    nixl = require("yonder.nixl")
    logging.getLogger("yonder.nixl").setLevel(logging.WARNING)
    agent = nixl.nixl_agent(name, nixl.nixl_agent_config(num_threads=4, capture_telemetry=True))
    kind = "VRAM" if caches[0].is_cuda else "DRAM"
    ranges = [
        (cache.data_ptr(), 2 * cache.numel(), max(cache.get_device(), 0), "") for cache in caches
    ]
    agent.register_memory(agent.get_reg_descs(ranges, kind), backends=["UCX"])
    return agent, kind


def prefill(device):
    """For each question, waits for a notification and answers with that layout's blocks."""
    caches = {layout: make_cache(layout, device, SIZES["H"], seed=1) for layout in LAYOUTS}
    agent, _ = make_agent("prefiller", list(caches.values()))
    runs = {layout: runs_of(cache, layout) for layout, cache in caches.items()}
    answer = agent.get_agent_metadata(), runs
    while True:
        pickle.dump(answer, sys.stdout.buffer)
        sys.stdout.flush()
        if not (layout := sys.stdin.readline().strip()):
            return
        answer = until(agent.get_new_notifs), caches[layout].cpu().numpy()


class LayoutTest(unittest.TestCase):
    device = "cpu"

    def setUp(self):
        self.torch, self.numpy = require("torch"), require("numpy")
        if self.device == "cuda" and not self.torch.cuda.is_available():
            self.skipTest("PyTorch has no GPU")
        command = [sys.executable, __file__, "prefill", self.device]
        self.prefiller = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.addCleanup(self.prefiller.communicate)

    def prepare(self, agent, name, runs, kind, is_strided):
        """vLLM 0.32 gives a row for each block, and later releases give the runs."""
        rows = self.numpy.array(runs, "uint64")
        if is_strided:
            return agent.prep_xfer_dlist(name, rows, mem_type=kind)
        blocks = [
            (at + i * stride, size, gpu) for at, size, gpu, stride, n in runs for i in range(n)
        ]
        return agent.prep_xfer_dlist(
            name, agent.get_xfer_descs(self.numpy.array(blocks, "uint64"), kind)
        )

    def test_blocks_are_pulled_and_pushed(self):
        metadata, remote_runs = pickle.load(self.prefiller.stdout)
        draw, heads = random.Random(1), SIZES["H"]
        # Where a block's heads are contiguous, the second of two ranks takes its half of each.
        cases = [(layout, heads) for layout in LAYOUTS] + [("LBHNC", 2), ("BLHNC", 2)]
        caches = [make_cache(layout, self.device, own, seed=2) for layout, own in cases]
        agent, kind = make_agent("decoder", caches)
        self.addCleanup(agent.context.close)
        name = agent.add_remote_agent(metadata)
        there = {layout: make_cache(layout, "cpu", heads, seed=1) for layout in LAYOUTS}
        ways = itertools.product(zip(cases, caches, strict=True), (False, True), ("READ", "WRITE"))
        for ((layout, own), cache), is_strided, operation in ways:
            runs = runs_of(cache, layout)
            share = [
                (at + size - mine[1], mine[1], *rest)
                for (at, size, *rest), mine in zip(remote_runs[layout], runs, strict=True)
            ]
            local = self.prepare(agent, "NIXL_INIT_AGENT", runs, kind, is_strided)
            remote = self.prepare(agent, name, share, kind, is_strided)
            ours, theirs = (draw.sample(range(SIZES["B"]), 20) for _ in range(2))
            firsts = self.numpy.arange(len(runs))[:, None] * SIZES["B"]
            indices = [(firsts + blocks).ravel().astype("int32") for blocks in (ours, theirs)]
            here, owned = cache.cpu().clone(), there[layout][:, :, heads - own :]
            if operation == "READ":
                here[:, ours] = owned[:, theirs]
            else:
                owned[:, theirs] = here[:, ours]

            handle = agent.make_prepped_xfer(
                operation, local, indices[0], remote, indices[1], b"request:1"
            )
            finish(agent, handle)
            self.prefiller.stdin.write(f"{layout}\n".encode())
            self.prefiller.stdin.flush()
            notifications, found = pickle.load(self.prefiller.stdout)
            with self.subTest(layout=layout, heads=own, is_strided=is_strided, operation=operation):
                self.assertEqual(notifications, {"decoder": [b"request:1"]})
                self.assertTrue(self.torch.equal(cache.cpu(), here))
                self.assertTrue(self.numpy.array_equal(found, there[layout].numpy()))
                self.assertEqual(
                    agent.get_xfer_telemetry(handle).totalBytes, 2 * here[:, ours].numel()
                )
            agent.release_xfer_handle(handle)
            for prepared in local, remote:
                agent.release_dlist_handle(prepared)


class GpuLayoutTest(LayoutTest):
    device = "cuda"


if __name__ == "__main__":
    if sys.argv[1:2] == ["prefill"]:
        prefill(sys.argv[2])
    else:
        unittest.main()
