"""What needs no array library."""

import array
import asyncio
import gc
import logging
import os
import pickle
import random
import signal
import socket
import subprocess
import sys
import threading
import time
import unittest
import weakref
from pathlib import Path

from pair import TIMEOUT, PairTest

import yonder


class CoreTest(PairTest):
    def test_bytes_go_both_ways_in_every_kind_of_memory(self):
        for memory in yonder.available_memory():
            with self.subTest(memory), self.owner.allocate(300_000, memory) as buffer:
                contents, back = random.Random(memory).randbytes(buffer.size), bytearray(1000)
                remote = self.share(buffer)
                remote.write(contents).wait()
                read = remote.read(back, 77)
                read.wait()
                self.assertEqual(back, contents[77:1077])
                self.assertEqual(remote.descriptor.memory, memory)
                self.assertIn(read.path.route, str(read.path))
        moved = sum(size for _, size in self.peer.counters().by_route.values())
        self.assertEqual(moved, 301_000 * len(yonder.available_memory()))

    def test_options_for_containers_reach_the_library(self):
        with yonder.Context("127.0.0.1:0", advertise="owner.test:80") as context:
            self.assertEqual(context.address, "owner.test:80")
        for name, value in ("data_ports", 70000), ("local_directory", Path(os.devnull)):
            with (
                self.subTest(name),
                self.assertRaisesRegex(ValueError, f"option {name}: '{value}'"),
            ):
                yonder.Context(**{name: value})

    def test_descriptors_and_errors_pickle(self):
        descriptor = self.owner.expose("w\udcff\n", array.array("f", [1, 2])).descriptor
        pickled = pickle.dumps(descriptor)
        self.assertNotIn(b"yonder._", pickled)
        remote = self.peer.open(pickle.loads(pickled))
        self.assertEqual((remote.dtype, remote.shape, remote.size), ("float32", (2,), 8))
        self.assertEqual([region.name for region in self.peer.regions()], ["w\udcff\n"])
        error = pickle.loads(pickle.dumps(remote.write(bytes(8), 0).error))
        self.assertIsInstance(error, yonder.AccessError)
        self.assertEqual(error.code, "access_denied")

    def test_mistakes_raise_fitting_exceptions(self):
        remote = self.share(bytearray(8))
        for kind, pattern, call in [
            (LookupError, "'absent'", lambda: self.peer.open("absent")),
            (ValueError, "outside", lambda: remote.read(bytearray(8), 1).wait()),
            (ValueError, "negative", lambda: remote.read(bytearray(1), -1)),
            (ValueError, r"uint8\[8\] at the owner", lambda: remote.read(bytearray(4))),
            (ValueError, "read-only", lambda: remote.read(bytes(8))),
            (ValueError, "read-only", lambda: self.owner.expose("a", b"a", "write")),
            (
                ValueError,
                "contiguous",
                lambda: yonder.copy(bytearray(8), memoryview(bytes(16))[::2]),
            ),
            (ValueError, "'a'.*str has no", lambda: self.owner.expose("a", "text")),
            (ValueError, "access is", lambda: self.owner.expose("a", b"a", "rw")),
            (ValueError, "YNDR", lambda: yonder.Descriptor.from_bytes(b"nonsense")),
            (ValueError, "lanes", lambda: yonder.Context(lanes=-1)),
            (TimeoutError, "no peer", lambda: [self.owner.accept(0.01) for _ in range(2)]),
        ]:
            with self.subTest(pattern), self.assertRaisesRegex(kind, pattern) as caught:
                call()
            self.assertIsInstance(caught.exception, yonder.Error)
        self.owner.close()
        self.assertTrue(self.peer.wait_for_disconnect(TIMEOUT))
        self.assertRaises(ConnectionError, remote.read(bytearray(8)).wait)
        self.assertRaisesRegex(yonder.Error, "closed", self.owner.allocate, 1)

    def test_arrays_live_while_exposed_or_in_flight(self):
        exposed, source = array.array("B", b"old"), array.array("B", b"new")
        watched = weakref.ref(exposed), weakref.ref(source)
        region = self.owner.expose("data", exposed, "read_write")
        self.fill_inbox()
        self.peer.open("data").write(source, notify="written")
        del exposed, source
        gc.collect()
        self.assertTrue(all(reference() is not None for reference in watched))
        messages = [self.owner.receive(TIMEOUT).message for _ in range(2)]
        self.assertEqual(messages, [b"filler", b"written"])
        self.assertEqual(watched[0]().tobytes(), b"new")
        region.close()
        self.user.close()
        self.assertTrue(all(reference() is None for reference in watched))

    def test_batches_take_every_form(self):
        remote, local = self.share(bytes(range(64)), "read"), bytearray(16)
        batch = yonder.Batch().add(remote, memoryview(local)[:2], 60)
        batch.add_pages(remote, local, [5, 0], array.array("i", [1, 2]), page_size=2)
        batch.add_pieces(remote, local, [(40, 6, 1), (50, 7, 1)])
        batch.add_strided(
            remote,
            local,
            size=1,
            count=3,
            remote_stride=10,
            local_stride=2,
            remote_offset=1,
            local_offset=8,
        )
        self.assertRaisesRegex(ValueError, "piece 0", batch.add_pages, remote, local, [-1], [0], 2)
        self.assertRaisesRegex(
            ValueError, "remote_pages", batch.add_pages, remote, local, [0.5], [0], 2
        )
        self.peer.read(batch).wait()
        self.assertEqual(list(local), [60, 61, 10, 11, 0, 1, 40, 50, 1, 0, 11, 0, 21, 0, 0, 0])
        self.assertEqual((len(batch), batch.size), (8, 11))
        frozen = yonder.Batch().add(remote, bytes(4), 0)
        self.assertRaisesRegex(ValueError, "read-only", self.peer.read, frozen)

    def test_atomics_and_mappings(self):
        buffer = self.owner.allocate(8)
        region = self.owner.expose("word", buffer, "read_write")
        remote = self.peer.open("word")
        region.exchange(0, 5)
        self.assertEqual(remote.fetch_add(0, -1), 5)
        self.assertEqual(remote.compare_exchange(0, 4, 9), 4)
        self.assertEqual(buffer.view().cast("Q")[0], 9)
        with remote.map() as mapping:
            self.assertEqual(bool(mapping), not os.environ.get("FI_PROVIDER"), mapping.reason)
            if not mapping:
                return
            view = mapping.view()
        view[0] = 7
        self.assertEqual(region.fetch_add(0, 0), 7)

    def test_callbacks_run_and_other_threads_go_on_during_a_wait(self):
        self.fill_inbox()
        transfer, seen = self.peer.notify("second"), []
        called = threading.Semaphore(0)
        for number in range(2):
            transfer.on_end(
                lambda ended, n=number: (seen.append((n, ended.error)), called.release())
            )
        self.assertFalse(transfer.wait_for(0.01))
        threading.Timer(
            0.05, self.owner.on_notification, [lambda note: note.sender.notify(note.message)]
        ).start()
        transfer.wait(TIMEOUT)
        self.assertTrue(called.acquire(timeout=TIMEOUT) and called.acquire(timeout=TIMEOUT))
        self.assertEqual(seen, [(0, None), (1, None)])
        self.assertEqual(
            [self.user.receive(TIMEOUT).message for _ in range(2)], [b"filler", b"second"]
        )

    def test_asyncio(self):
        async def scene():
            local = bytearray(3)
            await self.share(b"abc", "read").read(local)
            self.assertEqual(local, b"abc")
            self.fill_inbox()
            stuck = self.peer.notify("given up")
            with self.assertRaises(asyncio.TimeoutError):
                await asyncio.wait_for(stuck, 0.02)
            self.assertEqual(stuck.error.code, "cancelled")
            receivers = [asyncio.create_task(self.owner.receive_async()) for _ in range(3)]
            await asyncio.gather(self.peer.notify("a"), self.peer.notify("b"))
            received = {note.message for note in await asyncio.gather(*receivers)}
            self.assertEqual(received, {b"filler", b"a", b"b"})

            orphan = asyncio.create_task(self.owner.receive_async())
            await asyncio.sleep(0)
            self.owner.close()
            with self.assertRaisesRegex(yonder.Error, "closed"):
                await orphan

        asyncio.run(asyncio.wait_for(scene(), TIMEOUT))

    def test_connects_opens_and_atomics_are_awaited_without_threads(self):
        self.owner.expose("word", array.array("Q", [5]), "read_write")

        async def scene():
            peer = await self.user.connect_async(self.owner.address)
            self.assertEqual(peer.identity, self.owner.identity)
            (remote,) = await peer.open_all_async(await peer.regions_async())
            threads = len(os.listdir("/proc/self/task"))
            additions = [remote.fetch_add_async(0, 1) for _ in range(100)]
            self.assertLessEqual(len(os.listdir("/proc/self/task")), threads)
            self.assertEqual(await asyncio.gather(*additions), list(range(5, 105)))
            self.assertEqual(await remote.compare_exchange_async(0, 105, 1), 105)
            self.assertEqual(remote.exchange_async(0, 2).wait(), 1)
            with self.assertRaises(yonder.NotFoundError):
                await peer.open_async("absent")

        asyncio.run(asyncio.wait_for(scene(), TIMEOUT))

    def test_transfers_start_on_a_peer_that_is_still_connecting(self):
        self.owner.expose("data", b"abc")
        local = bytearray(3)
        remote = self.user.connect_async(self.owner.address).early().open_async("data").early()
        remote.read(local, 0).wait()
        self.assertEqual((local, remote.shape), (b"abc", (3,)))

        with socket.create_server(("127.0.0.1", 0)) as silent:
            connecting = self.user.connect_async(f"127.0.0.1:{silent.getsockname()[1]}")
            peer = connecting.early()
            remote = peer.open_async("data").early()
            read = remote.read(local, 0)
            self.assertFalse(peer.connected or read.wait_for(0.01))
            connecting.cancel()
            for call in (read.wait, connecting.wait, lambda: remote.size, lambda: peer.provider):
                self.assertRaisesRegex(yonder.Error, "cancelled", call)

    def test_dropping_every_handle_closes_the_connection(self):
        self.owner.accept()
        self.owner.expose("data", b"abc")
        gc.disable()
        self.addCleanup(gc.enable)
        remote = self.user.connect(self.owner.address).open("data")
        accepted = self.owner.accept()
        remote.close()
        self.assertTrue(accepted.wait_for_disconnect(TIMEOUT))
        self.assertEqual(remote.size, 3)

    def test_ctrl_c_ends_every_wait(self):
        self.addCleanup(
            signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.default_int_handler)
        )
        self.fill_inbox()
        self.owner.accept()
        with socket.create_server(("127.0.0.1", 0)) as silent:
            for wait in [
                self.peer.notify("stuck", timeout=TIMEOUT).wait,
                self.user.receive,
                self.owner.accept,
                self.peer.wait_for_disconnect,
                lambda: self.user.connect(f"127.0.0.1:{silent.getsockname()[1]}", TIMEOUT),
            ]:
                start = time.monotonic()
                with self.assertRaises(KeyboardInterrupt):
                    threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGINT]).start()
                    wait()
                self.assertLess(time.monotonic() - start, TIMEOUT / 2)

    def test_the_log_reaches_a_logger_at_its_level(self):
        logger = logging.getLogger("yonder-test")
        with (
            self.assertLogs(logger, "INFO") as logged,
            yonder.Context("127.0.0.1:0", logger=logger) as context,
        ):
            context.connect(self.owner.address)
        self.assertIn(f"INFO:yonder-test:listening on {context.address}", logged.output)
        self.assertRegex("\n".join(logged.output), f"connected with {self.owner.address}")
        self.assertEqual({record.levelname for record in logged.records}, {"INFO"})
        self.assertNotIn("yonder-log", [thread.name for thread in threading.enumerate()])

        with self.assertNoLogs(logger, "WARNING"):
            yonder.Context("127.0.0.1:0", logger=logger).close()
        with self.assertRaisesRegex(yonder.ArgumentError, "logging.Logger"):
            yonder.Context(logger=print)

    def test_registered_memory_is_read_into(self):
        self.owner.expose("word", b"yonder")
        local = bytearray(6)
        with self.user.register_memory(local):
            self.peer.open("word").read(local).wait()
        self.assertEqual(local, b"yonder")

    def test_the_interpreter_exits_cleanly_with_work_under_way(self):
        script = """
import logging, yonder
quiet = logging.Logger("quiet", logging.DEBUG)
quiet.addHandler(logging.NullHandler())
owner = yonder.Context("127.0.0.1:0", logger=quiet)
owner.expose("data", bytes(2**26))
owner.on_notification(lambda note: note.sender.notify("again"))
user = yonder.Context()
user.on_notification(lambda note: note.sender.notify("again"))
peer = user.connect(owner.address)
peer.notify("go")
peer.open("data").read(bytearray(2**26)).on_end(lambda transfer: None)
"""
        self.check_clean_exit(script)

    def test_the_interpreter_exits_cleanly_with_daemon_threads_inside_calls(self):
        self.check_clean_exit("""
import socket, threading, time, yonder
owner, user = yonder.Context("127.0.0.1:0"), yonder.Context()
owner.expose("data", bytes(2**20))
peer = user.connect(owner.address)
silent = socket.create_server(("127.0.0.1", 0))
def repeat(call):
    while True:
        try:
            call()
        except yonder.Error:
            pass
for call in (
    owner.receive,
    owner.accept,
    lambda: user.connect(f"127.0.0.1:{silent.getsockname()[1]}"),
    lambda: peer.open("data").read(bytearray(2**20)).wait(),
):
    threading.Thread(target=repeat, args=[call], daemon=True).start()
slow_to_finalise = [[] for _ in range(10**6)]
time.sleep(0.1)
""")

    def test_the_interpreter_exits_cleanly_after_a_callback_closed_its_context(self):
        self.check_clean_exit("""
import threading, time, yonder
owner, closed = yonder.Context("127.0.0.1:0"), threading.Event()
def close(note):
    owner.close()
    closed.set()
    while True:
        time.sleep(0.001)
owner.on_notification(close)
slow_to_finalise = [[] for _ in range(10**6)]
yonder.Context().connect(owner.address).notify("close")
closed.wait()
""")

    def check_clean_exit(self, script):
        finished = subprocess.run(
            [sys.executable, "-c", script],
            timeout=TIMEOUT,
            capture_output=True,
            text=True,
            check=False,
        )
        self.assertEqual((finished.returncode, finished.stderr), (0, ""))


if __name__ == "__main__":
    unittest.main()
