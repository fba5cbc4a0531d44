"""What operators and profilers see."""

import re
import unittest

from harness import APPS, HOST, ProgramTest, environment

RECORDER = APPS.parent / "test/cli/libnvtx_recorder.so"


class StatsTest(ProgramTest):
    def served_bytes(self, address):
        text = self.yonder("stats", address).stdout.decode()
        return sum(
            map(int, re.findall(r'(?m)^yonder_bytes_total\{role="owner".*"read"\} (\d+)$', text))
        )

    def test_an_owner_shows_what_was_read_from_it(self):
        address = self.serve_bytes(b"0123456789").address
        self.assertEqual(self.served_bytes(address), 0)
        self.yonder("read", address, "data", "--length", 7)
        self.wait_until(lambda: self.served_bytes(address) == 7)

    def test_an_address_where_nothing_listens(self):
        self.assert_fails("connection_refused", "stats", f"{HOST}:1")

    @unittest.skipUnless(RECORDER.exists(), "Yonder was built without NVTX's headers")
    def test_a_profiler_gets_a_range_for_each_transfer(self):
        address = self.serve_bytes(b"0123456789").address
        profiled = environment(NVTX_INJECTION64_PATH=str(RECORDER))
        events = self.yonder("read", address, "data", "--memory", "host", env=profiled).stderr
        self.assertIn("domain yonder\nstart read 10\nend 10\n", events)


if __name__ == "__main__":
    unittest.main()
