"""yonder.nixl when all goes well, and its launcher. test/frameworks compares it with NIXL."""

import gc
import os
import pickle
import random
import socket
import subprocess
import sys
import tempfile
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from agents import SIZE, AgentTest, finish, pattern, register, until, whole
from pair import TIMEOUT, require

import yonder


class PairOfAgents(AgentTest):
    def setUp(self):
        super().setUp()
        self.theirs = pattern(2)
        self.owner = self.make_agent("owner", self.theirs)
        self.assertEqual(self.agent.add_remote_agent(self.owner.get_agent_metadata()), b"owner")

    def pages(self, name, array, size=1024):
        runs = self.numpy.array([[array.ctypes.data, size, 0, size, SIZE // size]], "uint64")
        return self.agent.prep_xfer_dlist(name, runs, "DRAM")


class TransferTest(PairOfAgents):
    def random_list(self, draw, arrays, size):
        """Returns a list in one of its forms, and the array and offset of each entry."""
        runs, entries, stride = [], [], size + draw.choice([0, 0, 8])
        count = draw.choice([1, 2, 300])
        for array in arrays:
            for start in range(0, min(SIZE - count * stride, 80 * count * stride), count * stride):
                runs.append((array, start))
        draw.shuffle(runs)
        runs = runs[: draw.choice([1, 3, 200])]
        for array, start in runs:
            entries += [(array, start + index * stride) for index in range(count)]
        form = draw.choice(["runs", "array", "tuples", "shuffled"])
        if form == "runs":
            rows = [(array.ctypes.data + start, size, 0, stride, count) for array, start in runs]
            return self.numpy.array(rows, "uint64"), entries
        if form == "shuffled":
            draw.shuffle(entries)
        rows = [(array.ctypes.data + offset, size, 0) for array, offset in entries]
        return (rows if form == "tuples" else self.numpy.array(rows, "int64")), entries

    def test_any_lists_move_the_entries_that_the_indices_name(self):
        arrays = self.arrays = [self.ours, pattern(3), self.theirs, pattern(4)]
        register(self.agent, arrays[1])
        register(self.owner, arrays[3])
        self.agent.add_remote_agent(self.owner.get_agent_metadata())
        for seed in range(60):
            draw = random.Random(seed)
            size, operation = draw.choice([1, 24, 256]), draw.choice(["READ", "WRITE"])
            local, here = self.random_list(draw, arrays[:2], size)
            remote, there = self.random_list(draw, arrays[2:], size)
            count = draw.randint(1, min(len(here), len(there), 500))
            ours, theirs = (draw.sample(range(len(side)), count) for side in (here, there))
            expected = {id(array): array.copy() for array in arrays}
            pairs = [(here[one], there[other]) for one, other in zip(ours, theirs, strict=True)]
            for pair in pairs:
                (target, to), (source, at) = pair if operation == "READ" else pair[::-1]
                expected[id(target)][to : to + size] = source[at : at + size]
            if seed % 3:
                handle = self.agent.make_prepped_xfer(
                    operation,
                    self.agent.prep_xfer_dlist("NIXL_INIT_AGENT", local, "DRAM"),
                    self.numpy.array(ours, draw.choice(["int32", "int64"])),
                    self.agent.prep_xfer_dlist(b"owner", remote, "DRAM"),
                    theirs,
                )
            else:
                sides = (
                    [(a.ctypes.data + at, size, 0) for a, at in side]
                    for side in zip(*pairs, strict=True)
                )
                handle = self.one_off(operation, *sides)
            finish(self.agent, handle)
            with self.subTest(seed=seed):
                self.assertEqual(self.agent.get_xfer_telemetry(handle).totalBytes, count * size)
                for array in arrays:
                    self.assert_same(array, expected[id(array)])

    def test_a_handle_is_posted_again_with_its_latest_message(self):
        plain = self.make_agent("plain", self.ours)
        plain.add_remote_agent(self.owner.get_agent_metadata())
        lists = (plain.get_xfer_descs(whole(array), "DRAM") for array in (self.ours, self.theirs))
        handle = plain.initialize_xfer("READ", *lists, "owner", b"first")
        for seed, message in enumerate([b"", b"", "second", b""]):
            self.theirs[:] = pattern(seed)
            finish(plain, handle, message)
            self.assert_same(self.ours, self.theirs)
        self.assertEqual(self.owner.get_new_notifs(), {"plain": [b"first"] * 2 + [b"second"] * 2})

    def test_a_transfer_runs_although_nobody_polls_or_keeps_it(self):
        self.agent.transfer(self.one_off("WRITE", whole(self.ours), whole(self.theirs), b"there"))
        gc.collect()
        self.assertEqual(until(self.owner.get_new_notifs), {"user": [b"there"]})
        self.assert_same(self.theirs, self.ours)

    def test_loopback(self):
        local, remote = self.pages("", self.ours), self.pages("user", self.ours)
        expected = self.ours[5 * 1024 : 6 * 1024].copy()
        finish(self.agent, self.agent.make_prepped_xfer("READ", local, [0], remote, [5], b"me"))
        self.assert_same(self.ours[:1024], expected)
        self.assertEqual(self.agent.get_new_notifs(), {"user": [b"me"]})

    def test_tensors_empty_ones_too_and_their_serialised_lists(self):
        torch = require("torch")
        theirs = [torch.arange(100.0), torch.zeros(0), torch.ones(3, 5, dtype=torch.int64)]
        ours = [torch.zeros_like(tensor) for tensor in theirs]
        registered = self.agent.register_memory(ours), self.owner.register_memory(theirs)
        self.agent.add_remote_agent(self.owner.get_agent_metadata())
        sent = self.owner.get_serialized_descs(registered[1].trim())
        remote = self.agent.deserialize_descs(sent)
        self.assertEqual(remote, self.owner.get_xfer_descs(theirs))
        self.assertEqual((remote.descCount(), remote[0]), (3, (theirs[0].data_ptr(), 400, 0)))
        finish(self.agent, self.one_off("READ", ours, remote))
        self.assertTrue(all(map(torch.equal, ours, theirs)))
        self.agent.deregister_memory(registered[0])
        self.owner.deregister_memory(registered[1])
        with self.assertRaisesRegex(ValueError, "not contiguous"):
            self.agent.get_xfer_descs(theirs[2].T)

    def test_threads_share_an_agent(self):
        local, remote = self.pages("", self.ours), self.pages("owner", self.theirs)

        def move(page):
            handle = self.agent.make_prepped_xfer(
                "READ", local, [page], remote, [page], b"%d" % page
            )
            self.agent.add_remote_agent(self.owner.get_agent_metadata())
            finish(self.agent, handle)
            handle.release()

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(move, range(200)))
        self.assert_same(self.ours[: 200 * 1024], self.theirs[: 200 * 1024])
        self.assertEqual(sorted(map(int, self.owner.get_new_notifs()["user"])), list(range(200)))

    def test_telemetry_and_one_line_for_the_path(self):
        handle = self.one_off("READ", whole(self.ours), whole(self.theirs))
        with self.assertLogs("yonder.nixl", "INFO") as logged:
            finish(self.agent, handle)
            finish(self.agent, handle)
        (line,) = logged.output
        self.assertRegex(
            line,
            "to 'owner' .* is " + ("direct over tcp" if os.environ.get("FI_PROVIDER") else "local"),
        )
        taken = self.agent.get_xfer_telemetry(handle)
        self.assertEqual((taken.totalBytes, taken.descCount), (SIZE, 1))
        self.assertTrue(0 < taken.postDuration <= taken.xferDuration < TIMEOUT * 1e6)

    def test_notifications_of_any_length_arrive_in_order_under_their_sender(self):
        messages = [b"", pattern(3, 1 << 20).tobytes(), *(b"%d" % n for n in range(5000))]
        for message in messages:
            self.agent.send_notif("owner", message)
        until(lambda: len(self.owner.update_notifs().get("user", ())) == len(messages))
        self.assertEqual(self.owner.notifs, {"user": messages})
        with self.assertRaisesRegex(self.nixl.nixlInvalidParamError, "at most 1048576"):
            self.agent.send_notif("owner", bytes(2**20 + 1))

    def test_a_tag_takes_only_the_first_notification_that_it_matches(self):
        for message in b"at last", b"tag: last", b"tag: other":
            self.agent.send_notif("owner", message)
        until(lambda: len(self.owner.update_notifs().get("user", ())) == 3)
        self.assertFalse(self.owner.check_remote_xfer_done("user", b"last"))
        self.assertTrue(self.owner.check_remote_xfer_done("user", b"last", tag_is_prefix=False))
        self.assertEqual(self.owner.notifs, {"user": [b"tag: last", b"tag: other"]})
        self.assertTrue(self.owner.check_remote_xfer_done("user", b"tag"))
        self.assertEqual(self.owner.notifs, {"user": [b"tag: other"]})


class MetadataTest(PairOfAgents):
    def knows(self, array):
        return self.agent.check_remote_metadata(
            "owner", self.agent.get_xfer_descs(whole(array), "DRAM")
        )

    def test_later_memory_becomes_reachable_and_old_metadata_brings_nothing_back(self):
        late, later = pattern(3), pattern(4)
        registered = register(self.owner, late), register(self.owner, later)
        with_both = self.owner.get_agent_metadata()
        self.assertFalse(self.knows(late))
        self.agent.add_remote_agent(self.owner.get_partial_agent_metadata(registered[0]))
        self.assertEqual(list(map(self.knows, (self.theirs, late, later))), [True, True, False])
        finish(self.agent, self.one_off("READ", whole(self.ours), whole(late)))
        self.assert_same(self.ours, late)
        for one in registered:
            self.owner.deregister_memory(one)
        for metadata in self.owner.get_agent_metadata(), with_both:
            self.agent.add_remote_agent(metadata)
            self.assertEqual(
                list(map(self.knows, (self.theirs, late, later))), [True, False, False]
            )

    def test_each_of_many_ranges_is_used_as_soon_as_it_is_registered(self):
        pieces = self.pieces = [pattern(seed, 64) for seed in range(100)]
        local = self.pages("", self.ours, 64)
        for number, piece in enumerate(pieces):
            self.agent.add_remote_agent(
                self.owner.get_partial_agent_metadata(register(self.owner, piece))
            )
            descs = whole(pieces[number // 2]) + whole(piece)
            remote = self.agent.prep_xfer_dlist("owner", descs, "DRAM")
            finish(self.agent, self.agent.make_prepped_xfer("READ", local, [0, 1], remote, [0, 1]))
            self.assert_same(self.ours[:128], self.numpy.concatenate([pieces[number // 2], piece]))

    def test_ranges_may_repeat_and_nest(self):
        again, inner = register(self.owner, self.theirs), register(self.owner, self.theirs[8:16])
        self.owner.deregister_memory(again)
        self.agent.add_remote_agent(self.owner.get_agent_metadata())
        finish(self.agent, self.one_off("READ", whole(self.ours[12:]), whole(self.theirs[12:])))
        self.assert_same(self.ours[12:], self.theirs[12:])
        self.owner.deregister_memory(inner)
        with self.assertRaises(self.nixl.nixlNotFoundError):
            self.owner.deregister_memory(inner)

    def test_agents_exchange_it_over_a_known_port(self):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        target = self.make_agent("target", self.theirs, enable_listen_thread=True, listen_port=port)
        self.agent.fetch_remote_metadata("target", "127.0.0.1", port)
        self.agent.send_local_metadata("127.0.0.1", port)
        until(
            lambda: (
                target.check_remote_metadata("user") and self.agent.check_remote_metadata("target")
            )
        )
        finish(
            self.agent, self.one_off("READ", whole(self.ours), whole(self.theirs), name="target")
        )
        self.assert_same(self.ours, self.theirs)
        self.agent.invalidate_local_metadata("127.0.0.1", port)
        until(lambda: not target.check_remote_metadata("user"))

    def test_adding_again_at_once_keeps_the_connection_and_removing_ends_it(self):
        for _ in range(3):
            finish(self.agent, self.one_off("READ", whole(self.ours), whole(self.theirs)))
            self.agent.remove_remote_agent(b"owner")
            self.agent.add_remote_agent(self.owner.get_agent_metadata())
        self.assertRegex(self.owner.context.metrics(), "\nyonder_connections_total [12]\n")
        self.agent.remove_remote_agent("owner")
        until(lambda: 'yonder_peers{state="connected"} 0' in self.owner.context.metrics())

    def test_a_dropped_agent_delivers_its_last_notification_and_closes(self):
        agent = self.nixl.nixl_agent("brief")
        context = agent.context
        agent.send_notif(agent.add_remote_agent(self.owner.get_agent_metadata()), b"bye")
        del agent
        self.assertEqual(self.owner.get_new_notifs(), {"brief": [b"bye"]})
        self.assertRaisesRegex(yonder.Error, "closed", context.metrics)

    def test_a_list_keeps_its_form(self):
        descs = self.nixl.nixlRegDList(self.nixl.VRAM_SEG, [(1, 2, 3, "a"), (4, 5, 6, b"b")])
        descs.remDesc(0)
        descs.append((7, 8, 9, ""))
        self.assertEqual(list(pickle.loads(pickle.dumps(descs))), [(4, 5, 6, b"b"), (7, 8, 9, b"")])
        self.assertEqual((descs.trim().index((7, 8, 9)), descs.getType()), (1, self.nixl.VRAM_SEG))


class LauncherTest(unittest.TestCase):
    def launch(self, *command, **options):
        require("numpy")
        launcher = [sys.executable, "-m", "yonder.nixl", *command]
        return subprocess.run(
            launcher, capture_output=True, text=True, timeout=TIMEOUT, check=False, **options
        )

    def test_only_the_command_and_its_children_get_yonder_for_nixl(self):
        program = """if True:
            from nixl._api import nixl_agent, nixlBind
            from nixl._bindings import nixlRemoteDisconnectError
            from nixl.logging import get_logger
            import importlib.metadata as found, nixl, nixl_rocm._api
            (distribution, *_) = found.packages_distributions()["nixl"]
            assert nixl.nixl_agent is nixl_agent is nixl_rocm._api.nixl_agent
            print(nixl_agent.__module__, found.version(distribution))"""
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "nixl").mkdir()
            Path(folder, "nixl/__init__.py").write_text("print('the installed one')")
            path = os.environ | {"PYTHONPATH": f"{folder}:{os.environ.get('PYTHONPATH', '')}"}
            child = ["sh", "-c", '"$0" -c "$1"; exit 7', sys.executable, program]
            launched = self.launch("--", *child, env=path)
            plain = [sys.executable, "-c", "import yonder.nixl, nixl"]
            self.assertEqual(subprocess.check_output(plain, env=path), b"the installed one\n")
        self.assertEqual(launched.stdout, "yonder.nixl._api 1.5.2+yonder\n", launched.stderr)
        self.assertEqual(launched.returncode, 7)

    def test_no_command_or_an_unknown_one(self):
        for command, status, words in (
            ((), 2, "usage: python -m yonder.nixl COMMAND"),
            (("absent\x1b.py",), 127, r"cannot run 'absent\x1b.py'"),
        ):
            launched = self.launch(*command)
            self.assertEqual(launched.returncode, status)
            self.assertIn(words, launched.stderr)


if __name__ == "__main__":
    unittest.main()
