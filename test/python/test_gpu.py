"""What only a real GPU shows: streams, its memory's lifetime, and how the kernel is shipped."""

import os
import subprocess
import sys
import time
import unittest

from pair import PairTest, require

import yonder

MIB = 1 << 20
CYCLES_PER_SECOND = 1_500_000_000


def spin(seconds):
    """Runs a kernel of one thread, as a collective that waits for its peers does."""
    sys.modules["torch"].cuda._sleep(int(seconds * CYCLES_PER_SECOND))


class GpuTest(PairTest):
    def setUp(self):
        self.torch = require("torch")
        if not self.torch.cuda.is_available():
            self.skipTest("PyTorch has no GPU")
        super().setUp()
        spin(0.001)

    def zeros(self, *shape, device="cuda", **options):
        return self.torch.zeros(shape, dtype=self.torch.uint8, device=device, **options)


class GuestTest(GpuTest):
    def test_host_transfers_leave_cuda_for_a_forked_child_to_start(self):
        program = """
import ctypes, os, yonder
with yonder.Context("127.0.0.1:0") as owner, yonder.Context() as reader:
    owner.expose("bytes", bytes(1 << 20))
    reader.connect(owner.address).open("bytes").read(bytearray(1 << 20)).wait()
    if os.fork() == 0:
        os._exit(ctypes.CDLL("libcuda.so.1").cuInit(0))
    print(os.waitstatus_to_exitcode(os.wait()[1]))
"""
        if self.torch.version.hip:
            self.skipTest("libfabric starts ROCm as it loads")
        self.assertEqual(subprocess.check_output([sys.executable, "-c", program], text=True), "0\n")


class StreamTest(GpuTest):
    def assert_write_waits(self, remote, target, source, fill):
        for value in (1, 2, 3):
            spin(0.2 if value > 1 else 0)
            fill(value)
            remote.write(source).wait()
            self.assertTrue((target == value).all())

    def test_pinned_memory_follows_its_stream(self):
        torch, stream = self.torch, self.torch.cuda.Stream()
        target, pinned = (
            self.zeros(MIB, device="cpu"),
            self.zeros(MIB, device="cpu", pin_memory=True),
        )
        remote, on_gpu = self.share(target), self.zeros(MIB)

        class Mapped:
            @property
            def __cuda_array_interface__(self):
                where = {"data": (pinned.data_ptr(), False), "stream": stream.cuda_stream}
                return {"version": 3, "shape": (MIB,), "typestr": "|u1", **where}

        def fill(value):
            pinned.copy_(on_gpu.fill_(value), non_blocking=True)

        self.owner.expose("named", target, "read_write")
        by_name = type("ByName", (), {"write": lambda _, given: self.peer.write({"named": given})})
        with torch.cuda.stream(stream):
            for writer, source in [(remote, pinned), (remote, Mapped()), (by_name(), pinned)]:
                self.assert_write_waits(writer, target, source, fill)

    def test_a_green_context_is_followed(self):
        green = require("torch.cuda.green_contexts").GreenContext.create(num_sms=32, device_id=0)
        target, source = self.zeros(MIB, device="cpu"), self.zeros(MIB)
        remote = self.share(target)
        green.set_context()
        try:
            self.assert_write_waits(remote, target, source, source.fill_)
        finally:
            green.pop_context()
        if hasattr(green, "Stream"):
            with self.torch.cuda.stream(green.Stream()):
                self.assert_write_waits(remote, target, source, source.fill_)

    def test_other_libraries_name_streams(self):
        cupy, stream = require("cupy"), self.torch.cuda.Stream()
        protocol = type("Stream", (), {"__cuda_stream__": lambda _: (0, stream.cuda_stream)})()
        target, source = self.zeros(MIB, device="cpu"), self.zeros(MIB)
        remote = self.share(target)
        pointer = yonder.Pointer(source.data_ptr(), MIB, source.device)
        for value, (own, named) in enumerate(
            [(stream, protocol), (self.torch.cuda.default_stream(), cupy.cuda.Stream.null)], 1
        ):
            with self.torch.cuda.stream(own):
                spin(0.2)
                source.fill_(value)
            remote.write(pointer, after=named).wait()
            self.assertTrue((target == value).all())

    def test_a_jax_array_is_awaited_and_never_changed(self):
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
        os.environ["XLA_FLAGS"] = "--xla_gpu_autotune_level=0"
        jax, numpy = require("jax"), require("numpy")

        @jax.jit
        def slowly_filled(square, value):
            product = square
            for _ in range(16):
                product = jax.numpy.dot(product, square, precision="highest")
            return jax.numpy.where(product[:512, :512] + product[-512:, -512:] > -1, value, -1.0)

        square, target = jax.numpy.eye(8192), numpy.zeros((512, 512), "float32")
        remote = self.share(target)
        for value in (1.0, 2.0, 3.0):
            remote.write(slowly_filled(square, value)).wait()
            self.assertTrue((target == value).all())
        self.share(slowly_filled(square, 4.0), "read").read(target).wait()
        self.assertTrue((target == 4).all())
        for dtype in ("float32", "bfloat16", "float8_e4m3fn"):
            array = jax.numpy.ones(8, dtype)
            self.assertEqual(self.share(array, "read").dtype, dtype)
            self.assertRaisesRegex(ValueError, "read-only", remote.read, array, 0)


