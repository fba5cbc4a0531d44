"""NumPy, PyTorch and CuPy."""

import ctypes
import mmap
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path

from pair import STRICT, TIMEOUT, PairTest, require, run_on_the_strict_provider

import yonder
from yonder import Batch, Error


class OnlyDlpack:
    def __init__(self, array):
        self.__dlpack__ = array.__dlpack__
        self.__dlpack_device__ = array.__dlpack_device__


class NumpyTest(PairTest):
    def setUp(self):
        self.numpy = require("numpy")
        super().setUp()

    def test_each_protocol_gives_the_same_dtype_and_shape(self):
        for dtype in ("int8", "uint16", "int64", "float16", "float64", "complex64"):
            source = self.numpy.arange(24).astype(dtype).reshape(2, 3, 4)[1:]
            remote = self.share(source)
            self.assertEqual((remote.dtype, remote.shape), (dtype, (1, 3, 4)))
            copy = self.numpy.zeros_like(source)
            remote.read(OnlyDlpack(copy)).wait()
            self.assertTrue((copy == source).all())

    def test_unusable_arrays_are_refused(self):
        self.assertRaisesRegex(ValueError, "Python objects", self.share, self.numpy.array([{}]))
        locked = self.numpy.zeros(3)
        locked.flags.writeable = False
        self.assertRaisesRegex(yonder.ArgumentError, "read.?only", self.share, OnlyDlpack(locked))

    def test_gpu_memory_of_an_unknown_runtime_is_refused(self):
        array = self.numpy.zeros(8)
        claimed = OnlyDlpack(array)
        claimed.__dlpack__ = lambda **_options: array.__dlpack__()
        for device, pattern in [(2, "does not know"), (10, "does not know"), (4, "device type 4")]:
            claimed.__dlpack_device__ = lambda device=device: (device, 0)
            self.assertRaisesRegex(yonder.ArgumentError, pattern, self.share, claimed)
        # A GPU's addresses are mapped, but the processor may not touch them.
        closed = mmap.mmap(-1, 1 << 20)
        address = ctypes.addressof(claimed := (ctypes.c_char * len(closed)).from_buffer(closed))
        self.assertEqual(ctypes.CDLL(None).mprotect(ctypes.c_void_p(address + 8192), 4096, 0), 0)
        self.assertRaisesRegex(
            yonder.ArgumentError, "processor can read", self.share, claimed, "read"
        )

    def test_dlpack_gives_strides(self):
        source, local = self.numpy.arange(12.0).reshape(3, 4), self.numpy.zeros((2, 3))
        self.share(OnlyDlpack(source[:, 1:3])).read(OnlyDlpack(local.T)).wait()
        self.assertEqual(local.T.tolist(), source[:, 1:3].tolist())

    def test_types_without_a_name_pass_for_no_other(self):
        def interface_of(array):
            return type("Array", (), {"__cuda_array_interface__": array.__array_interface__})()

        for dtype, name in [(">f4", "void32"), ("<M8[ns]", "void64"), ("<U3", "void96")]:
            source, local = self.numpy.arange(4).astype(dtype), self.numpy.zeros(4, dtype)
            remote = self.share(source)
            remote.read(interface_of(local)).wait()
            self.assertEqual((remote.dtype, local.tolist()), (name, source.tolist()))

    def test_pages_are_rows(self):
        source = self.numpy.arange(40.0).reshape(10, 4)
        remote, local = self.share(source), self.numpy.zeros((3, 4))
        theirs = self.numpy.arange(10)[::-4]
        self.peer.read(Batch().add_pages(remote, local, theirs, range(3))).wait()
        self.assertTrue((local == source[theirs]).all())
        with self.assertRaisesRegex(ValueError, "page_size"):
            Batch().add_pages(remote, local.reshape(4, 3), [0], [0])


