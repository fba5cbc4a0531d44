"""yonder.weights with what only a current PyTorch has: DTensors, and tensors that load lazily."""

import os
import random
import tempfile
import unittest

import torch
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

import yonder
from yonder.weights import Publisher, Subscriber
from yonder.weights._lazy import Loading

RANKS = 4
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


class Rank(unittest.TestCase):
    """Each of four processes is a publisher and a subscriber."""

    def __init__(self, context):
        super().__init__()
        addresses = [None] * RANKS
        torch.distributed.all_gather_object(addresses, context.address)
        self.publisher, self.subscriber = Publisher(context), Subscriber(context, addresses)
        self.line, self.square = (init_device_mesh(DEVICE, shape) for shape in ((4,), (2, 2)))
        self.version = 0

    def send(self, theirs, ours):
        self.version += 1
        self.publisher.publish(theirs, self.version)
        self.assertEqual(self.subscriber.pull(ours, self.version, timeout=60), self.version)
        torch.distributed.barrier()

    def check_random_placements(self):
        meshes = self.line, self.square, DeviceMesh(DEVICE, [3, 1])
        for seed in range(150):
            draw = random.Random(seed)
            shape = [draw.choice((1, 2, 3, 5, 8, 13)) for _ in range(draw.randint(1, 3))]
            whole = torch.randn(shape, generator=torch.Generator().manual_seed(seed)).to(DEVICE)
            choices = [Replicate(), *map(Shard, range(len(shape)))]
            theirs, expected = (
                distribute_tensor(
                    tensor, mesh, draw.choices(choices, k=mesh.ndim), src_data_rank=None
                )
                for tensor, mesh in zip(
                    (whole, whole.to(draw.choice((torch.float32, torch.bfloat16)))),
                    draw.choices(meshes, k=2),
                    strict=True,
                )
            )
            wanted, plain = expected.to_local().clone(), torch.zeros_like(whole)
            expected = expected.clone()
            expected.to_local().zero_()
            self.send({"w": theirs, "again": theirs}, {"w": expected, "again": plain})
            self.assertTrue(torch.equal(plain, whole), seed)
            self.assertTrue(torch.equal(expected.to_local().cpu(), wanted.cpu()), seed)

    def check_fsdp2(self):
        mesh = init_device_mesh(DEVICE, (2, 2), mesh_dim_names=("dp", "tp"))
        for width in (8, 6, 10):
            for style in ("alone", "replicated", "tensor parallel"):
                torch.manual_seed(width)
                model = torch.nn.Sequential(torch.nn.Linear(5, width), torch.nn.Linear(width, 3))
                whole = {name: t.to(DEVICE, copy=True) for name, t in model.state_dict().items()}
                if style == "tensor parallel":
                    plan = {"0": ColwiseParallel(), "1": RowwiseParallel()}
                    parallelize_module(model, mesh["tp"], plan, src_data_rank=None)
                fully_shard(
                    model, mesh={"alone": self.line, "replicated": mesh}.get(style, mesh["dp"])
                )
                copies = {name: torch.zeros_like(tensor) for name, tensor in whole.items()}
                self.send(model.state_dict(), copies)
                torch.testing.assert_close(copies, whole, rtol=0, atol=0)

    def check_refusals(self):
        local = torch.ones(2, device=DEVICE)
        partial = DTensor.from_local(local, self.line, [Partial()])
        with self.assertRaisesRegex(
            yonder.ArgumentError, "'sum': its placement .* no final values"
        ):
            self.publisher.publish({"sum": partial}, 10**6)
        odd = DTensor.from_local(local, self.line, [Shard(0)], shape=(12,), stride=(1,))
        with self.assertRaisesRegex(yonder.ArgumentError, r"'odd'.* \[3\], but it has \[2\]"):
            self.publisher.publish({"odd": odd}, 10**6)