def start(function, *arguments, **environment):
    """Runs one of the functions below in a process of its own."""
    code = f"from test_gpu import *; import torch; {function.__name__}(torch, *{arguments!r})"
    return subprocess.Popen(
        [sys.executable, "-B", "-c", code],
        cwd=os.path.dirname(os.path.abspath(__file__)),
        env=os.environ | environment,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def own(torch, size):
    """Exposes ones, and then runs a kernel for as many seconds as each line says."""
    spin(0.001)
    context = yonder.Context("127.0.0.1:0")
    ones = torch.ones(size, dtype=torch.uint8, device="cuda")
    context.expose_all({"gpu": ones, "part": ones[5:4101], "host": bytearray(8)}, "read_write")
    print(context.address, flush=True)
    for line in sys.stdin:
        spin(float(line))
        print(flush=True)


def wait_in_each_stream(torch):
    owner, user = yonder.Context("127.0.0.1:0", provider="tcp"), yonder.Context(provider="tcp")
    owner.expose("host", bytearray(b"\1") * (128 * MIB))
    peer = user.connect(owner.address)
    into, total = (torch.zeros(128 * MIB, dtype=torch.uint8, device="cuda") for _ in range(2))
    whole = yonder.Batch().add(peer.open("host"), into, 0)
    pages = yonder.Batch().add_pages(peer.open("host"), into, range(2048), range(0, 4096, 2), 32768)
    fine = yonder.Batch().add_pages(peer.open("host"), into, range(8192), range(0, 16384, 2), 8192)
    streams = [
        torch.cuda.default_stream(),
        *(torch.cuda.Stream(priority=-(n % 2)) for n in range(12)),
    ]
    torch.add(into.zero_(), 1, out=total)
    for stream in streams:
        for batch in whole, pages, fine:
            with torch.cuda.stream(stream):
                into.zero_()
                transfer = peer.read(batch, timeout=3)
                transfer.wait_in(stream, kernels_loaded=True)
                torch.add(into, 1, out=total)
            transfer.wait()
            torch.cuda.synchronize()
            assert (total[:8192] == 2).all()


def gather_without_fallback(torch):
    owner, user = yonder.Context("127.0.0.1:0"), yonder.Context(local=True)
    source, into = (torch.randn(4096, 64, device="cuda") for _ in range(2))
    owner.expose("source", source)
    remote = (peer := user.connect(owner.address)).open("source")
    transfer = peer.read(yonder.Batch().add_pages(remote, into, range(0, 4096, 2), range(2048)))
    transfer.wait()
    assert "one by one" not in transfer.path.reason, transfer.path
    assert torch.equal(into[:2048], source[::2])


class TwoProcessTest(GpuTest):
    def connect(self, size, **environment):
        child = start(own, size, **environment)
        self.addCleanup(child.communicate)
        self.addCleanup(child.kill)
        return child, self.user.connect(child.stdout.readline().strip())

    def free_memory(self):
        return self.torch.cuda.mem_get_info()[0]

    def assert_passes(self, *children):
        for child in children:
            child.communicate()
        self.assertEqual([child.returncode for child in children], [0] * len(children))

    def test_a_long_kernel_holds_up_no_host_transfer(self):
        child, peer = self.connect(MIB, YONDER_PEER_TIMEOUT="2")
        peer.open("gpu").write(self.zeros(MIB)).wait()
        print(8, file=child.stdin, flush=True)
        child.stdout.readline()
        host = peer.open("host")
        # A mapping of the write's source would expire, and be closed, in this time.
        for _ in range(50):
            host.write(bytes(8), timeout=2).wait()
            time.sleep(0.1)

    def test_a_long_kernel_holds_up_no_first_batch(self):
        child, peer = self.connect(8 * MIB)
        remote, local = peer.open("gpu"), self.zeros(8 * MIB)
        print(8, file=child.stdin, flush=True)
        child.stdout.readline()
        for size in (512, 32768):
            batch = yonder.Batch().add_pages(remote, local, range(0, 200, 2), range(100), size)
            peer.read(batch, timeout=3).wait()
        self.assertTrue((local[: 100 * 32768] == 1).all())

    def test_a_dead_owners_memory_comes_back(self):
        child, peer = self.connect(4096 * MIB)
        (remote := peer.open("gpu")).read(self.zeros(MIB), 0).wait()
        before, deadline = self.free_memory(), time.monotonic() + 20
        child.kill()
        while self.free_memory() < before + 4096 * MIB:
            self.assertLess(time.monotonic(), deadline)
            time.sleep(0.05)
        self.assertEqual(remote.size, 4096 * MIB)

    def test_the_source_of_a_write_can_be_freed_at_once(self):
        _child, peer = self.connect(MIB)
        source = self.zeros(4096 * MIB)
        peer.open("gpu").write(source[:MIB]).wait()
        before = self.free_memory()
        del source
        self.torch.cuda.empty_cache()
        self.assertGreater(self.free_memory(), before + 4000 * MIB)

    def test_expandable_segments_are_mapped(self):
        if os.environ.get("FI_PROVIDER"):
            self.skipTest("naming a provider turns the local path off")
        _child, peer = self.connect(300 * MIB, PYTORCH_CUDA_ALLOC_CONF="expandable_segments:True")
        remote, local = peer.open("gpu"), self.zeros(300 * MIB)
        remote.read(local, allow_fallback=False).wait()
        self.assertTrue((local == 1).all())
        remote.write(local.random_(), allow_fallback=False).wait()
        peer.open("part").read(part := self.zeros(4096), allow_fallback=False).wait()
        self.assertTrue(self.torch.equal(part, local[5:4101]))
        mapped = self.torch.as_tensor(remote.map(), device="cuda")
        self.assertTrue(self.torch.equal(mapped, local))

    def test_wait_in_ends_however_few_queues_there_are(self):
        counts = "1", "2", "8", "32"
        self.assert_passes(
            *(start(wait_in_each_stream, CUDA_DEVICE_MAX_CONNECTIONS=n) for n in counts)
        )

    def test_the_kernel_loads_as_machine_code_and_as_ptx(self):
        self.assert_passes(
            start(gather_without_fallback, CUDA_DISABLE_PTX_JIT="1", CUDA_CACHE_DISABLE="1"),
            start(gather_from_ptx, CUDA_FORCE_PTX_JIT="1"),
        )


def gather_from_ptx(_torch):
    """PyTorch ships too little PTX to run without its machine code, so this uses none of it."""
    owner, user = yonder.Context("127.0.0.1:0"), yonder.Context(local=True)
    source, into = owner.allocate(4096, "cuda"), user.allocate(2048, "cuda")
    yonder.copy(source, bytes(range(256)) * 16)
    owner.expose("source", source)
    transfer = user.connect(owner.address).open("source")[::2].read(into)
    transfer.wait()
    assert "one by one" not in transfer.path.reason, transfer.path
    yonder.copy(found := bytearray(2048), into)
    assert found == bytes(range(0, 256, 2)) * 16


if __name__ == "__main__":
    unittest.main()
