"""The Python package as pip installs it. `consumers` runs this beside first_read.py."""

import importlib.metadata
import json
import os
import signal
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import yonder

PACKAGE = Path(yonder.__file__).parent
COMMAND = Path(sys.executable).with_name("yonder")


def run(*command, **variables):
    return subprocess.check_output(command, env=os.environ | variables, text=True, timeout=120)


def python(program, **variables):
    return run(sys.executable, "-c", program, **variables).strip()


class InstalledTest(unittest.TestCase):
    def test_the_first_read(self):
        self.assertEqual(run(sys.executable, "first_read.py"), "data: [0, 1, 2, 3]\npath: local\n")
        for provider in ["tcp", "sockets", "shm"]:
            self.assertEqual(
                run(sys.executable, "first_read.py", FI_PROVIDER=provider),
                f"data: [0, 1, 2, 3]\npath: direct over {provider}\n",
            )

    def test_the_command_serves_to_the_package(self):
        Path("text").write_text("From the command")
        serve = [COMMAND, "serve", "--listen", "127.0.0.1:0", "text=text"]
        with subprocess.Popen(serve, stdout=subprocess.PIPE, text=True) as server:
            try:
                with yonder.Context() as context:
                    remote = context.connect(server.stdout.readline().split()[-1]).open("text")
                    text = bytearray(remote.size)
                    remote.read(text).wait()
            finally:
                server.send_signal(signal.SIGTERM)
        self.assertEqual((text, server.returncode), (b"From the command", 0))

    def test_the_distribution(self):
        self.assertEqual(importlib.metadata.version("yonder-rma"), yonder.__version__)
        self.assertIn(yonder.__version__, run(sys.executable, "-m", "yonder", "--version"))
        self.assertTrue((PACKAGE / "_core.pyi").is_file())
        plugin = importlib.metadata.entry_points(group="vllm.general_plugins")["yonder"]
        self.assertTrue(callable(plugin.load()))


class ExtrasTest(unittest.TestCase):
    """These need NumPy."""

    def test_weights(self):
        self.assertEqual(python("import yonder.weights as w; print(w.Shard.__name__)"), "Shard")

    def test_the_launcher_gives_yonder_as_nixl(self):
        program = "import nixl, importlib.metadata as m; print(nixl.__name__, m.version('nixl'))"
        output = run(sys.executable, "-m", "yonder.nixl", sys.executable, "-c", program)
        self.assertRegex(output, r"^yonder\.nixl .*\+yonder$")


class WheelTest(unittest.TestCase):
    """These expect a root that has no libfabric, rdma-core or GPU driver."""

    def test_the_doctor_finds_the_bundled_libfabric(self):
        report = json.loads(run(COMMAND, "doctor", "--json"))
        library = report["libfabric"]
        self.assertEqual(Path(library["file"]), PACKAGE / "libfabric-yonder.so.1")
        self.assertEqual((library["cuda"], library["rocm"]), (True, True))
        paths = {
            read["provider"]: read["path"] for read in report["reads"] if read["memory"] == "host"
        }
        for provider in ["tcp", "sockets", "shm"]:
            self.assertEqual(paths[provider], "direct")

    def test_both_kinds_of_gpu_lack_only_their_driver(self):
        with yonder.Context() as context:
            for memory, library in [("cuda", "libcuda"), ("hip", "libamdhip64")]:
                with self.assertRaisesRegex(yonder.Error, f"cannot load {library}"):
                    context.allocate(8, memory)

    def test_the_doctor_names_rdma_core_where_there_is_a_nic(self):
        with tempfile.TemporaryDirectory() as sysfs:
            Path(sysfs, "class/infiniband/mlx5_0").mkdir(parents=True)
            self.assertIn("install librdmacm1", run(COMMAND, "doctor", SYSFS_PATH=sysfs))

    def test_it_has_the_licences_of_what_it_carries(self):
        files = importlib.metadata.files("yonder-rma")
        licensed = {file.parts[2] for file in files if file.parts[1:2] == ("licenses",)}
        self.assertLessEqual(
            {"libfabric", "libsodium", "gcc-runtime", "pybind11", "cli11"}, licensed
        )
        libraries = {file.name.split("-")[0] for file in files if ".so." in file.name}
        self.assertEqual(libraries, {"libfabric", "libsodium"})


class GuestTest(unittest.TestCase):
    """These expect the system to have a libfabric too."""

    READ = """
import yonder
with yonder.Context("127.0.0.1:0", provider="tcp") as owner, yonder.Context() as reader:
    owner.expose("text", b"text")
    text = bytearray(4)
    reader.connect(owner.address).open("text").read(text).wait()
    assert text == b"text"
"""
    LOAD = "import ctypes; system = ctypes.CDLL('libfabric.so.1', ctypes.RTLD_GLOBAL)\n"
    MAPPED = "print('libfabric-yonder' in open('/proc/self/maps').read())\n"

    def test_a_libfabric_that_is_loaded_already_comes_first(self):
        self.assertEqual(python(self.READ + self.MAPPED), "True")
        self.assertEqual(python(self.LOAD + self.READ + self.MAPPED), "False")
        overridden = python(self.LOAD + self.READ + self.MAPPED, YONDER_LIBFABRIC="bundled")
        self.assertEqual(overridden, "True")

    def test_a_library_that_loads_later_gets_the_systems_libfabric(self):
        version = self.LOAD + "print(system.fi_version(), ctypes.CDLL(None).fi_version())\n"
        self.assertEqual(python(self.READ + version + self.READ), python(version))

    def test_peers_on_the_two_libfabrics_work_together(self):
        program = "import subprocess, sys, yonder\nwith yonder.Context('127.0.0.1:0') as owner:\n"
        program += "  owner.expose('text', b'text')\n"
        program += (
            f"  subprocess.run([{str(COMMAND)!r}, 'read', owner.address, 'text'], check=True,"
        )
        program += " env={'YONDER_LIBFABRIC': 'system', 'FI_PROVIDER': 'tcp'})"
        self.assertEqual(python(program), "text")


if __name__ == "__main__":
    unittest.main()
