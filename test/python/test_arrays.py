"""NumPy, PyTorch and CuPy."""

import unittest

from pair import PairTest, require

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
        square = self.numpy.zeros((3, 3))
        for array in (square.T, OnlyDlpack(square[:, :2])):
            self.assertRaisesRegex(ValueError, "contiguous", self.share, array)
        self.assertRaisesRegex(ValueError, "Python objects", self.share, self.numpy.array([{}]))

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
            ("0.weight", ours["0.weight"].reshape(4, 8).t(), "'0.weight'.*contiguous"),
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
        self.assertRaisesRegex(ValueError, "contiguous", remote.read, local.T)


if __name__ == "__main__":
    unittest.main()
