"""The release's C and C++ programs, as it built them, on today's library."""

import array
import os
import unittest
from pathlib import Path

from harness import APPS, HOST, SOURCE, TIMEOUT, ProgramTest, environment

RELEASE = Path(os.environ["YONDER_RELEASE"]).resolve()
LIBRARY = APPS.parent / "lib"
ON_TODAYS_LIBRARY = environment(LD_LIBRARY_PATH=str(LIBRARY))


class ReleasedProgramTest(ProgramTest):
    def released(self, name):
        program = RELEASE / "build" / name
        libraries = self.run_program("ldd", program, env=ON_TODAYS_LIBRARY).stdout.decode()
        self.assertIn(f"=> {LIBRARY}/libyonder.so", libraries)
        return program

    def run_released(self, name, *arguments):
        return self.run_program(self.released(name), *arguments, env=ON_TODAYS_LIBRARY).stdout

    def exports(self, folder):
        listing = self.run_program("nm", "-D", "--defined-only", folder / "libyonder.so").stdout
        symbols = map(str.split, listing.decode().splitlines())
        # Weak functions are inline ones, of which each program has its own copy.
        return {name for _, kind, name in symbols if kind != "W"}

    def test_every_released_symbol_is_exported(self):
        released = self.exports(RELEASE / "build/lib")
        self.assertIn("yonder_read@@YONDER_0", released)
        self.assertEqual(released - self.exports(LIBRARY), set())

    def test_the_c_interface_test_passes(self):
        program = self.released("test/c/interface_test")
        self.run_program(program, env=ON_TODAYS_LIBRARY | {"YONDER_LOCAL": "on"})

    def test_c_read(self):
        server = self.serve_bytes(b"from today's owner")
        self.assertEqual(
            self.run_released("apps/c_read", server.address, "data"), b"from today's owner"
        )

    def test_the_gpu_read(self):
        command = self.released("apps/gpu_read_server"), f"{HOST}:0"
        server = self.await_listening(self.start(*command, env=ON_TODAYS_LIBRARY))
        self.assertIn(b"Hello from", self.run_released("apps/gpu_read_client", server.address))
        self.assertIn(b"buffer intact", server.communicate(timeout=TIMEOUT)[0])

    def test_map_fill(self):
        server = self.serve_bytes(bytes(4000), "--writable")
        self.run_released("apps/map_fill", server.address, "data")
        filled = self.yonder("read", server.address, "data", "--memory", "host").stdout
        self.assert_same_bytes(filled, array.array("I", range(1000)).tobytes())

    def test_their_sources_compile_with_todays_headers(self):
        for compiler, *names in (
            ("cc -std=c99", "apps/c_read.c", "test/c/interface_test.c"),
            ("c++ -std=c++20", "apps/gpu_read_server.cpp", "apps/gpu_read_client.cpp"),
        ):
            sources = [RELEASE / "source" / name for name in names]
            self.run_program(*compiler.split(), "-fsyntax-only", f"-I{SOURCE}/include", *sources)


if __name__ == "__main__":
    unittest.main()
