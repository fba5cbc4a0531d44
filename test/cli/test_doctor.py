"""`yonder doctor` on this machine. test/doctor has its verdicts on others."""

import json
import resource
import unittest

from harness import APPS, ProgramTest, environment

NO_GPU = {"CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": "-1"}


def verdict_on(report, topic):
    return next(verdict for verdict in report["verdicts"] if verdict["topic"] == topic)


class DoctorTest(ProgramTest):
    def test_it_reads_on_each_provider_and_memory(self):
        report = self.yonder_json("doctor", env=environment(FI_PROVIDER="tcp,shm", **NO_GPU))
        self.assertEqual(report["format_version"], 1)
        self.assertRegex(report["libfabric"]["version"], r"^\d+\.\d+$")
        paths = {(read["provider"], read["memory"]): read["path"] for read in report["reads"]}
        for provider, host, sim in [
            ("local", "local", "local"),
            ("tcp", "direct", "staged"),
            ("shm", "direct", "staged"),
        ]:
            self.assertEqual((paths[provider, "host"], paths[provider, "sim"]), (host, sim))
        self.assertEqual(report["gpus"], [])
        self.assertIn("there is no GPU", verdict_on(report, "gpudirect")["finding"])

    def test_the_table_explains_mode_bits_and_a_low_memlock_limit(self):
        like_verbs = environment(
            FI_PROVIDER="strict",
            FI_PROVIDER_PATH=str(APPS.parent / "test/strict"),
            FI_STRICT_PROFILE="verbs",
            **NO_GPU,
        )
        table = self.yonder(
            "doctor",
            env=like_verbs,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_MEMLOCK, (65536, 65536)),
        ).stdout.decode()
        self.assertRegex(table, r"provider strict +ok .*picks the keys \(FI_MR_PROV_KEY\)")
        self.assertRegex(table, r"memlock +(note|problem) +64 KiB.*\n +remedy: 'ulimit -l")
        self.assertRegex(table, r"read strict, sim.* ok +direct over strict")

    def test_it_fails_with_the_cause_where_nothing_works(self):
        finished = self.yonder(
            "doctor", "--json", env=environment(FI_PROVIDER="no\x1b[such", **NO_GPU), status=1
        )
        self.assertNotIn(b"\x1b", finished.stdout)
        report = json.loads(finished.stdout)
        self.assertIn("FI_PROVIDER", verdict_on(report, "provider")["remedy"])
        self.assertIn("no provider", verdict_on(report, "read")["finding"])


if __name__ == "__main__":
    unittest.main()