class TorchTest(PairTest):
    device = "cpu"

    def setUp(self):
        self.torch = require("torch")
        if self.device == "cuda" and not self.torch.cuda.is_available():
            self.skipTest("PyTorch has no GPU")
        super().setUp()

    def model(self, width=8):
        nn = self.torch.nn
        return nn.Sequential(nn.Linear(4, width), nn.BatchNorm1d(width)).to(self.device)

    def assert_same(self, first, second):
        for (key, left), right in zip(first.items(), second.values(), strict=True):
            self.assertTrue(self.torch.equal(left, right), key)

    def test_a_state_dict_is_pulled_and_pushed(self):
        theirs, ours, newer = (self.model().bfloat16().state_dict() for _ in range(3))
        theirs["1.num_batches_tracked"] += 5
        with self.owner.expose_all(theirs, "read_write", prefix="m/") as regions:
            self.assertEqual(regions["0.weight"].descriptor.dtype, "bfloat16")
            self.peer.read(ours, prefix="m/").wait()
            self.assert_same(ours, theirs)
            self.peer.write(newer, prefix="m/").wait()
            self.assert_same(theirs, newer)
        self.assertEqual(self.peer.regions(), [])

    def test_a_mismatch_names_the_tensor_and_moves_nothing(self):
        self.owner.expose_all(self.model().state_dict())
        ours = self.model().state_dict()
        before = {key: value.clone() for key, value in ours.items()}
        for key, value, pattern in [
            ("1.bias", ours["1.bias"].int(), r"'1.bias' is float32\[8\] at the owner, but int32"),
            ("0.weight", ours["0.weight"].reshape(4, 8), r"'0.weight' .* but float32\[4,8\]"),
            ("1.bias", ours["1.bias"].to("meta"), "'1.bias'.*meta"),
            ("extra", ours["1.bias"], "'extra'"),
        ]:
            self.assertRaisesRegex(Error, pattern, self.peer.read, ours | {key: value})
        self.assert_same(ours, before)

    def test_parameters_empty_tensors_and_index_tensors(self):
        weight = self.model()[0].weight
        local = self.torch.zeros_like(weight)
        order = self.torch.randperm(8, device=self.device)
        self.peer.read(Batch().add_pages(self.share(weight), local, order.int(), range(8))).wait()
        self.assertTrue(self.torch.equal(local, weight[order]))
        empty = self.torch.zeros(0, 3, device=self.device)
        self.assertEqual(self.share(empty).shape, (0, 3))

    def storage_of(self, tensor):
        return tensor.untyped_storage() if hasattr(tensor, "untyped_storage") else tensor._storage()

    def test_transposed_and_channels_last_weights(self):
        torch = self.torch

        def model(order):
            convolution = torch.randn(2, 3, 4, 5, device=self.device).to(memory_format=order)
            return {"linear": torch.randn(32, 16, device=self.device).t(), "conv": convolution}

        self.owner.expose_all(theirs := model(torch.channels_last))
        for order in (torch.channels_last, torch.contiguous_format):
            self.peer.read(ours := model(order)).wait()
            self.assert_same(ours, theirs)

    def test_a_storage_is_its_bytes(self):
        source, local = (self.torch.randn(5, 3, device=self.device).t() for _ in range(2))
        remote = self.share(self.storage_of(source))
        self.assertEqual((remote.dtype, remote.shape), ("uint8", (60,)))
        remote.read(self.storage_of(local)).wait()
        self.assertTrue(self.torch.equal(local, source))

    def test_a_view_of_freed_storage_is_refused(self):
        remote = self.share(bytearray(4096))
        for size in (0, 5000):
            whole = self.torch.zeros(8192, dtype=self.torch.uint8, device=self.device)
            view = whole[4096:]
            batch = Batch().add(remote, view)
            self.storage_of(whole).resize_(size)
            for call, argument in [
                *((call, view) for call in (remote.read, remote.write, self.share)),
                (self.peer.read, batch),
            ]:
                self.assertRaisesRegex(yonder.ArgumentError, "storage", call, argument)

    def test_tensors_that_only_wrap_others_are_refused(self):
        torch = self.torch

        class Wrapper(torch.Tensor):
            @classmethod
            def __torch_dispatch__(cls, *arguments):
                raise NotImplementedError

        wrapper = torch.Tensor._make_wrapper_subclass(Wrapper, (4,), (1,), 2, device=self.device)
        lazy = torch.ones(4, dtype=torch.complex64, device=self.device).conj()
        for tensor, pattern in [(wrapper, "wraps"), (lazy, "lazy"), (lazy.imag, "lazy")]:
            self.assertRaisesRegex(yonder.ArgumentError, pattern, self.share, tensor)

    def test_float8_types_keep_their_names_through_dlpack(self):
        torch = self.torch
        if not hasattr(torch.Tensor, "__dlpack_c_exchange_api__"):
            self.skipTest("this PyTorch gives no float8 tensor through DLPack")
        source = torch.arange(16.0, device=self.device).to(torch.float8_e4m3fn)
        remote, local = self.share(OnlyDlpack(source)), torch.zeros_like(source)
        with self.assertRaisesRegex(ValueError, "float8_e4m3fn.*float8_e5m2"):
            remote.read(OnlyDlpack(local.view(torch.float8_e5m2)))
        remote.read(local).wait()
        self.assertEqual(local.float().tolist(), list(range(16)))

    def test_quantised_tensors_need_the_same_scales(self):
        torch = self.torch

        def quantised(values, scale):
            values = torch.tensor(values, dtype=torch.float32)
            scales, zeros = torch.tensor([scale] * 3), torch.zeros(3, dtype=torch.int64)
            by_channel = torch.quantize_per_channel(values, scales, zeros, 0, torch.qint8)
            return torch.quantize_per_tensor(values, scale, 0, torch.qint8), by_channel

        for source, same, other in zip(
            quantised([0, 1, 2], 1.0), quantised([0] * 3, 1.0), quantised([0] * 3, 2.0), strict=True
        ):
            remote = self.share(source)
            self.assertEqual(remote.dtype, "qint8")
            self.assertRaisesRegex(ValueError, "quantization", remote.read, other)
            remote.read(same).wait()
            self.assertEqual(same.dequantize().tolist(), [0, 1, 2])

    def test_autograd_notices_a_read(self):
        torch = self.torch
        if not hasattr(torch.autograd.graph, "increment_version"):
            self.skipTest("this PyTorch cannot be told that a tensor has changed")
        weight = torch.ones(4, device=self.device, requires_grad=True)
        self.owner.expose("weight", torch.zeros(4, device=self.device))
        remote = self.peer.open("weight")
        for start in [
            lambda: remote.read(weight),
            lambda: self.peer.read(Batch().add(remote, weight)),
            *[lambda: self.peer.read({"weight": weight.detach()})] * 2,
        ]:
            loss = (weight * weight).sum()
            start().wait()
            self.assertRaisesRegex(RuntimeError, "inplace", loss.backward)


