"""A process of the release and one of today's read from and write to each other."""

import json
import os
import sys
import unittest
from pathlib import Path

from harness import APPS, PROVIDER, TIMEOUT, ProgramTest, environment

PEER = (sys.executable, "-B", Path(__file__).with_name("peer.py"))
TODAY = APPS.parent
RELEASE = Path(os.environ["YONDER_RELEASE"]).resolve() / "build"
MEMORIES = os.environ.get("YONDER_TEST_MEMORY", "host,sim").split(",")


def using(build):
    return environment(PYTHONPATH=str(build / "python"), LD_LIBRARY_PATH=str(build / "lib"))


class PeerTest(ProgramTest):
    def converse(self, listener_build, dialer_build):
        for memory in MEMORIES:
            with self.subTest(memory=memory):
                listener = self.await_listening(
                    self.start(*PEER, memory, env=using(listener_build))
                )
                dialer = self.run_program(*PEER, memory, listener.address, env=using(dialer_build))
                output, complaints = listener.communicate(timeout=TIMEOUT)
                self.assertEqual(listener.returncode, 0, complaints.decode())
                self.check_report(json.loads(output), listener_build)
                self.check_report(json.loads(dialer.stdout), dialer_build)

    def check_report(self, report, build):
        self.assertEqual(Path(report["library"]).parent, build / "lib")
        # A pair that silently lost the local path would still move the right bytes.
        self.assertEqual(report["routes"]["read"] == "local", not PROVIDER, report)

    def test_the_release_listens(self):
        self.converse(RELEASE, TODAY)

    def test_the_release_dials(self):
        self.converse(TODAY, RELEASE)


if __name__ == "__main__":
    unittest.main()
