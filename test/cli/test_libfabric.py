"""Which libfabric is used. A copy of the system's stands in for the bundled one."""

import re
import shutil
import unittest
from pathlib import Path

from harness import APPS, ProgramTest, environment

BUNDLED = "libfabric-yonder.so.1"


class ChoiceTest(ProgramTest):
    def setUp(self):
        super().setUp()
        self.owner = self.serve_bytes(b"data")
        self.system = Path(self.choice()[0])
        self.bundled = Path(shutil.copy(self.system, self.folder / BUNDLED))

    def settings(self, **changes):
        path = f"{self.folder}:{environment().get('LD_LIBRARY_PATH', '')}".rstrip(":")
        quick = {"FI_PROVIDER": "tcp", "CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": "-1"}
        return environment(**quick | {"LD_LIBRARY_PATH": path, "YONDER_LIBFABRIC": None} | changes)

    def choice(self, **changes):
        settings = self.settings(YONDER_LOG="info", **changes)
        read = self.yonder("read", self.owner.address, "data", "--memory", "host", env=settings)
        self.assertEqual(read.stdout, b"data")
        return re.search(
            r"using tcp of libfabric [\d.]+ from (.*), because (.*)", read.stderr
        ).groups()

    def check(self, file, reason, **changes):
        found_file, found_reason = self.choice(**changes)
        self.assertTrue(file.samefile(found_file), found_file)
        self.assertIn(reason, found_reason)

    def library_that_says(self, version):
        """It has libfabric's name, and no function but the one that gives the version."""
        self.file("old.c", f"unsigned fi_version(void) {{ return {version}; }}".encode())
        self.run_program("cc", "-shared", "-Wl,--default-symver", "-o", "libfabric.so.0", "old.c")
        return self.folder / "libfabric.so.0"

    def test_the_bundled_one_comes_before_the_systems(self):
        self.check(self.bundled, "bundled")
        report = self.yonder_json("doctor", env=self.settings(FI_PROVIDER="sockets"))
        self.assertEqual(report["libfabric"]["file"], str(self.bundled))
        self.assertIn("bundled", report["libfabric"]["reason"])
        self.assertIn(f"{BUNDLED} is used because", report["verdicts"][0]["finding"])

    def test_a_loaded_one_comes_first_under_the_name_that_a_wheel_gives_it(self):
        loaded = Path(shutil.copy(self.system, self.folder / "libfabric-0123abcd.so.1.20.0"))
        self.check(loaded, "had loaded", LD_PRELOAD=str(loaded))

    def test_a_loaded_one_that_is_too_old_is_passed_over(self):
        old = self.library_that_says(0x1000B)
        self.check(self.bundled, f"failed: {old} has version 1.11", LD_PRELOAD=str(old))

    def test_the_systems_is_last_and_a_broken_bundled_one_is_named(self):
        self.bundled.write_bytes(b"broken")
        self.check(self.system, f"failed: {self.bundled}: file too short")
        self.bundled.unlink()
        self.assertEqual(self.choice()[1], "it is the system's")

    def test_a_vendors_nic_takes_the_systems(self):
        (self.folder / "cray/class/cxi/cxi0").mkdir(parents=True)
        self.check(self.system, "cxi", SYSFS_PATH=str(self.folder / "cray"))
        for driver, file, reason in [
            ("efa", self.system, "efa"),
            ("mlx5", self.bundled, "bundled"),
        ]:
            device = self.folder / driver / "class/infiniband/nic0/device"
            device.mkdir(parents=True)
            (device / "driver").symlink_to(f"../drivers/{driver}")
            self.check(file, reason, SYSFS_PATH=str(self.folder / driver))

    def test_other_providers_take_the_systems(self):
        self.check(self.system, "FI_PROVIDER ", FI_PROVIDER="tcp, PSM3")
        self.check(
            self.system, "FI_PROVIDER_PATH", FI_PROVIDER_PATH=str(APPS.parent / "test/strict")
        )
        self.check(self.bundled, "bundled", FI_PROVIDER=" tcp , verbs;ofi_rxm")

    def test_the_variable_overrides_the_choice(self):
        (self.folder / "my prefix/lib").mkdir(parents=True)
        mine = Path(shutil.copy(self.system, self.folder / "my prefix/lib/libfabric.so.1"))
        for setting in [mine, mine.parent, f"{mine.parents[1]}/", "my prefix", f" {mine}\r"]:
            self.check(mine, "YONDER_LIBFABRIC", YONDER_LIBFABRIC=str(setting))
        self.check(self.system, "YONDER_LIBFABRIC", YONDER_LIBFABRIC="System")
        self.check(
            self.bundled, "YONDER_LIBFABRIC", YONDER_LIBFABRIC="bundled", FI_PROVIDER="tcp,efa"
        )
        self.check(self.bundled, "bundled one", YONDER_LIBFABRIC=" ")

    def test_a_bad_setting_is_named_and_nothing_else_is_used(self):
        self.file("data", b"data")
        for setting, cause in [
            ("/no/such\x1b/file", r"/no/such\\x1b/file: cannot open"),
            ("data", "data: file too short"),
            ("libm.so.6", "lacks fi_version"),
            (self.library_that_says(0x1000B), "has version 1.11, which is too old"),
        ]:
            self.assert_fails(
                f"{cause}.*set YONDER_LIBFABRIC to",
                *["serve", "--listen", "127.0.0.1:0", "data=data"],
                env=self.settings(YONDER_LIBFABRIC=str(setting)),
            )


if __name__ == "__main__":
    unittest.main()
