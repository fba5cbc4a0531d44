"""The examples of mapped pointers and OpenGL buffers."""

import array
import unittest

from harness import APPS, PROVIDER, TIMEOUT, ProgramTest


class ExampleTest(ProgramTest):
    def fill(self, memory):
        server = self.serve_bytes(bytes(40_000), "--writable", memory=memory)
        output = self.run_program(APPS / "map_fill", server.address, "data").stdout.decode()
        filled = self.yonder("read", server.address, "data", "--memory", "host").stdout
        self.assert_same_bytes(filled, array.array("I", range(10_000)).tobytes())
        return output

    def test_map_fill_uses_a_pointer_where_it_can(self):
        how = "with a write: .*local path" if PROVIDER else "through a pointer"
        self.assertRegex(self.fill("host"), f"filled 10000 numbers {how}")

    def test_map_fill_writes_to_gpu_memory(self):
        self.assertIn("with a write", self.fill("sim"))

    def test_gl_read_checks_every_frame(self):
        program = APPS / "gl_read"
        if not program.exists():
            self.skipTest("the build found no EGL, OpenGL or CUDA Toolkit")
        process = self.start(program)
        output, complaints = (stream.decode() for stream in process.communicate(timeout=TIMEOUT))
        if "cannot use the CUDA device" in complaints or "EGL does not know" in complaints:
            self.skipTest(complaints.strip())
        self.assertEqual(process.returncode, 0, complaints)
        self.assertIn("read and checked 60 frames", output)


if __name__ == "__main__":
    unittest.main()
