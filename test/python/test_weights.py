"""yonder.weights: shardings and types."""

import ctypes
import gc
import os
import pickle
import random
import unittest
import weakref
from unittest import mock

from models import DTYPES, View, random_shape
from pair import STRICT, require, run_on_the_strict_provider
from shardings import (
    WeightsTest,
    bytes_read_by,
    numpy,
    part_of,
    random_box,
    random_boxes,
    rows_of,
)

import yonder
from yonder.weights import MixedError, Shard, _plan, _route

SEEDS = range(600 if os.environ.get("YONDER_TEST_SCALE") == "full" else 60)
MIB = 1 << 20


def counting(*shape, dtype="float32"):
    return numpy.arange(numpy.prod(shape), dtype=dtype).reshape(shape)


def devices(torch):
    return ["cpu", *(["cuda"] if torch.cuda.is_available() else [])]


class ShardingTest(WeightsTest):
    def scatter(self, draw, name, whole, state_dicts, place):
        """Gives out one or two tilings of the tensor, and some boxes that overlap them."""
        boxes = [
            box for _ in range(draw.randint(1, 2)) for box in random_boxes(draw, whole.shape, 6)
        ]
        for box in boxes + [random_box(draw, whole.shape) for _ in range(draw.randrange(2))]:
            view = View(draw, part_of(whole, box).shape, whole.dtype, reverses=place is None)
            view.array[...] = part_of(whole, box)
            tensor = view.placed(None, place)[1] if place else view.array
            shard = Shard(tensor, whole.shape, [low for low, _ in box])
            draw.choice(state_dicts).setdefault(name, []).append(shard)

    def check_random_shardings(self, seeds, there=None, here=None, pairs=None):
        self.start_trainer(4)
        for seed in seeds:
            draw, theirs, ours, checks = random.Random(seed), [{}, {}, {}, {}], {}, []
            for name in "abcd"[: draw.randint(1, 4)]:
                shape = random_shape(draw, 200_000 if seed % 8 == 0 else 2000)
                dtype, own_dtype = draw.choice(pairs or [(dtype, dtype) for dtype in DTYPES])
                numbers = numpy.random.default_rng(seed).random(shape) * 200
                whole = numpy.array(numbers).astype(dtype)
                self.scatter(draw, name, whole, theirs, there)
                for box in random_boxes(draw, shape, 3)[: draw.randint(1, 2)]:
                    view = View(draw, part_of(whole, box).shape, own_dtype, reverses=here is None)
                    memory, tensor = view.placed(None, here or "numpy")
                    view.array[...] = part_of(whole, box)
                    ours.setdefault(name, []).append(Shard(tensor, shape, [low for low, _ in box]))
                    checks.append((memory, view.bytes))
            self.publish(seed, *theirs)
            with (
                self.subTest(seed=seed),
                mock.patch.multiple(
                    _plan,
                    CONVERTED_WAVE_BYTES=draw.choice((999, 50_000, MIB)),
                    _LEAST_SHARE_BYTES=draw.choice((500, MIB)),
                ),
            ):
                self.assertEqual(self.subscriber.pull(ours), seed)
                for memory, expected in checks:  # The bytes around a view must not change.
                    self.assert_same(memory.cpu() if here else memory, expected)

    def test_random_shardings(self):
        self.check_random_shardings(SEEDS)

    def test_random_shardings_of_tensors_with_conversions(self):
        pairs = [("float32", "float16"), ("float16", "float32"), ("int16", "int64"), ("uint8",) * 2]
        for there in devices(torch := require("torch")):
            for here in devices(torch):
                self.check_random_shardings(SEEDS[::3], f"torch:{there}", f"torch:{here}", pairs)

    def test_a_gap_is_named_exactly_where_there_is_one(self):
        self.start_trainer(1)
        gaps = 0
        for seed in SEEDS:
            draw = random.Random(seed)
            whole = counting(*(draw.randint(1, 6) for _ in range(draw.randint(1, 3))))
            boxes = [box for box in random_boxes(draw, whole.shape, 8) if draw.random() < 0.8]
            boxes.append(random_box(draw, whole.shape))
            held = numpy.zeros(whole.shape, bool)
            for box in boxes:
                part_of(held, box)[...] = True
            shards = [Shard(part_of(whole, b), whole.shape, [low for low, _ in b]) for b in boxes]
            self.publish(seed, {"w": shards})
            copy = numpy.full_like(whole, -1)
            try:
                self.subscriber.pull({"w": copy})
                self.assertTrue(held.all() and (copy == whole).all(), seed)
            except yonder.NotFoundError as error:
                named = str(error).removeprefix("cannot fill 'w': no publisher has ")[1:-1]
                gap = part_of(held, [map(int, axis.split(":")) for axis in named.split(", ")])
                self.assertTrue(gap.size and not gap.any() and (copy == -1).all(), seed)
                gaps += 1
        self.assertTrue(0 < gaps < len(SEEDS))

    def test_a_reader_takes_only_its_own_bytes_into_a_fused_weight(self):
        self.start_trainer(3)
        model = {name: counting(100, 64) + shift for shift, name in enumerate("qkv")}
        self.publish(1, *({k: rows_of(v, rank, 3) for k, v in model.items()} for rank in range(3)))
        fused = numpy.zeros((300, 16), "float32")
        ours = {k: Shard(fused[n * 100 :][:100], (100, 64), (0, 32)) for n, k in enumerate("qkv")}
        self.subscriber.pull(ours)
        self.assert_same(fused, numpy.concatenate([model[name][:, 32:48] for name in "qkv"]))
        before = bytes_read_by(self.reader)
        self.subscriber.pull(ours)
        self.assertEqual(bytes_read_by(self.reader) - before, fused.nbytes)

    def test_replicas_share_the_load(self):
        self.start_trainer(4)
        # Taking turns by tensor would give one replica everything here.
        shapes = {"embedding": (1024, 512), "norm": (8,)}
        self.publish(1, *({k: numpy.full(s, n) for k, s in shapes.items()} for n in range(4)))
        ours = {name: numpy.full(shape, -1) for name, shape in shapes.items()}
        self.subscriber.pull(ours)
        shares = numpy.bincount(ours["embedding"].ravel()) / ours["embedding"].size
        numpy.testing.assert_allclose(shares, 0.25, atol=0.02)

    def test_tied_weights_move_once_under_either_name(self):
        self.start_trainer(1)
        weight, copy = counting(64, 64), numpy.zeros((64, 64), "float32")
        for names in (["embed", "head"], ["embed"], ["head"]):
            self.publish(1, {name: weight.view() for name in names})
            self.assertEqual(len(self.reader.connect(self.addresses[0]).regions()), 3)
            for _ in range(2):
                copy[...], before = 0, bytes_read_by(self.reader)
                self.subscriber.pull({"embed": copy[:], "head": copy[:]})
            self.assertEqual(bytes_read_by(self.reader) - before, weight.nbytes)
            self.assert_same(copy, weight)

    def test_weights_that_only_the_reader_has_tied_are_reported(self):
        self.start_trainer(1)
        weight, ours = counting(4), dict.fromkeys(["embed", "head"], counting(4))
        self.publish(1, {"embed": weight, "head": weight})
        with self.assertNoLogs("yonder.weights"):
            self.subscriber.pull(ours)
        self.publish(2, {"embed": weight, "head": weight + 1})
        with self.assertLogs("yonder.weights") as log:
            self.subscriber.pull(ours)
        self.assertIn("'embed' is pulled for 'head' too", log.output[0])

    def test_a_plan_holds_until_a_layout_changes(self):
        self.start_trainer(2)
        whole, copy = counting(8, 4), numpy.zeros((8, 4), "float32")

        def made_for(version, theirs, ours):
            self.publish(version, *theirs)
            with (
                mock.patch.object(_route, "Plan", wraps=_route.Plan) as plans,
                mock.patch.object(_route, "Mover", wraps=_route.Mover) as movers,
            ):
                ours[...] = 0
                self.subscriber.pull({"w": ours})
            self.assert_same(ours, whole)
            return plans.call_count, movers.call_count

        def halves():
            return [{"w": rows_of(whole, rank, 2)} for rank in range(2)]

        self.assertEqual(made_for(1, halves(), copy), (1, 1))
        self.assertEqual(made_for(2, halves(), copy[:]), (0, 0))
        self.assertEqual(made_for(2, halves(), copy.copy()), (0, 1))
        whole = whole + 1
        self.assertEqual(made_for(3, halves(), copy), (0, 1))
        self.assertEqual(made_for(4, [{}, {"w": whole}], copy), (1, 1))
        self.assertEqual(made_for(4, [{}, {"w": whole}], numpy.asfortranarray(copy)), (1, 1))

    def test_mistakes_are_named_before_any_byte_moves(self):
        self.start_trainer(2)
        good = {
            "a": counting(4),
            "half": rows_of(counting(4, 2), 0, 2),
            "wide": counting(2, dtype="d"),
        }
        self.publish(1, good | {"odd": counting(2)}, {"odd": counting(3)})
        frozen = counting(4)
        frozen.flags.writeable = False
        repeated = numpy.lib.stride_tricks.as_strided(counting(1), (4,), (0,))
        first = numpy.zeros(4, "float32")
        for ours, kind, words in [
            ({"b": counting(1), "c": counting(1)}, LookupError, "no publisher has 'b', 'c'"),
            ({"half": counting(4, 2)}, LookupError, r"'half': no publisher has \[2:4, 0:2\]"),
            ({"half": counting(8)}, ValueError, r"'half' is .*\[4, 2\], but is float32\[8\] here"),
            ({"half": counting(4, 2, 1)}, ValueError, "'half' .* the shapes differ"),
            ({"wide": counting(2)}, ValueError, "'wide' is published as float64.* only be widened"),
            ({"odd": counting(2)}, ValueError, f"'odd' .* but float32.3. at {self.addresses[1]}"),
            (
                {"z": Shard(counting(3), (4,), (2,))},
                ValueError,
                r"'z' .* not fit into \[4\] at \[2\]",
            ),
            ({"z": Shard(counting(3), (4,), (-1,))}, ValueError, "'z' .* not fit"),
            ({"z": Shard(counting(3), (4, 1), (0,))}, ValueError, "'z' .* not fit"),
            ({"z": frozen}, ValueError, "'z': it is read-only"),
            (
                {"a": [Shard(first, [4], [0]), Shard(repeated, [4], [0])]},
                ValueError,
                "'a'.* overlap",
            ),
            ({"z": [Shard(counting(1), [1], [0]), 3]}, ValueError, "'z' has a int among"),
            ({7: counting(1)}, ValueError, "name is a str, not 7"),
        ]:
            with self.subTest(words), self.assertRaisesRegex(kind, words) as caught:
                self.subscriber.pull({"a": first} | ours)
            self.assertNotIsInstance(caught.exception, MixedError)
            self.assertFalse(first.any())
        self.assertEqual([publisher.withdraw(5) for publisher in self.publishers], [0, 0])

    def test_what_is_not_a_tensor_is_skipped_and_reported(self):
        self.start_trainer(1)
        others = {
            "state": {"a": 1},
            "none": None,
            "step": 3,
            "blob": b"12",
            "rate": numpy.float32(1),
        }
        ours = {"w": numpy.zeros(3, "float32"), "mine\n\x1b": "text"}
        with self.assertLogs("yonder.weights") as log:
            for version in (1, 2):
                self.publish(version, {"w": counting(3), **others})
                self.subscriber.pull(ours)
        self.assertEqual(self.publishers[0].skipped, tuple(others))
        self.assertEqual(self.subscriber.skipped, ("mine\n\x1b",))
        self.assertEqual(len(log.output), 2)
        self.assertIn(r"'mine\n\x1b'", log.output[1])
        self.assert_same(ours["w"], counting(3))

    def test_any_text_is_a_name(self):
        self.start_trainer(1)
        names = ["", "layout", "a/b\n", '"é\ud800\0', "x" * 5000]
        self.publish(1, {name: counting(2) + n for n, name in enumerate(names)})
        ours = {name: counting(2) for name in reversed(names)}
        self.subscriber.pull(ours)
        self.assertEqual([ours[name][0] for name in names], list(range(len(names))))

    def test_progress_rises_to_the_total(self):
        self.start_trainer(2)
        whole, calls = counting(2048, 1024), []
        self.publish(1, *({"w": rows_of(whole, rank, 2)} for rank in range(2)))
        copy = numpy.zeros_like(whole)

        def note(done, total):
            self.assert_same(copy.ravel()[: done // 4], whole.ravel()[: done // 4])
            calls.append((done, total))

        self.subscriber.pull({"w": copy}, progress=note)
        self.assertEqual(calls, [(n * MIB, 8 * MIB) for n in range(1, 9)])

    def test_a_held_version_is_read_in_parts(self):
        self.start_trainer(2)
        self.publish(3, {"a": counting(4, 2)}, {"b": counting(5, dtype="int8")})
        with self.subscriber.hold() as snapshot:
            self.assertEqual(snapshot.version, 3)
            self.assertEqual(snapshot.tensors, {"a": ("float32", (4, 2)), "b": ("int8", (5,))})
            for name, (dtype, shape) in snapshot.tensors.items():
                snapshot.read({name: (copy := numpy.zeros(shape, dtype))})
                self.assert_same(copy, counting(*shape))
            with self.assertRaisesRegex(yonder.ArgumentError, "inside a pull or a hold"):
                self.subscriber.pull({})
        with self.assertRaisesRegex(yonder.ArgumentError, "no longer held"):
            snapshot.read({})

    def test_releasing_lets_go_of_the_tensors(self):
        self.start_trainer(1)
        theirs, ours = {"w": counting(4)}, {"w": counting(4)}
        self.publish(1, theirs)
        self.subscriber.pull(ours)
        watchers = [weakref.ref(state_dict.pop("w")) for state_dict in (theirs, ours)]
        for side in (self.publishers[0], self.subscriber):
            side.withdraw(release=True)
        gc.collect()
        self.assertEqual([watcher() for watcher in watchers], [None, None])

    def test_shards_and_errors_pickle(self):
        shard, error = pickle.loads(
            pickle.dumps((Shard(counting(2), [4], [1]), MixedError("why", "timed_out")))
        )
        self.assertEqual((shard.full_shape, shard.offset), ((4,), (1,)))
        self.assertEqual((type(error), error.code), (MixedError, "timed_out"))


class TypeTest(WeightsTest):
    def setUp(self):
        self.torch = require("torch")
        self.start_trainer(2)

    def test_master_weights_are_rounded_as_pytorch_rounds(self):
        torch = self.torch
        bits = torch.randint(
            -(2**31), 2**31, (256, 256), generator=torch.Generator().manual_seed(1)
        )
        bits[:64] = bits[:64] & ~0xFFFF | 0x8000  # These lie halfway between two bfloat16 values.
        for device in devices(torch):
            master = bits.int().view(torch.float32).nan_to_num(1).to(device)
            self.publish(1, *({"w": rows_of(master, rank, 2)} for rank in range(2)))
            for dtype in (torch.bfloat16, torch.float16):
                with torch.inference_mode():
                    frozen = torch.zeros_like(master, dtype=dtype)
                for ours in (frozen, torch.nn.Parameter(torch.zeros_like(master, dtype=dtype))):
                    self.subscriber.pull({"w": ours})
                    self.assertTrue(torch.equal(ours, master.to(dtype)))

    def test_lossy_conversions_are_refused_by_name(self):
        torch = self.torch
        for theirs, ours in [
            ("bfloat16", "float16"),
            ("float16", "bfloat16"),
            ("float64", "float32"),
            ("float32", "int32"),
            ("int64", "int32"),
            ("int8", "uint8"),
        ]:
            self.publish(1, {"w": torch.ones(2, dtype=getattr(torch, theirs))}, {})
            with self.assertRaisesRegex(yonder.ArgumentError, f"'w' .* as {theirs}.* is {ours}"):
                self.subscriber.pull({"w": torch.ones(2, dtype=getattr(torch, ours))})

    def test_scratch_memory_does_not_grow_with_a_tensor(self):
        master, ours = counting(1, 1 << 20) % 2048, numpy.zeros((1, 1 << 20), "float16")
        self.publish(1, {"w": master}, {})
        with mock.patch.object(_plan, "CONVERTED_WAVE_BYTES", 1 << 16):
            self.subscriber.pull({"w": ours})
        self.assert_same(ours, master)
        (scratch,) = self.subscriber._publishers._mover[1]._converter.scratch.values()
        self.assertEqual(len(scratch), 4 << 16)

    def test_a_model_whose_parameter_gets_other_memory(self):
        torch = self.torch
        for device in devices(torch):
            theirs, ours = (torch.nn.BatchNorm1d(4).to(device) for _ in range(2))
            for version in (1, 2):
                self.publishers[0].withdraw()
                theirs(torch.randn(3, 4, device=device))
                theirs.weight.data = torch.randn(4, device=device)
                ours.bias.data = torch.ones(4, device=device)
                self.publish(1, theirs.state_dict(keep_vars=True), {})
                self.subscriber.pull(ours.state_dict(keep_vars=True))
                torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=0)
                self.assertEqual(ours.num_batches_tracked, version)

    def test_a_kept_plan_stays_with_the_memory_and_not_the_parameter(self):
        torch = self.torch
        live = torch.nn.Parameter(torch.zeros(4, dtype=torch.bfloat16))
        self.publish(1, {"w": torch.ones(4)}, {})
        self.subscriber.pull({"w": live})
        spare, live.data = live.data, torch.zeros_like(live)
        self.publish(2, {"w": torch.full((4,), 2.0)}, {})
        self.subscriber.pull({"w": spare})
        self.assertEqual((spare.tolist(), live.tolist()), ([2] * 4, [0] * 4))

    def test_converting_into_a_reversed_view_is_refused(self):
        self.publish(1, {"w": counting(4)}, {})
        with self.assertRaisesRegex(yonder.ArgumentError, "'w' .* negative stride"):
            self.subscriber.pull({"w": numpy.zeros(4, "float16")[::-1]})

    def test_both_sides_wait_for_their_streams(self):
        torch = self.torch
        if not torch.cuda.is_available():
            self.skipTest("there is no GPU")
        theirs = torch.zeros(1 << 20, device="cuda")
        for dtype in (torch.float32, torch.bfloat16):
            ours = torch.zeros_like(theirs, dtype=dtype)
            for version in (1, 2):
                self.publishers[0].withdraw()
                for tensor in (theirs, ours):
                    with torch.cuda.stream(torch.cuda.Stream()):
                        torch.cuda._sleep(100_000_000)
                        tensor.fill_(version if tensor is theirs else -1)
                        if tensor is theirs:
                            self.publish(1, {"w": theirs}, {})
                        else:
                            self.subscriber.pull({"w": ours})
                torch.cuda.synchronize()
                self.assertTrue((ours == version).all())


class RegistrationTest(WeightsTest):
    def test_a_nic_registers_each_host_tensor_once(self):
        if os.environ.get("FI_PROVIDER") != "strict":
            return run_on_the_strict_provider(self, __file__, "RegistrationTest")
        count = ctypes.CDLL(str(STRICT)).strict_count
        count.restype = ctypes.c_uint64
        self.start_trainer(4)
        whole, copy = counting(2048, 1024), numpy.zeros((2048, 1024), "float32")
        self.publish(1, *({"w": rows_of(whole, rank, 4)} for rank in range(4)))
        self.subscriber.pull({"w": numpy.zeros_like(whole)})
        before = count(b"registrations", None)
        for _ in range(2):
            self.subscriber.pull({"w": copy}, progress=lambda done, total: None)
        self.assertEqual(count(b"registrations", None) - before, 1)
        self.assert_same(copy, whole)


if __name__ == "__main__":
    unittest.main()
