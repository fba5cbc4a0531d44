"""Help, and what the command line accepts."""

import unittest

from harness import HOST, ProgramTest

# Wrong usage must be found before any connection is tried.
NOWHERE = f"{HOST}:1"


class UsageTest(ProgramTest):
    def assert_misuse(self, pattern, *arguments):
        with self.subTest(arguments):
            self.assert_fails(pattern, *arguments, status=2)

    def test_version(self):
        self.assertRegex(self.yonder("--version").stdout.decode(), r"\Ayonder \d+\.\d+\.\d+\n\Z")

    def test_help_names_every_option(self):
        expected = {
            "serve": "--listen --memory --writable --insecure NAME=FILE",
            "read": "HOST:PORT NAME --offset --length --memory --output --timeout KiB",
            "write": "HOST:PORT NAME --input --offset --memory --timeout KiB",
            "ls": "HOST:PORT --json",
            "stats": "HOST:PORT Prometheus",
            "doctor": "HOST:PORT --json --timeout --listen --insecure YONDER_TOKEN",
            "bench": "--op --memory --piece --pieces --json --cases --seconds --listen",
        }
        overview = self.yonder("--help").stdout.decode()
        for command, options in expected.items():
            self.assertIn(command, overview)
            text = self.yonder(command, "--help").stdout.decode()
            for option in options.split():
                self.assertIn(option, text)

    def test_missing_and_unknown_arguments(self):
        self.assert_misuse("serve, read, write")
        self.assert_misuse("fetch", "fetch")
        self.assert_misuse("NAME.*yonder read --help", "read", NOWHERE)
        self.assert_misuse("--input", "write", NOWHERE, "data")
        self.assert_misuse("--colour", "ls", NOWHERE, "--colour")
        self.assert_misuse("NAME=FILE", "serve")
        self.assert_misuse("--output.*empty", "read", NOWHERE, "data", "--output", "")

    def test_bad_regions_to_serve(self):
        for assignment in ("file", "=file", "name="):
            self.assert_misuse("is not NAME=FILE", "serve", assignment)
        self.assert_misuse("'a' is given twice", "serve", "a=x", "a=y")
        self.assert_misuse("standard input", "serve", "a=-", "b=-")

    def test_bad_addresses(self):
        for address in (HOST, f"{HOST}:65536", "[::1"):
            self.assert_misuse("HOST:PORT|port", "ls", address)

    def test_bad_memory(self):
        for kind in ("gpu", "cuda:x", "cuda:-1"):
            self.assert_misuse(kind, "read", NOWHERE, "data", "--memory", kind)

    def test_bad_timeouts(self):
        for timeout in ("0", "-1", "nan", "inf", "soon", "1,5"):
            self.assert_misuse("--timeout", "read", NOWHERE, "data", f"--timeout={timeout}")

    def test_bad_sizes(self):
        for size in ("k", "-1", "4kk", "4x", "1,000", "1e3", "0x", "0x1k", "1.2.3", ".", "4 4"):
            self.assert_misuse("is not a size", "read", NOWHERE, "data", f"--length={size}")
        for size in ("18446744073709551616", "16384P", "0x10000000000000000"):
            self.assert_misuse("64 bits", "read", NOWHERE, "data", "--offset", size)
        for size in ("1.5", "0.1k"):
            self.assert_misuse("whole number", "read", NOWHERE, "data", "--offset", size)

    def test_sizes_as_people_type_them(self):
        sizes = {
            "010": 10,
            "7B": 7,
            "0x1000": 4096,
            "0XfF": 255,
            "4k": 4096,
            "4K": 4096,
            "4Ki": 4096,
            " 4 KiB ": 4096,
            "4kB": 4000,
            "4KB": 4000,
            ".5M": 2**19,
            "64MiB": 2**26,
            "1.1GB": 1_100_000_000,
            "1.5G": 3 * 2**29,
            "2t": 2**41,
            "18446744073709551615": 2**64 - 1,
        }
        address = self.serve_bytes(b"x").address
        for text, value in sizes.items():
            with self.subTest(text):
                self.assert_fails(f"offset {value} is", "read", address, "data", "--offset", text)

    def test_bad_benches(self):
        self.assert_misuse("neither read nor write", "bench", "--op", "copy")
        self.assert_misuse("at least 1 byte", "bench", "--piece", "0")
        self.assert_misuse("--piece", "bench", "--pieces", "5")
        self.assert_misuse("positive count", "bench", "--piece", "8", "--pieces", "0")
        self.assert_misuse("at most", "bench", "--piece", "1P", "--pieces", "1M")
        self.assert_misuse("no case 'fast'", "bench", "--cases", "fast")
        self.assert_misuse("excludes", "bench", "--cases", "8B", "--piece", "8")
        self.assert_misuse("excludes", "bench", NOWHERE, "--listen", NOWHERE)

    def test_bad_doctors(self):
        self.assert_misuse("excludes", "doctor", NOWHERE, "--listen", NOWHERE)
        self.assert_misuse("excludes", "doctor", "--json", "--listen", NOWHERE)
        self.assert_misuse("requires", "doctor", "--insecure")
        self.assert_misuse("requires", "doctor", "--timeout", "1")
        self.assert_misuse("HOST:PORT|port", "doctor", HOST)
        self.assert_misuse("HOST:PORT|port", "doctor", "--listen", HOST)

    def test_a_mistake_cannot_drive_the_terminal(self):
        self.assert_misuse(r"\\x1b\[2J", "\x1b[2J")


if __name__ == "__main__":
    unittest.main()
