"""serve, read, write and ls when all goes well."""

import os
import pty
import signal
import subprocess
import unittest

from harness import MIB, PROVIDER, TIMEOUT, YONDER, ProgramTest, environment, random_bytes

MEMORIES = ("host", "sim", "auto")
# More than the two chunks that read and write hold, and no multiple of anything.
SEVERAL_CHUNKS = 65 * MIB + 13


class ReadWriteTest(ProgramTest):
    def test_every_pairing_of_memory(self):
        for owner_memory in MEMORIES:
            expected = bytearray(random_bytes(100_003))
            address = self.serve_bytes(expected, "--writable", memory=owner_memory).address
            for seed, memory in enumerate(MEMORIES, start=1):
                with self.subTest(owner=owner_memory, initiator=memory):
                    expected[7:50_008] = patch = random_bytes(50_001, seed)
                    target = (address, "data", "--memory", memory)
                    self.yonder("write", *target, "--input", "-", "--offset", 7, input=patch)
                    self.assert_same_bytes(self.yonder("read", *target).stdout, expected)

    def test_several_chunks(self):
        address = self.serve_bytes(bytes(SEVERAL_CHUNKS), "--writable", memory="sim").address
        from_file, from_pipe = random_bytes(SEVERAL_CHUNKS, 1), random_bytes(SEVERAL_CHUNKS, 2)
        self.file("new", from_file)
        self.yonder("write", address, "data", "--input", "new", "--memory", "host")
        found = self.yonder("read", address, "data", "--memory", "sim").stdout
        self.assert_same_bytes(found, from_file)
        self.yonder("write", address, "data", "--input", "-", "--memory", "sim", input=from_pipe)
        found = self.yonder("read", address, "data", "--memory", "host").stdout
        self.assert_same_bytes(found, from_pipe)

    @unittest.skipUnless(os.environ.get("YONDER_TEST_LARGE"), "set YONDER_TEST_LARGE: takes 5 GiB")
    def test_past_4_gib(self):
        with open(self.folder / "large", "wb") as large:
            large.seek(2**32 + 5)
            large.write(b"beyond")
        address = self.serve("data=large", "--writable").address
        reader = self.start(YONDER, "read", address, "data")
        self.run_program("cmp", "-", "large", stdin=reader.stdout)
        self.yonder("write", address, "data", "--input", "-", "--offset", 2**32 - 1, input=b"edge")
        found = self.yonder("read", address, "data", "--offset", "4G").stdout
        self.assertEqual(found, b"dge\0\0beyond")

    def test_ranges(self):
        address = self.serve_bytes(b"0123456789").address
        for options, expected in {
            "--offset 3": b"3456789",
            "--length 3": b"012",
            "--offset 8 --length 2": b"89",
            "--offset 10": b"",
            "--length 0": b"",
        }.items():
            self.assertEqual(
                self.yonder("read", address, "data", *options.split()).stdout, expected
            )

    def test_empty_regions_and_files(self):
        for memory in ("host", "sim"):
            address = self.serve_bytes(b"", "--writable", memory=memory).address
            self.yonder("write", address, "data", "--input", "source", "--memory", memory)
            self.yonder("read", address, "data", "--output", memory, "--memory", memory)
            self.assertEqual((self.folder / memory).read_bytes(), b"")

    def test_the_served_file_never_changes(self):
        server = self.serve_bytes(b"before", "--writable")
        self.yonder("write", server.address, "data", "--input", "-", input=b"after!")
        self.stop(server)
        self.assertEqual((self.folder / "source").read_bytes(), b"before")

    def test_provider_path_and_rate_go_to_standard_error(self):
        address = self.serve_bytes(random_bytes(4096), memory="sim").address
        report = self.yonder("read", address, "data", "--memory", "sim").stderr
        self.assertRegex(report, rf"\Aread 4 KiB in .*B/s\); provider {PROVIDER}.*; path \w+.*\n\Z")
        self.assertIn("sim (simulated) here, sim (simulated) there", report)

    def test_a_terminal_gets_a_progress_bar(self):
        address = self.serve_bytes(random_bytes(4096)).address
        screen, terminal = pty.openpty()
        self.addCleanup(os.close, screen)
        self.addCleanup(os.close, terminal)
        self.yonder("read", address, "data", stderr=terminal, env=environment(TERM="xterm"))
        shown = b""
        while not shown.endswith(b"\n"):
            shown += os.read(screen, 4096)
        self.assertRegex(shown.decode(), r"% \[[#-]+\] .* of 4 KiB.*\r\x1b\[Kread 4 KiB")

    def test_a_token_admits_those_who_know_it(self):
        knowing = environment(YONDER_TOKEN="open sesame")
        address = self.serve_bytes(b"treasure", env=knowing).address
        self.assertEqual(self.yonder("read", address, "data", env=knowing).stdout, b"treasure")