def run_rank(rank, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    if DEVICE == "cuda":
        torch.cuda.set_device(0)
    store = f"file://{folder}/store"
    torch.distributed.init_process_group("gloo", store, rank=rank, world_size=RANKS)
    with yonder.Context("127.0.0.1:0") as context:
        checks = Rank(context)
        checks.check_random_placements()
        checks.check_fsdp2()
        checks.check_refusals()
    torch.distributed.destroy_process_group()


class DTensorTest(unittest.TestCase):
    def test_four_ranks(self):
        with tempfile.TemporaryDirectory() as folder:
            torch.multiprocessing.spawn(run_rank, (folder,), nprocs=RANKS)


def random_step(draw, shape):
    """Returns something that a loader might do to a tensor of that shape."""
    if not shape:
        return lambda tensor: tensor.reshape(1)
    axis, other = draw.randrange(len(shape)), draw.randrange(len(shape))
    start = draw.randrange(shape[axis])
    count = draw.randint(1, shape[axis] - start)
    return draw.choice(
        [
            *[lambda tensor: tensor.narrow(axis, start, count)] * 3,
            lambda tensor: tensor.select(axis, start),
            lambda tensor: tensor.chunk(2, axis)[-1],
            lambda tensor: tensor.transpose(axis, other),
            lambda tensor: tensor.unsqueeze(axis),
            lambda tensor: tensor[::2],
            lambda tensor: tensor.reshape(-1),
            lambda tensor: tensor.contiguous(),
            lambda tensor: tensor.data,
            lambda tensor: tensor.expand(2, *shape),
            lambda tensor: tensor.to(torch.bfloat16),
            lambda tensor: torch.cat([tensor, -tensor], axis),
        ]
    )


class LazyTensorTest(unittest.TestCase):
    def setUp(self):
        self.context = self.enterContext(yonder.Context("127.0.0.1:0"))
        self.publisher = Publisher(self.context)
        self.subscriber = Subscriber(self.context, self.context.address)

    def test_random_loaders_get_what_a_real_tensor_would_give(self):
        for seed in range(600):
            draw = random.Random(seed)
            real = torch.randn([draw.choice((1, 2, 4, 6)) for _ in range(draw.randint(0, 3))])
            self.publisher.publish({"w": real.to(DEVICE)}, seed)
            with self.subscriber.hold(seed) as snapshot, torch.inference_mode(seed % 2 == 0):
                ((_, lazy),) = Loading(snapshot).tensors()
                for _ in range(draw.randint(0, 4)):
                    step = random_step(draw, real.shape)
                    real, lazy = step(real), step(lazy)
                dtype = draw.choice((torch.float32, torch.bfloat16))
                copy = torch.zeros((*real.shape, 2), dtype=dtype, device=DEVICE)
                copy[..., 1].copy_(lazy)
            self.assertTrue(torch.equal(copy[..., 1].cpu(), real.to(dtype)), seed)
            self.assertFalse(copy[..., 0].any(), seed)

    def test_only_the_slice_moves_and_changing_it_is_refused(self):
        self.publisher.publish({"w": torch.ones(64, 64)}, 1)
        with self.subscriber.hold() as snapshot:
            ((_, lazy),) = Loading(snapshot).tensors()
            before = self.context.counters().by_route
            torch.empty(64, 64, device="meta").copy_(lazy)
            torch.empty(8, 64, device=DEVICE).copy_(lazy.t().narrow(0, 8, 8))
            torch.empty(64, 8, device=DEVICE).copy_(lazy.narrow(1, 8, 8))
            after = self.context.counters().by_route
            moved = sum(size - before.get(route, (0, 0))[1] for route, (_, size) in after.items())
            self.assertEqual(moved, 2 * 8 * 64 * 4)
            with self.assertRaisesRegex(yonder.ArgumentError, "changes 'w' in place"):
                lazy.mul_(2)

    def test_a_rehearsal_changes_nothing_and_finds_gaps_and_lossy_conversions(self):
        self.publisher.publish({"w": yonder.weights.Shard(torch.ones(4, 8), (8, 8), (0, 0))}, 1)
        for rows, dtype, words in [
            (4, torch.bfloat16, None),
            (5, torch.float32, r"'w': no publisher has \[4:5, 0:8\]"),
            (4, torch.int32, "'w' is published as float32"),
        ]:
            with self.subscriber.hold() as snapshot:
                rehearsal, copy = Loading(snapshot, True), torch.zeros(rows, 8, dtype=dtype)
                ((_, lazy),) = rehearsal.tensors()
                copy.copy_(lazy[:rows])
                copy.t().copy_(lazy[:rows].t())
                self.assertFalse(copy.any())
                if words:
                    self.assertRaisesRegex(yonder.Error, words, rehearsal.check)
                else:
                    rehearsal.check()


if __name__ == "__main__":
    unittest.main()
