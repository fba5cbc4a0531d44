"""Prepared tables, raw addresses, and a state_dict that moves again."""

import ctypes
import gc
import mmap
import random
import unittest
import weakref
from unittest import mock

from pair import PairTest, require

import yonder
from yonder import Batch, Pointer, Table


class TableTest(PairTest):
    def setUp(self):
        self.numpy = require("numpy")
        self.generator = self.numpy.random.default_rng(1)
        super().setUp()

    def random_bytes(self, *shape):
        return self.generator.integers(0, 256, shape, "uint8")

    def test_indices_in_any_order_and_type_pick_entries_across_regions(self):
        theirs = [self.random_bytes(count, 48) for count in (100, 0, 7, 300)]
        ours = [self.random_bytes(count, 48) for count in (250, 250)]
        table = Table()
        for array in theirs:
            table.add_remote(self.share(array))
        for array in ours:
            table.add_local(array)
        self.assertEqual((table.remote_count, table.local_count), (407, 500))
        draw = random.Random(1)
        for kind in ("int32", "uint32", "int64", "uint64", list):
            for arrange in (sorted, list):
                there, here = (arrange(draw.sample(range(count), 350)) for count in (407, 500))
                given = [
                    kind(x) if kind is list else self.numpy.array(x, kind) for x in (there, here)
                ]
                expected = self.numpy.concatenate(ours)
                expected[here] = self.numpy.concatenate(theirs)[there]
                self.peer.read(table.select(*given)).wait()
                self.assertTrue((self.numpy.concatenate(ours) == expected).all())

    def test_entries_are_listed_or_strided(self):
        theirs, ours = self.random_bytes(1000), self.random_bytes(1000)
        remote, expected = self.share(theirs), theirs.copy()
        table = Table().add_remote(remote, [(900, 3), (5, 20)])
        table.add_remote(remote, size=20, count=4, stride=50, offset=100)
        table.add_local(ours, size=20, count=10).add_local(ours, self.numpy.array([[997, 3]]))
        self.peer.write(table.select([0, 1, 5], [10, 9, 2])).wait()
        expected[900:903], expected[5:25], expected[250:270] = (
            ours[997:],
            ours[180:200],
            ours[40:60],
        )
        self.assertEqual(theirs.tolist(), expected.tolist())

    def test_listed_entries_pair_with_strided_pages(self):
        theirs, ours = self.random_bytes(6, 4, 8), self.random_bytes(64)
        table = Table().add_remote(self.share(theirs)[:, :, 2:5])
        table.add_local(ours, [(40, 12), (1, 12), (0, 1)])
        self.peer.read(table.select([5, 2], [0, 1])).wait()
        self.assertEqual(
            ours[40:52].tobytes() + ours[1:13].tobytes(), theirs[[5, 2], :, 2:5].tobytes()
        )

    def test_mistakes_are_named_and_change_nothing(self):
        remote, local = self.share(self.random_bytes(8, 4)), self.random_bytes(3, 4)
        table = Table().add(remote, local).add_local(local, [(0, 3)])
        other = self.user.connect(self.owner.address).open(remote.descriptor)
        for call, pattern in [
            (lambda: table.select([8], [0]), "remote index 8 .* 8 remote entries"),
            (lambda: table.select([0], self.numpy.array([-1], "int32")), "local index -1"),
            (lambda: table.select([0, 1], [0]), "2 remote indices but 1"),
            (lambda: table.select([0], [3]), "entry 0 has 4 bytes, but the local entry 3 has 3"),
            (lambda: table.select(self.numpy.zeros(1), [0]), "float64"),
            (lambda: table.add(remote, local[:, :2]), "pages differ"),
            (lambda: table.add(other, local), "one peer"),
            (lambda: table.add_remote(remote, [(30, 4)]), "entry 0: 4 bytes at offset 30"),
            (lambda: table.add_local(local, size=4, count=4), "outside the local span"),
            (lambda: table.add_local(local, size=4), "size and a count"),
            (lambda: table.add_remote(remote[0, 0]), "without axes"),
        ]:
            self.assertRaisesRegex(yonder.ArgumentError, pattern, call)
        self.assertEqual((table.remote_count, table.local_count), (8, 4))

    def test_a_batch_outlives_its_table_and_indices(self):
        theirs, ours, more = (
            self.random_bytes(40, 8),
            self.random_bytes(40, 8),
            self.random_bytes(8),
        )
        remote, indices = self.share(theirs), self.numpy.arange(40)
        batch = Table().add(remote, ours).select(indices, indices[::-1]).add(remote[3], more)
        indices[:] = 0
        self.peer.read(batch).wait()
        self.assertEqual(
            (ours.tolist(), more.tolist()), (theirs[::-1].tolist(), theirs[3].tolist())
        )

    def test_only_the_regions_that_are_picked_have_to_be_open(self):
        table, ours = Table(), self.random_bytes(1, 8)
        regions = [self.owner.expose("", self.random_bytes(1, 8)) for _ in range(2)]
        for region in regions:
            table.add(self.peer.open(region.descriptor), ours)
        regions[0].close()
        self.peer.read(table.select([1], [0])).wait()
        self.assertRaises(yonder.NotFoundError, self.peer.read(table.select([0], [0])).wait)


