"""The bench's output and its owner. No test depends on how fast anything is."""

import signal
import unittest
from pathlib import Path

from harness import HOST, MIB, PROVIDER, TIMEOUT, YONDER, ProgramTest

QUICK = ("--seconds", "0.01", "--working-set", "1MiB")


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


class BenchTest(ProgramTest):
    def start_owner(self):
        return self.await_listening(self.start(YONDER, "bench", "--listen", f"{HOST}:0"))

    def bench(self, *arguments, memory="host"):
        return self.yonder_json("bench", *QUICK, "--memory", memory, *arguments)

    def assert_consistent(self, case):
        for timing in (case, *case["references"].values()):
            self.assertGreaterEqual(timing["samples"], 3)
            self.assertTrue(0 < timing["p50_us"] <= timing["p99_us"] <= timing["max_us"], timing)
            self.assertGreaterEqual(timing["spread"], 0)
            self.assertAlmostEqual(timing["gb_per_s"], timing["bytes"] / timing["p50_us"] / 1000)
        for reference in case["references"].values():
            if case["bytes"]:
                self.assertAlmostEqual(reference["ratio"], case["gb_per_s"] / reference["gb_per_s"])

    def test_one_shape_is_one_object(self):
        for operation in ("read", "write"):
            result = self.bench("--op", operation, "--piece", 577, "--pieces", "1k")
            self.assert_consistent(result)
            self.assertEqual((result["format_version"], result["op"]), (1, operation))
            self.assertEqual((result["piece"], result["pieces"]), (577, 1000))
            self.assertEqual(result["bytes"], 577_000)
            self.assertIn(result["path"], ("direct", "packed") if PROVIDER else ("local",))
            self.assertEqual(set(result["references"]), {"plain", "copy", "contiguous"})

    def test_each_kind_of_case(self):
        references = {
            "8B": {"plain", "copy"},
            "5MiB": {"plain", "copy"},
            "64x16KiB": {"plain", "copy", "contiguous"},
            "tensors": {"round_trip", "registration"},
            "under-load": {"idle"},
        }
        for operation in ("read", "write"):
            cases = self.bench("--op", operation, "--cases", "8,5M,64x16k,8B,tensors,under-load")
            found = {case["name"]: set(case["references"]) for case in cases["cases"]}
            self.assertEqual(list(found.items()), list(references.items()))
            for case in cases["cases"]:
                self.assert_consistent(case)

    def test_pieces_across_regions(self):
        (case,) = self.bench("--cases", "regions")["cases"]
        self.assert_consistent(case)
        self.assertEqual((case["regions"], case["pieces"]), (101, 101_000))

    def test_the_working_set(self):
        self.assertEqual(self.bench("--piece", "4k")["working_set"], MIB)
        reusing = self.yonder_json(
            "bench", "--piece", "4k", "--seconds", "0.01", "--working-set", 0
        )
        self.assertEqual(reusing["working_set"], 4096)

    def test_device_memory_is_compared_with_host_memory(self):
        for operation in ("read", "write"):
            result = self.bench("--op", operation, "--piece", "1M", memory="sim")
            self.assert_consistent(result)
            self.assertEqual((result["memory"], result["simulated"]), ("sim", True))
            self.assertIn("host", result["references"])
            if result["path"] == "staged":
                for size in result["staging_bytes"].values():
                    self.assertTrue(0 < size <= 256 * MIB, size)

    def test_the_table(self):
        table = self.yonder("bench", *QUICK, "--memory", "sim", "--cases", "4k,16x64").stdout
        self.assertRegex(table, rb"\Aread, sim \(simulated\) memory")
        self.assertRegex(table, rb"CASE +GB/s +P50 us +P99 us +SPREAD +PATH")
        self.assertRegex(table, rb"\n4KiB( +[\d.]+){4}% +\w+ +plain [\d.]+x, copy [\d.]+x")
        self.assertRegex(table, rb"\n16x64B .* contiguous [\d.]+x")

    def test_a_separate_owner_serves_one_run_after_another(self):
        owner = self.start_owner()
        self.yonder("ls", owner.address)
        for operation in ("write", "read"):
            self.assert_consistent(self.bench(owner.address, "--op", operation, "--piece", "4k"))
        owner.send_signal(signal.SIGINT)
        self.assertEqual(owner.wait(TIMEOUT), 0)
        self.assertEqual(owner.stderr.read(), b"")

    def test_an_owner_that_is_no_bench(self):
        address = self.serve_bytes(b"x").address
        self.assert_fails("yonder bench --listen", "bench", address, "--piece", 8)

    def test_its_own_owner_ends_with_it(self):
        for number in (signal.SIGINT, signal.SIGKILL):
            bench = self.start(YONDER, "bench", "--piece", 8, "--working-set", 0, "--seconds", 100)
            self.assertIn(b"memory", bench.stdout.readline())
            children = Path(f"/proc/{bench.pid}/task/{bench.pid}/children")
            if not children.exists():
                self.skipTest("this kernel does not list a process's children")
            (owner,) = children.read_text().split()
            bench.send_signal(number)
            self.assertEqual(bench.wait(TIMEOUT), -number)
            self.wait_until(lambda owner=owner: not is_running(owner))


if __name__ == "__main__":
    unittest.main()
