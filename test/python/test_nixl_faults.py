"""yonder.nixl with wrong calls, and with peers that freeze, die or lie on another host."""

import os
import pickle
import re
import signal
import subprocess
import sys
import time
import unittest
from pathlib import Path
from unittest import mock

from agents import SIZE, AgentTest, finish, pattern, register, until, whole
from pair import TIMEOUT, require

import yonder

STRICT = Path(yonder.__file__).parents[2] / "test/strict"


class WrongCallTest(AgentTest):
    def setUp(self):
        super().setUp()
        self.theirs = pattern(2)
        self.owner = self.make_agent("owner", self.theirs)
        self.metadata = self.owner.get_agent_metadata()
        self.agent.add_remote_agent(self.metadata)

    def assert_refuses(self, kind, words, call, *arguments):
        with self.subTest(words), self.assertRaisesRegex(getattr(self.nixl, kind), words):
            call(*arguments)

    def test_storage_and_device_side_calls_are_refused_by_name(self):
        agent, config = self.agent, self.nixl.nixl_agent_config
        for words, call, *arguments in (
            ("'POSIX'", agent.create_backend, "POSIX"),
            ("'GDS'", self.nixl.nixl_agent, "x", config(backends=["UCX", "GDS"])),
            ("'OBJ'", agent.register_memory, [(1, 1, 0, "")], "DRAM", ["OBJ"]),
            ("FILE_SEG", agent.register_memory, [(0, 8, 3, "")], "FILE"),
            ("FILE_SEG", agent.prep_xfer_dlist, "user", [(0, 8, 3)], "FILE"),
            ("query_memory", agent.query_memory, [], "UCX"),
            ("prep_mem_view", agent.prep_mem_view, None),
            ("get_remote_descs", agent.get_remote_descs, []),
            ("etcd", agent.send_local_metadata),
        ):
            self.assert_refuses("nixlNotSupportedError", words, call, *arguments)

    def test_foreign_and_damaged_metadata_and_lists(self):
        add, load = self.agent.add_remote_agent, self.agent.deserialize_descs
        for words, call, argument in (
            ("real NIXL agent", add, b"nixlSerDes|Agent\x01\0\0\0\0\0\0\0a|"),
            ("no agent's metadata", add, b""),
            ("damaged", add, self.metadata[:-9]),
            ("damaged", add, self.metadata.replace(b'"version":', b'"version":-')),
            ("real NIXL", load, b"cnixl_cu13._bindings\nnixlXferDList\n."),
            ("no descriptor list", load, pickle.dumps(os.getpid)),
            ("damaged", load, b"\x80"),
        ):
            self.assert_refuses("nixlMismatchError", words, call, argument)
        self.assert_refuses(
            "nixlInvalidParamError", "own name", add, self.agent.get_agent_metadata()
        )

    def test_wrong_indices_are_refused_whether_or_not_the_connection_is_ready(self):
        ours, theirs = self.ours.ctypes.data, self.theirs.ctypes.data
        local = self.agent.prep_xfer_dlist("", [(ours, 8, 0), (ours + 8, 16, 0)], "DRAM")
        process, metadata, descs = self.start_owner(3)
        for is_frozen in (False, True):
            if is_frozen:
                process.send_signal(signal.SIGSTOP)
                self.agent.add_remote_agent(metadata)
            address = descs[0][0] if is_frozen else theirs
            remote = self.agent.prep_xfer_dlist("owner", [(address, 8, 0)], "DRAM")
            if not is_frozen:
                finish(self.agent, self.agent.make_prepped_xfer("READ", local, [0], remote, [0]))
            for words, *sides in (
                ("index 2 is outside", local, [2], remote, [0]),
                ("index -1 is outside", local, [0], remote, [-1]),
                ("16|differ", local, [1], remote, [0]),
                ("2", local, [0, 0], remote, [0]),
                ("no indices", local, [], remote, []),
                ("NIXL_INIT_AGENT", remote, [0], local, [0]),
            ):
                self.assert_refuses(
                    "nixlInvalidParamError", words, self.agent.make_prepped_xfer, "READ", *sides
                )

    def test_memory_that_is_not_registered(self):
        beyond = [(self.theirs.ctypes.data + 1, SIZE, 0)]
        huge = self.numpy.array([[self.ours.ctypes.data, 8, 0, 2**63, 3]], "uint64")
        for words, call, *arguments in (
            ("descriptor 0, .* agent 'owner'", self.one_off, "READ", whole(self.ours), beyond),
            ("this agent's", self.agent.prep_xfer_dlist, "", whole(self.theirs), "DRAM"),
            ("this agent's", self.agent.prep_xfer_dlist, "", huge, "DRAM"),
            ("no VRAM_SEG", self.agent.prep_xfer_dlist, "", whole(self.ours), "VRAM"),
            ("'nobody' has not been added", self.agent.send_notif, "nobody", b""),
        ):
            self.assert_refuses("nixlNotFoundError", words, call, *arguments)

    def test_a_registration_that_fails_leaves_nothing(self):
        good = pattern(3)
        descs = [(*whole(good)[0], ""), (4096, 8, 0, "")]
        self.assert_refuses(
            "nixlBackendError", "8 bytes at 0x1000", self.agent.register_memory, descs, "DRAM"
        )
        self.assertIn("\nyonder_regions 1\n", self.agent.context.metrics())

    def test_a_handle_does_not_outlive_its_memory_or_its_agent(self):
        plain = self.agent = self.make_agent("plain", self.ours)
        plain.add_remote_agent(self.metadata)
        spare, late = pattern(3), pattern(4)
        registered = register(plain, spare), register(self.owner, late)
        plain.add_remote_agent(self.owner.get_agent_metadata())
        pairs = (spare, self.theirs), (self.ours, late), (self.ours, self.theirs)
        handles = [self.one_off("READ", whole(ours), whole(theirs)) for ours, theirs in pairs]
        self.assert_refuses(
            "nixlNotPostedError", "not been posted", plain.check_xfer_state, handles[0]
        )
        for handle in handles:
            finish(plain, handle)
        self.assert_refuses(
            "nixlNoTelemetryError", "capture_telemetry", plain.get_xfer_telemetry, handle
        )
        plain.deregister_memory(registered[0])
        self.assert_refuses("nixlNotFoundError", "deregistered", plain.transfer, handles[0])
        self.owner.deregister_memory(registered[1])
        self.assert_refuses("nixlNotFoundError", "closed", finish, plain, handles[1])
        finish(plain, handles[2])
        plain.remove_remote_agent("owner")
        self.assert_refuses("nixlNotFoundError", "removed", plain.transfer, handles[2])
        plain.release_xfer_handle(handles[2])
        self.assert_refuses("nixlInvalidParamError", "released", plain.transfer, handles[2])