class PointerTest(PairTest):
    def test_raw_addresses_work_at_both_ends(self):
        theirs, ours = self.owner.allocate(5, "sim"), ctypes.create_string_buffer(5)
        yonder.copy(theirs, b"hello")
        remote = self.share(Pointer(theirs.address, 5, " SIM", keeper=theirs))
        remote.read(Pointer(ctypes.addressof(ours), 5, "cpu")).wait()
        self.assertEqual(ours.raw, b"hello")

    def test_an_address_is_checked(self):
        buffer = self.owner.allocate(5, "sim")
        for arguments, pattern in [
            ((buffer.address, 5), "in sim memory, not host"),
            ((buffer.address, 6, "sim"), "run off the end"),
            ((self.owner.allocate(5).address, 5, "cuda:0"), "not"),
            ((8, 5), "mapped"),
            ((2**64 - 1, 5), "no memory"),
            ((-1, 5), "negative"),
        ]:
            self.assertRaisesRegex(yonder.ArgumentError, pattern, Pointer, *arguments)

    def test_read_only_memory_is_only_a_source(self):
        numpy = require("numpy")
        for size in (4096, 8 << 20):
            memory = numpy.frombuffer(mmap.mmap(-1, size, prot=mmap.PROT_READ), "uint8")
            pointer = Pointer(memory.ctypes.data, size, keeper=memory)
            remote = self.share(pointer, "read")
            self.assertRaisesRegex(ValueError, "read-only", remote.read, pointer)
            # ctypes takes every address for writable.
            claimed = (ctypes.c_char * size).from_address(pointer.address)
            self.assertRaisesRegex(ValueError, "not all writable", self.share, claimed)


class StateDictTest(PairTest):
    def setUp(self):
        self.torch = require("torch")
        super().setUp()
        self.theirs, self.ours = self.model(), self.model()
        self.regions = self.owner.expose_all(self.theirs)
        self.peer.read(self.ours).wait()

    def model(self):
        return {"a": self.torch.randn(4, 4), "none": None, "b": self.torch.randn(5, 3).t()}

    def assert_reads(self, tensors):
        self.peer.read(tensors).wait()
        for key in "ab":
            self.assertTrue(self.torch.equal(tensors[key], self.theirs[key]), key)

    def test_nothing_is_opened_again(self):
        with mock.patch.object(self.peer, "open_all", side_effect=AssertionError):
            self.theirs["a"] += 1
            self.assert_reads(self.ours)
            self.assert_reads(self.model())

    def test_nothing_is_planned_again(self):
        if not hasattr(self.torch.Tensor, "__dlpack_c_exchange_api__"):
            self.skipTest("this PyTorch has no DLPack exchange interface")
        self.theirs["b"] += 1
        with mock.patch.object(Batch, "__init__", side_effect=AssertionError):
            self.assert_reads({key: self.ours[key].detach() for key in "ab"})

    def test_a_replaced_region_is_noticed(self):
        self.regions["a"].close()
        self.assertRaisesRegex(yonder.NotFoundError, "'a'", self.peer.read, self.ours)
        self.theirs["a"] = self.torch.randn(4, 4)
        region = self.owner.expose("a", self.theirs["a"])
        self.assert_reads(self.ours)
        region.close()
        self.theirs["a"] = self.ours["a"] = self.torch.randn(2)
        self.owner.expose("a", self.theirs["a"].clone())
        self.assert_reads(self.ours)
        self.assertEqual(self.peer.counters().failed, 0)

    def test_a_changed_tensor_is_noticed(self):
        old = self.ours["a"].zero_().detach()
        self.ours["a"].data = self.torch.zeros(4, 4)
        self.assert_reads(self.ours)
        self.assertFalse(old.any())
        self.ours["a"].t_()
        self.assert_reads(self.ours)
        for changed in (self.ours["a"].view(self.torch.int32), self.ours["a"][:3]):
            self.assertRaisesRegex(ValueError, "'a'", self.peer.read, self.ours | {"a": changed})
            self.assert_reads(self.ours)
        getattr(self.ours["a"], "untyped_storage", self.ours["a"].storage)().resize_(0)
        self.assertRaisesRegex(ValueError, "'a'.*freed", self.peer.read, self.ours)

    def test_no_tensor_is_kept_alive(self):
        tensor = weakref.ref(self.ours["a"])
        storage = self.torch.multiprocessing.reductions.StorageWeakRef(self.ours["a"].storage())
        self.peer.read(self.ours).wait()
        self.ours.clear()
        gc.collect()
        self.assertEqual((tensor(), storage.expired()), (None, True))


if __name__ == "__main__":
    unittest.main()
