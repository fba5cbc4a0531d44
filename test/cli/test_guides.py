"""The programs of docs/cluster.md and docs/new-hardware.md, between two network namespaces."""

import importlib.util
import os
import re
import signal
import subprocess
import sys
import unittest

from harness import APPS, SOURCE, TIMEOUT, ProgramTest, environment

OWNER, INITIATOR = "192.0.2.1", "192.0.2.2"
NEW_NAMESPACES = ["unshare", "--map-root-user", "--net"]
VETH_PAIR = "ip link add near type veth peer name far"
# Keeps a namespace alive, and says that it is there.
HOLDER = ["sh", "-c", "echo && exec cat"]

os.environ.update(
    PATH=f"{APPS}:{os.environ['PATH']}:/usr/sbin:/sbin",
    YONDER_TOKEN="a test's token",
    # The two namespaces are on one host, where Yonder would bypass the network.
    YONDER_LOCAL="off",
)


def inside(holder):
    return ["nsenter", f"--target={holder.pid}", "--user", "--net", "--preserve-credentials"]


class TwoHostsTest(ProgramTest):
    """`on_owner` and `on_initiator` are prefixes that run a command on one of the two hosts."""

    def setUp(self):
        super().setUp()
        probe = [*NEW_NAMESPACES, *VETH_PAIR.split()]
        if subprocess.call(probe, stderr=subprocess.DEVNULL) != 0:
            self.skipTest("this machine allows no network namespaces with a veth pair")
        first = self.hold(*NEW_NAMESPACES)
        second = self.hold(*inside(first), "unshare", "--net")
        self.on_owner, self.on_initiator = inside(first), inside(second)
        self.run_program(*self.on_owner, *VETH_PAIR.split(), "netns", second.pid)
        ends = (self.on_owner, "near", OWNER), (self.on_initiator, "far", INITIATOR)
        for host, link, address in ends:
            steps = f"link set lo up\naddress add {address}/24 dev {link}\nlink set {link} up\n"
            self.run_program(*host, "ip", "-batch", "-", input=steps.encode())
        self.wait_until(
            lambda: all("state UP" in self.output_of(*host, "ip", "link") for host, _, _ in ends)
        )

    def hold(self, *prefix):
        holder = self.start(*prefix, *HOLDER, stdin=subprocess.PIPE)
        self.assertEqual(holder.stdout.readline(), b"\n")
        return holder

    def output_of(self, *command, **options):
        return self.run_program(*command, **options).stdout.decode()

    def start_owner(self, *command, **options):
        """It gets a process group of its own, as in a terminal."""
        owner = self.start(*self.on_owner, *command, start_new_session=True, **options)
        self.addCleanup(lambda: owner.poll() is None and os.killpg(owner.pid, signal.SIGKILL))
        return self.await_listening(owner)

    def listening_ports(self):
        sockets = self.output_of(*self.on_owner, "ss", "--no-header", "-ltn")
        return {int(line.split()[3].rpartition(":")[2]) for line in sockets.splitlines()}

    def assert_ctrl_c_ends(self, owner):
        os.killpg(owner.pid, signal.SIGINT)
        _, complaints = owner.communicate(timeout=TIMEOUT)
        self.assertNotIn(b"Traceback", complaints)
        self.assertEqual(self.listening_ports(), set())

    def test_cluster_read(self):
        if not importlib.util.find_spec("yonder"):
            self.skipTest("the build has no Python package")
        program = [sys.executable, SOURCE / "python/examples/cluster_read.py"]
        owner = self.start_owner(*program, "owner", "0.0.0.0:7471")
        self.assertEqual(owner.address, f"{OWNER}:7471")

        reader = [*self.on_initiator, *program, "reader", owner.address]
        self.assertRegex(self.output_of(*reader), r"\Aread 67108864 bytes: direct over tcp")
        ports = self.listening_ports()
        self.assertGreater(len(ports), 1)
        self.assertLessEqual(ports, set(range(7471, 7488)))

        stranger = self.run_program(*reader, env=environment(YONDER_TOKEN="another"), status=1)
        self.assertIn("the tokens differ", stranger.stderr)
        metrics = self.output_of(*self.on_initiator, "yonder", "stats", owner.address)
        self.assertRegex(metrics, r'yonder_errors_total\{role="owner",code="authentication_failed')
        self.assert_ctrl_c_ends(owner)

    def test_first_run(self):
        script = SOURCE / "apps/first_run.sh"
        # With one provider, `yonder doctor` has fewer trials to make.
        settings = environment(FI_PROVIDER="tcp")
        owner = self.start_owner(script, "owner", OWNER, env=settings)
        self.assertRegex(owner.preamble, r"read tcp, host +ok +direct over tcp")
        self.wait_until(lambda: self.listening_ports() >= {7470, 7471})

        small = ["--memory=host", "--cases=8,16x4KiB", "--seconds=0.01", "--working-set=1MiB"]
        report = self.output_of(
            *self.on_initiator, script, "initiator", OWNER, *small, env=settings
        )
        self.assertRegex(report, r"default +host - host +read(, write)? +ok +direct over tcp")
        self.assertIn("0 of 16 trials failed", report)
        self.assertEqual(
            re.findall(r"(?m)^(\w+), host memory, provider tcp", report), ["read", "write"]
        )
        self.assertEqual(len(re.findall(r"(?m)^(8B|16x4KiB) .* plain [\d.]+x", report)), 4)
        self.assertEqual(report.count("All checked bytes were right."), 2)
        self.assert_ctrl_c_ends(owner)


if __name__ == "__main__":
    unittest.main()