class NicTest(AgentTest):
    def test_old_lists_and_handles_keep_no_memory_pinned(self):
        """Memory that came to lie at the same address would otherwise get the old pages."""
        if not any(STRICT.glob("*.so")):
            self.skipTest("the strict provider has not been built")
        nic = {
            "FI_PROVIDER": "strict",
            "FI_PROVIDER_PATH": str(STRICT),
            "FI_STRICT_PROFILE": "verbs",
        }
        if os.environ.get("FI_PROVIDER") != "strict":
            subprocess.run([sys.executable, __file__, "NicTest"], env=os.environ | nic, check=True)
            return

        def registered_bytes():
            found = re.findall(
                r"(?m)^yonder_registered_bytes\S* (\d+)", self.agent.context.metrics()
            )
            return sum(map(int, found))

        _, metadata, theirs = self.start_owner(2)
        self.agent.make_connection(self.agent.add_remote_agent(metadata))
        before, spare = registered_bytes(), pattern(3)
        registered = register(self.agent, spare)
        local = self.agent.prep_xfer_dlist("", whole(spare), "DRAM")
        remote = self.agent.prep_xfer_dlist("owner", theirs, "DRAM")
        handles = [self.agent.make_prepped_xfer("READ", local, [0], remote, [0])]
        handles.append(self.one_off("READ", whole(spare), theirs))
        for handle in handles:
            finish(self.agent, handle)
        self.assertGreater(registered_bytes(), before + SIZE)
        self.agent.deregister_memory(registered)
        until(lambda: registered_bytes() < before + SIZE)
        self.assertEqual(self.agent.get_xfer_telemetry(handle).totalBytes, SIZE)


