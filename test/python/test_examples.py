"""The programs in python/examples, except vLLM's, which test/frameworks/test_vllm.py runs."""

import os
import shutil
import subprocess
import sys
import unittest
from pathlib import Path

from pair import require

SOURCE = Path(__file__).resolve().parents[2]


def run(name, *launcher):
    command = [*launcher, sys.executable, SOURCE / "python/examples" / name]
    return subprocess.check_output(command, text=True, timeout=240)


class ExampleTest(unittest.TestCase):
    def test_first_read(self):
        self.assertIn("[0, 1, 2, 3]", run("first_read.py"))

    def test_publish_and_pull(self):
        require("torch")
        self.assertEqual(
            run("publish_and_pull.py").splitlines(),
            [f"pulled version {n}: the mean weight is 0.{n}" for n in (1, 2, 3)],
        )

    def test_weight_sync(self):
        require("torch")
        self.assertEqual(run("weight_sync.py").count("identical outputs"), 3)

    def test_resharding(self):
        require("torch")
        command = [sys.executable, SOURCE / "python/examples/resharding.py"]
        result = subprocess.run(command, capture_output=True, text=True, timeout=240, check=False)
        self.assertEqual(result.returncode, 0, result.stderr)
        self.assertEqual(result.stdout.count("has version 3"), 2)
        self.assertEqual(result.stderr.count("#" * 40), 3)

    def test_weights_in_parts(self):
        require("torch")
        self.assertEqual(
            run("weights_in_parts.py").splitlines(),
            ["filled the rows 32 to 39", "k_proj.weight sums to 1024 in version 7"],
        )

    def test_kv_cache(self):
        require("torch")
        self.assertIn("freed the pages of 10 requests", run("kv_cache.py"))

    def test_rank_heads(self):
        require("numpy")
        self.assertIn("2 of 2 layers", run("rank_heads.py"))

    def test_all_to_all(self):
        require("mpi4py")
        if not shutil.which("mpirun"):
            self.skipTest("mpirun is not installed")
        # mpirun listens on every interface, and the namespace makes its user root.
        if subprocess.call(["unshare", "--map-root-user", "--net", "true"]) != 0:
            self.skipTest("there is no network namespace to keep mpirun on loopback")
        os.environ.update(
            OMPI_ALLOW_RUN_AS_ROOT="1",
            OMPI_ALLOW_RUN_AS_ROOT_CONFIRM="1",
            OMPI_MCA_rmaps_base_oversubscribe="1",
            OMPI_MCA_plm_rsh_agent="",
            OMPI_MCA_pml="ob1",
            OMPI_MCA_btl="self,vader",
        )
        output = run("all_to_all.py", SOURCE / "test/tools/on-loopback", "mpirun", "-n", "4")
        self.assertIn("4 of 4 ranks got the right rows", output)


if __name__ == "__main__":
    unittest.main()
