"""What read does to the place that it writes to."""

import contextlib
import os
import resource
import signal
import stat
import unittest

from harness import MIB, TIMEOUT, YONDER, ProgramTest, random_bytes

CONTENTS = random_bytes(MIB)


class OutputTest(ProgramTest):
    def setUp(self):
        super().setUp()
        self.read = ("read", self.serve_bytes(CONTENTS).address, "data")

    def test_a_new_file_obeys_the_umask(self):
        self.assertEqual(self.yonder(*self.read, "--output", "new", umask=0o027).stdout, b"")
        self.assert_same_bytes((self.folder / "new").read_bytes(), CONTENTS)
        self.assertEqual(stat.S_IMODE((self.folder / "new").stat().st_mode), 0o640)
        self.assertEqual(self.file_names(), ["new", "source"])

    def test_an_old_file_is_replaced_and_keeps_its_mode(self):
        old = self.file("x" * 255, bytes(2 * MIB))
        old.chmod(0o750)
        self.yonder(*self.read, "--output", old)
        self.assert_same_bytes(old.read_bytes(), CONTENTS)
        self.assertEqual(stat.S_IMODE(old.stat().st_mode), 0o750)

    def test_symbolic_links_stay_and_their_target_changes(self):
        (self.folder / "inner").mkdir()
        (self.folder / "inner/second").symlink_to("../target")
        (self.folder / "first").symlink_to("inner/second")
        for length in (5, 3):  # The target is missing the first time.
            self.yonder(*self.read, "--output", "first", "--length", length)
            self.assertEqual((self.folder / "target").read_bytes(), CONTENTS[:length])
        self.assertTrue((self.folder / "first").is_symlink())

    def test_a_fifo_is_written_in_place(self):
        os.mkfifo(self.folder / "fifo")
        reader = self.start(YONDER, *self.read, "--output", "fifo")
        self.assert_same_bytes(self.run_program("cat", "fifo").stdout, CONTENTS)
        self.assertEqual(reader.wait(TIMEOUT), 0)
        self.assertTrue((self.folder / "fifo").is_fifo())

    def test_a_device_is_written_in_place(self):
        self.yonder(*self.read, "--output", os.devnull)
        self.assertTrue(stat.S_ISCHR(os.stat(os.devnull).st_mode))

    def test_other_names_for_standard_output(self):
        log = self.file("log", b"earlier")
        with log.open("ab") as appending:
            for name in ("-", "/dev/stdout"):
                self.yonder(*self.read, "--output", name, "--length", 4, stdout=appending)
        self.assertEqual(log.read_bytes(), b"earlier" + 2 * CONTENTS[:4])

    def test_places_that_cannot_be_written(self):
        (self.folder / "loop").symlink_to("loop")
        self.assert_fails("'no/file'.*No such file", *self.read, "--output", "no/file")
        self.assert_fails("directory", *self.read, "--output", ".")
        self.assert_fails("symbolic links", *self.read, "--output", "loop")
        self.assertEqual(self.file_names(), ["loop", "source"])

    def test_a_full_disk(self):
        with open("/dev/full", "wb") as full:
            self.assert_fails("standard output: No space left", *self.read, stdout=full)
            self.assert_fails("standard output: No space left", "ls", self.read[1], stdout=full)

    def test_a_limit_on_file_size_from_the_start(self):
        def limit():
            resource.setrlimit(resource.RLIMIT_FSIZE, (MIB // 2, MIB // 2))

        old = self.file("old", b"precious")
        self.assert_fails("ulimit -f", *self.read, "--output", old, preexec_fn=limit)
        self.assertEqual(old.read_bytes(), b"precious")
        self.assertEqual(self.file_names(), ["old", "source"])

    def test_a_closed_standard_output(self):
        self.assert_fails("standard output", *self.read, preexec_fn=lambda: os.close(1))

    def test_a_reader_that_hangs_up(self):
        reading, writing = os.pipe()
        os.close(reading)
        self.addCleanup(os.close, writing)
        self.assert_fails("standard output: Broken pipe", *self.read, stdout=writing)


class CutShortTest(ProgramTest):
    """Each test ends a read that has begun to write, and finds the old file untouched."""

    def setUp(self):
        super().setUp()
        self.size = 160 * MIB
        self.server = self.serve_bytes(bytes(self.size))
        self.old = self.file("old", b"precious")

    def pause_half_way(self):
        """A stopped reader that is past its set-up, has written some bytes and has more to read."""
        for _ in range(20):
            reader = self.start(YONDER, "read", self.server.address, "data", "--output", "old")
            self.wait_until(lambda reader=reader: self.written() or reader.poll() is not None)
            reader.send_signal(signal.SIGSTOP)
            if reader.returncode is None:
                os.waitid(os.P_PID, reader.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
            if 0 < self.written() < self.size // 4:
                return reader
            self.stop(reader)
            self.old.write_bytes(b"precious")
        self.fail("no read could be caught half way")

    def written(self):
        with contextlib.suppress(FileNotFoundError):  # The reader has just renamed it.
            return sum(path.stat().st_size for path in self.folder.glob(".yonder-*"))
        return 0

    def assert_untouched(self):
        self.assertEqual(self.old.read_bytes(), b"precious")
        self.assertEqual(self.file_names(), ["old", "source"])

    def test_by_a_signal(self):
        for number in (signal.SIGINT, signal.SIGTERM):
            reader = self.pause_half_way()
            reader.send_signal(number)
            reader.send_signal(signal.SIGCONT)
            self.assertEqual(reader.wait(TIMEOUT), -number)
            self.assert_untouched()

    def test_by_a_limit_on_file_size(self):
        reader = self.pause_half_way()
        resource.prlimit(reader.pid, resource.RLIMIT_FSIZE, (MIB, MIB))
        reader.send_signal(signal.SIGCONT)
        self.assertEqual(reader.wait(TIMEOUT), 1)
        self.assertIn(b"'old': File too large", reader.stderr.read())
        self.assert_untouched()

    def test_by_the_death_of_the_owner(self):
        reader = self.pause_half_way()
        self.server.kill()
        self.server.wait()
        reader.send_signal(signal.SIGCONT)
        self.assertEqual(reader.wait(TIMEOUT), 1)
        self.assertIn(b"[disconnected]", reader.stderr.read())
        self.assert_untouched()


if __name__ == "__main__":
    unittest.main()
