"""Runs the programs as a user would, on the provider that FI_PROVIDER names."""

import json
import os
import random
import secrets
import select
import signal
import subprocess
import tempfile
import time
import unittest
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2]
APPS = Path(os.environ.get("YONDER_APPS", SOURCE / "build/apps")).resolve()
YONDER = APPS / "yonder"
HOST = os.environ.get("YONDER_TEST_HOST", "127.0.0.1")
PROVIDER = os.environ.get("FI_PROVIDER", "")
TIMEOUT = 120
MIB = 2**20

if not PROVIDER:
    # To libfabric, an empty list admits nothing.
    os.environ.pop("FI_PROVIDER", None)
if not HOST.startswith("127."):
    os.environ.setdefault("YONDER_TOKEN", secrets.token_hex())


def random_bytes(size, seed=0):
    return random.Random(seed).randbytes(size)


def environment(**changes):
    """This process's, where None removes a variable."""
    return {name: value for name, value in (os.environ | changes).items() if value is not None}


def words(command):
    return [word if isinstance(word, bytes) else str(word) for word in command]


class ProgramTest(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def file(self, name, contents):
        path = self.folder / name
        path.write_bytes(contents)
        return path

    def file_names(self):
        return sorted(path.name for path in self.folder.iterdir())

    def run_program(self, *command, status=0, **options):
        options.setdefault("stdout", subprocess.PIPE)
        options.setdefault("stderr", subprocess.PIPE)
        if "input" not in options:
            options.setdefault("stdin", subprocess.DEVNULL)
        finished = subprocess.run(
            words(command), cwd=self.folder, timeout=TIMEOUT, check=False, **options
        )
        finished.stderr = (finished.stderr or b"").decode()
        self.assertEqual(finished.returncode, status, finished.stderr)
        return finished

    def yonder(self, *arguments, **options):
        return self.run_program(YONDER, *arguments, **options)

    def yonder_json(self, *arguments, **options):
        return json.loads(self.yonder(*arguments, "--json", **options).stdout)

    def assert_fails(self, pattern, *arguments, status=1, **options):
        """The tool says what is wrong in one line, and prints nothing else."""
        finished = self.yonder(*arguments, status=status, **options)
        self.assertRegex(finished.stderr, pattern)
        self.assertRegex(finished.stderr, r"\Ayonder: [^\n]+\n\Z")
        self.assertFalse(finished.stdout)

    def start(self, *command, **options):
        options.setdefault("stdin", subprocess.DEVNULL)
        options.setdefault("stdout", subprocess.PIPE)
        options.setdefault("stderr", subprocess.PIPE)
        process = subprocess.Popen(words(command), cwd=self.folder, bufsize=0, **options)
        self.addCleanup(self.stop, process)
        return process

    @staticmethod
    def stop(process):
        with process:
            process.send_signal(signal.SIGCONT)
            process.terminate()
            try:
                process.wait(TIMEOUT)
            finally:
                process.kill()

    def await_listening(self, process):
        """Gives the process an `address`, and its earlier output as `preamble`."""
        process.preamble = ""
        while select.select([process.stdout], [], [], TIMEOUT)[0]:
            line = process.stdout.readline().decode()
            if not line:
                self.fail(f"it ended without listening: {process.stderr.read().decode()}")
            if line.startswith("listening on "):
                process.address = line.removeprefix("listening on ").strip()
                return process
            process.preamble += line
        self.fail("it did not start to listen")

    def serve(self, *arguments, memory="host", **options):
        command = [YONDER, "serve", "--listen", f"{HOST}:0", "--memory", memory, *arguments]
        return self.await_listening(self.start(*command, **options))

    def serve_bytes(self, contents, *arguments, **options):
        """As the region "data"."""
        self.file("source", contents)
        return self.serve("data=source", *arguments, **options)

    def wait_until(self, condition):
        deadline = time.monotonic() + TIMEOUT
        while not condition():
            self.assertLess(time.monotonic(), deadline, "the condition never came true")
            time.sleep(0.001)

    def assert_same_bytes(self, found, expected):
        """Without assertEqual's attempt to show megabytes."""
        self.assertEqual(len(found), len(expected))
        self.assertTrue(found == expected, "the bytes differ")