class TorchOnGpuTest(TorchTest):
    device = "cuda"

    def test_a_transfer_follows_the_current_stream(self):
        torch = self.torch
        region, source = torch.zeros(2, 2**20, device="cuda")
        remote, stream = self.share(region), torch.cuda.Stream()
        batch = Batch().add(remote, source)
        starts = [
            lambda: remote.write(source),
            lambda: self.peer.write(batch),
            lambda: remote.write(OnlyDlpack(source)),
        ]
        for value, start in enumerate(starts * 2, 1):
            with torch.cuda.stream(stream):
                torch.cuda._sleep(100_000_000)
                source.fill_(value)
                transfer = start()
            transfer.wait()
            self.assertTrue((region == value).all())

    def test_a_stream_waits_for_a_transfer(self):
        torch = self.torch
        region = torch.randn(2**24, device="cuda")
        local, stream = torch.zeros_like(region), torch.cuda.Stream()
        remote = self.share(region)
        for kernels_loaded in (False, True):
            with torch.cuda.stream(stream):
                remote.read(local.zero_()).wait_in(stream, kernels_loaded=kernels_loaded)
                local.neg_()
            stream.synchronize()
            self.assertTrue(torch.equal(local, -region))

    def test_a_buffer_and_a_mapping_become_tensors(self):
        buffer = self.owner.allocate(16, "cuda")
        tensor = self.torch.as_tensor(buffer, device="cuda").fill_(3)
        self.torch.cuda.synchronize()
        remote, local = self.share(buffer), bytearray(16)
        remote.read(local).wait()
        self.assertEqual(local, bytes([3] * 16))
        if mapping := remote.map():
            self.assertTrue(self.torch.equal(self.torch.as_tensor(mapping, device="cuda"), tensor))

    def test_cupy_arrays_match_tensors(self):
        cupy = require("cupy")
        source = self.torch.randn(100, 7, device="cuda")
        remote = self.share(source)
        with cupy.cuda.Stream(non_blocking=True):
            local = cupy.zeros((100, 7), "float32")
            remote.read(local).wait()
            self.assertTrue((local.get() == source.cpu().numpy()).all())
            self.peer.read(Batch().add_pages(remote, local, cupy.array([99]), [0])).wait()
            self.assertTrue((local[0].get() == source[99].cpu().numpy()).all())
        remote.read(turned := cupy.zeros((7, 100), "float32").T).wait()
        self.assertTrue((turned.get() == source.cpu().numpy()).all())