class PeerTest(AgentTest):
    def test_no_call_waits_for_a_frozen_agent(self):
        process, metadata, theirs = self.start_owner(2)
        process.send_signal(signal.SIGSTOP)
        self.agent.add_remote_agent(metadata)
        local = self.agent.prep_xfer_dlist("", whole(self.ours), "DRAM")
        remote = self.agent.prep_xfer_dlist("owner", theirs, "DRAM")
        handle = self.agent.make_prepped_xfer("READ", local, [0], remote, [0], b"read")
        self.agent.send_notif("owner", b"hello")
        self.assertEqual(
            (self.agent.transfer(handle), self.agent.check_xfer_state(handle)), ("PROC",) * 2
        )
        self.assertRaises(self.nixl.nixlRepostActiveError, self.agent.transfer, handle)
        released = self.one_off("WRITE", whole(self.ours), theirs)
        self.agent.transfer(released)
        released.release()
        process.send_signal(signal.SIGCONT)
        until(lambda: self.agent.check_xfer_state(handle) == "DONE")
        self.assert_same(self.ours, pattern(2))

    def test_no_byte_lands_after_a_release_or_a_deregistration(self):
        large = self.numpy.zeros(64 * SIZE, "uint8")
        _, metadata, theirs = self.start_owner(2, large.nbytes)
        self.agent.add_remote_agent(metadata)
        registered = register(self.agent, large)
        finish(self.agent, self.one_off("READ", whole(large), theirs))
        for end in (
            self.agent.release_xfer_handle,
            lambda _: self.agent.deregister_memory(registered),
        ):
            handle = self.one_off("READ", whole(large), theirs)
            self.agent.transfer(handle)
            end(handle)
            self.assertIn("\nyonder_pending_transfers 0\n", self.agent.context.metrics())
            large[:] = 0
            time.sleep(0.05)
            self.assertFalse(large.any())

    def test_a_dead_agent_is_forgotten_and_a_restarted_one_is_added_again(self):
        for seed, is_noticed in enumerate([True, False, True]):
            process, metadata, theirs = self.start_owner(seed)
            self.agent.add_remote_agent(metadata)
            handle = self.one_off("READ", whole(self.ours), theirs, b"read")
            finish(self.agent, handle)
            self.assert_same(self.ours, pattern(seed))
            process.kill()
            process.wait()
            if is_noticed:
                handle = handle if seed else self.one_off("READ", whole(self.ours), theirs, b"read")
                self.assertRaises(self.nixl.nixlRemoteDisconnectError, finish, self.agent, handle)
                self.assertFalse(self.agent.check_remote_metadata("owner"))

    def test_an_agent_that_was_only_paused_is_reached_again(self):
        with mock.patch.dict(os.environ, YONDER_PEER_TIMEOUT="0.3"):
            self.agent = self.make_agent("impatient", self.ours)
        process, metadata, theirs = self.start_owner(2)
        self.agent.add_remote_agent(metadata)
        local = self.agent.prep_xfer_dlist("", whole(self.ours), "DRAM")
        remote = self.agent.prep_xfer_dlist("owner", theirs, "DRAM")
        for _ in range(2):
            self.ours[:] = 0
            finish(self.agent, self.agent.make_prepped_xfer("READ", local, [0], remote, [0]))
            self.assert_same(self.ours, pattern(2))
            process.send_signal(signal.SIGSTOP)
            until(lambda: 'yonder_peers{state="connected"} 0' in self.agent.context.metrics())
            process.send_signal(signal.SIGCONT)


class TwoHostsTest(unittest.TestCase):
    def read_across(self, **tokens):
        """Each agent has a network namespace of its own, and a veth pair joins the two."""
        require("numpy")
        script = Path(__file__).with_name("two_hosts.py")
        inside = ["unshare", "--map-root-user", "--net"]
        path = os.environ | {"PATH": os.environ["PATH"] + ":/usr/sbin:/sbin"}
        probe = [*inside, "ip", "link", "add", "near", "type", "veth", "peer", "name", "far"]
        if subprocess.call(probe, env=path, stderr=subprocess.DEVNULL) != 0:
            self.skipTest("this machine allows no network namespaces with a veth pair")
        command = [*inside, sys.executable, script, tokens.get("user", ""), tokens.get("owner", "")]
        return subprocess.check_output(command, env=path, text=True, timeout=TIMEOUT)

    def test_a_token_is_all_that_they_need(self):
        self.assertEqual(self.read_across(user="t", owner="t"), "read from 192.0.2.2\n")

    def test_a_missing_token_is_named(self):
        for tokens in {}, {"user": "t"}, {"owner": "t"}:
            with self.subTest(tokens):
                self.assertRegex(self.read_across(**tokens), "^nixl.*Error: .*YONDER_TOKEN")


if __name__ == "__main__":
    unittest.main()