class ServeTest(ProgramTest):
    def test_signals_end_it_successfully(self):
        for number in (signal.SIGINT, signal.SIGTERM):
            server = self.serve_bytes(b"x")
            self.yonder("read", server.address, "data")
            server.send_signal(number)
            self.assertEqual(server.wait(TIMEOUT), 0)
            self.assertEqual(server.stdout.read(), b"")

    def test_standard_input_and_files_that_misstate_their_size(self):
        contents = random_bytes(17 * MIB)
        self.file("piped", contents)
        feeder = self.start("cat", "piped", stderr=subprocess.DEVNULL)
        address = self.serve("piped=-", "kernel=/proc/version", stdin=feeder.stdout).address
        self.assert_same_bytes(self.yonder("read", address, "piped").stdout, contents)
        with open("/proc/version", "rb") as version:
            self.assertEqual(self.yonder("read", address, "kernel").stdout, version.read())


class ListTest(ProgramTest):
    def test_table(self):
        address = self.serve_bytes(bytes(5000), "--writable").address
        titles, row = (line.split() for line in self.yonder("ls", address).stdout.splitlines())
        self.assertEqual(titles, b"SIZE MEMORY RIGHTS BASE KEY NAME".split())
        self.assertRegex(b" ".join(row), rb"\A5000 host read_write 0x[0-9a-f]+ 0x[0-9a-f]+ data\Z")

    def test_json_has_the_same_types_for_every_region(self):
        self.file("empty", b"")
        for memory in ("host", "sim"):
            address = self.serve_bytes(bytes(5000), "empty=empty", memory=memory).address
            listing = self.yonder_json("ls", address)
            self.assertEqual(listing["format_version"], 1)
            self.assertIn(PROVIDER, listing["provider"])
            sizes = {region["name"]: region["size"] for region in listing["regions"]}
            self.assertEqual(sizes, {"data": 5000, "empty": 0})
            for region in listing["regions"]:
                self.assertEqual((region["memory"], region["rights"]), (memory, "read"))
                self.assertIs(region["simulated"], memory == "sim")
                self.assertRegex(region["base"] + region["key"], r"\A(0x[0-9a-f]+){2}\Z")
                self.assertIsInstance(region["keys"], list)

    def test_a_staged_region_says_so(self):
        address = self.serve_bytes(bytes(5000), memory="sim").address
        self.assertRegex(self.yonder("ls", address).stdout, rb"sim \(simulated\) +read +staged")
        (region,) = self.yonder_json("ls", address)["regions"]
        self.assertEqual((region["staged"], region["keys"]), (True, []))

    def test_odd_names_stay_text(self):
        names = [
            b"\x1b[2J",
            b"a\nb",
            b'q"\\',
            b"\xff\xfe",
            "模型 é".encode(),
            b"007",
            b"[a,b]",
            b"ls",
        ]
        self.file("a=b", b"x")
        address = self.serve(*(name + b"=a=b" for name in names)).address
        for name in names:
            self.assertEqual(self.yonder("read", address, name).stdout, b"x")

        regions = self.yonder_json("ls", address)["regions"]
        self.assertCountEqual([bytes.fromhex(region["name_hex"]) for region in regions], names)
        self.assertCountEqual(
            [region["name"] for region in regions],
            [name.decode(errors="replace") for name in names],
        )
        lines = self.yonder("ls", address).stdout.decode().splitlines()
        self.assertEqual(len(lines), len(names) + 1)
        self.assertTrue(all(line.isprintable() for line in lines), lines)
        self.assertIn("模型 é", "".join(lines))


if __name__ == "__main__":
    unittest.main()