class KeptRegistrations(PairTest):
    """These need a provider that registers host memory, so `RegistrationTest` starts them."""

    SIZE = 1 << 20

    def setUp(self):
        super().setUp()
        self.source = random.Random(1).randbytes(self.SIZE)
        self.remote = self.share(bytearray(self.source))
        self.count = ctypes.CDLL(str(STRICT)).strict_count
        self.count.restype = ctypes.c_uint64
        self.remote.read(self.user.allocate(8), 0).wait()

    def cost_of(self, *starts):
        before = self.count(b"registrations", None)
        for start in starts:
            start().wait()
        return self.count(b"registrations", None) - before

    def cost_of_reading(self, *arrays):
        return self.cost_of(*(lambda array=array: self.remote.read(array, 0) for array in arrays))

    def assert_closes_one(self, action):
        before = self.count(b"open_regions", None)
        action()
        deadline = time.monotonic() + TIMEOUT
        while self.count(b"open_regions", None) >= before:
            self.assertLess(time.monotonic(), deadline)
            time.sleep(0.01)

    def test_an_array_and_its_views_are_registered_once(self):
        numpy = require("numpy")
        arrays = [numpy.zeros(self.SIZE, "uint8")]
        self.assertEqual(self.cost_of_reading(arrays[0][5:], arrays[0][:9000], arrays[0]), 1)
        self.assertEqual(arrays[0].tobytes(), self.source)
        batch = Batch().add_pages(self.remote, arrays[0], [3, 1], [0, 2], 65536)
        self.assertEqual(self.cost_of(lambda: self.peer.read(batch)), 0)
        batch.clear()
        self.assert_closes_one(arrays.clear)

    def test_a_state_dict_is_registered_once(self):
        torch = require("torch")
        theirs, ours = ({key: torch.rand(1 << 14) for key in "abc"} for _ in range(2))
        self.owner.expose_all(theirs)
        self.peer.read({key: value.clone() for key, value in ours.items()}).wait()
        self.assertEqual(self.cost_of(*[lambda: self.peer.read(ours)] * 3), 3)
        self.assertTrue(torch.equal(ours["c"], theirs["c"]))
        self.assert_closes_one(ours.clear)

    def test_a_tensor_that_may_have_moved_is_registered_again(self):
        torch = require("torch")
        # malloc maps this much afresh each time, usually where it has just unmapped as much.
        large = 64 << 20
        tensor = torch.empty(self.SIZE, dtype=torch.uint8)

        def empty_and_refill():
            storage = getattr(tensor, "untyped_storage", tensor.storage)()
            storage.resize_(0)
            storage.resize_(large)

        def replace_twice():
            tensor.set_(torch.empty(0, dtype=torch.uint8))
            tensor.set_(torch.empty(large, dtype=torch.uint8))

        self.assertEqual(self.cost_of_reading(tensor, tensor[7:]), 1)
        reusing_moves = set()
        for move in [lambda: tensor.resize_(large)] + [empty_and_refill, replace_twice] * 4:
            address = tensor.data_ptr()
            move()
            if tensor.data_ptr() == address:
                reusing_moves.add(move)
            self.assertEqual(self.cost_of_reading(tensor[: self.SIZE], tensor[: self.SIZE]), 1)
            self.assertEqual(ctypes.string_at(tensor.data_ptr(), self.SIZE), self.source)
        if len(reusing_moves) < 2:
            self.skipTest("the allocator did not give an address out again")

    def test_memory_that_can_move_unseen_is_registered_each_time(self):
        numpy, torch = require("numpy"), require("torch")
        mapped = mmap.mmap(-1, self.SIZE)
        for array in (
            bytearray(self.SIZE),
            mapped,
            numpy.frombuffer(mapped, "uint8"),
            torch.frombuffer(mapped, dtype=torch.uint8),
        ):
            self.assertEqual(self.cost_of_reading(array, array), 2)

    def test_a_fork_unpins_the_arrays(self):
        array = require("numpy").zeros(self.SIZE, "uint8")
        self.assertEqual(self.cost_of_reading(array, array), 1)
        if (child := os.fork()) == 0:
            os._exit(0)
        os.waitpid(child, 0)
        self.assertEqual(self.cost_of_reading(array, array), 1)


class BundledHipTest(unittest.TestCase):
    def test_pytorchs_runtime_is_loaded_before_pytorch_is(self):
        standin = next(STRICT.parents[1].glob("memory/hip_standin/libamdhip64.so"), None)
        if standin is None:
            self.skipTest("this needs the HIP stand-in of a build folder")
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "torch/lib").mkdir(parents=True)
            Path(folder, "torch/__init__.py").write_text("raise RuntimeError")
            shutil.copy(standin, Path(folder, "torch/lib"))
            code = "import yonder; assert 'hip:0' in yonder.available_memory()"
            subprocess.run([sys.executable, "-B", "-c", code], cwd=folder, check=True)


class RegistrationTest(PairTest):
    def test_arrays_are_left_alone_where_nothing_is_registered(self):
        array = require("numpy").zeros(8, "uint8")
        self.share(bytearray(8)).read(array).wait()
        array.resize(16, refcheck=False)
        self.assertEqual(array.size, 16)

    def test_on_the_strict_provider(self):
        require("numpy")
        run_on_the_strict_provider(self, __file__, "KeptRegistrations")


if os.environ.get("FI_PROVIDER") != "strict":
    del KeptRegistrations

if __name__ == "__main__":
    unittest.main()
