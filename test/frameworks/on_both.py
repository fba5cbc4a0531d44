"""Runs a program on Yonder and on the real NIXL."""

import subprocess
import unittest
from pathlib import Path

from vllm_servers import python_on

SETUPS = (("NIXL", "local"), ("Yonder", "local"), ("Yonder", "tcp"))
MARK = "result: "


def report(*parts):
    """For the program. Frameworks print a lot of their own."""
    print(MARK, *parts, sep="", flush=True)


class ProgramTest(unittest.TestCase):
    def results(self, library, path, program, *arguments):
        python, environment = python_on(library, path)
        command = [*python, Path(__file__).with_name("programs") / program, *map(str, arguments)]
        environment["PYTHONPATH"] += f":{Path(__file__).parent}"
        ran = subprocess.run(
            command, env=environment, capture_output=True, text=True, timeout=600, check=False
        )
        self.assertEqual(ran.returncode, 0, ran.stdout[-3000:] + ran.stderr[-6000:])
        self.assertEqual("runs on Yonder" in ran.stdout + ran.stderr, library == "Yonder")
        return [line[len(MARK) :] for line in ran.stdout.splitlines() if line.startswith(MARK)]

    def check_everywhere(self, program, expected):
        for library, path in SETUPS:
            with self.subTest(library=library, path=path):
                self.assertEqual(self.results(library, path, program), expected)
