"""`yonder doctor` on this machine, alone and against a listening one.

test/doctor has its verdicts on other machines.
"""

import json
import resource
import secrets
import socket
import unittest

from harness import APPS, HOST, YONDER, ProgramTest, environment

NO_GPU = {"CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": "-1"}


MOVES = ["read", "write", "read pages", "write pages"]


def stand_in(name, nics, **more):
    """The strict provider with a real one's name, traits and NICs, beside tcp."""
    return environment(
        FI_PROVIDER_PATH=str(APPS.parent / "test/strict"),
        FI_STRICT_NAME=name,
        FI_STRICT_PROFILE=name,
        FI_STRICT_NICS=nics,
        YONDER_LOCAL="off",
        **NO_GPU | more,
    )


def misplacing(**more):
    """cxi's fault, under a name by which Yonder does not know to avoid it."""
    return stand_in(
        "cxi",
        "cxi0",
        FI_PROVIDER="strict",
        FI_STRICT_DMABUF="off",
        FI_STRICT_CXI_UNCACHED_BUG="1",
        FI_MR_CACHE_MAX_COUNT="0",
        YONDER_PACK_BELOW="0",
    ) | {"FI_STRICT_NAME": "strict", **more}


def free_port():
    with socket.create_server((HOST, 0)) as server:
        return server.getsockname()[1]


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

    def test_it_catches_bytes_that_go_astray(self):
        report = self.yonder_json("doctor", env=misplacing())
        reads = {read["memory"]: read for read in report["reads"] if read["provider"] == "strict"}
        self.assertEqual(reads["host"]["path"], "direct")
        self.assertIsNone(reads["sim"]["path"])
        self.assertIn("wrong bytes", reads["sim"]["reason"])

    def test_it_names_the_nics_of_a_default_connection(self):
        nics = "mlx5_0@0000:19:00.0,mlx5_1@0000:3b:00.0"
        report = self.yonder_json("doctor", env=stand_in("verbs", nics, FI_PROVIDER="verbs,tcp"))
        self.assertEqual(report["default"]["provider"], "verbs")
        self.assertIn(
            "verbs on mlx5_0 (0000:19:00.0), mlx5_1 (0000:3b:00.0)",
            verdict_on(report, "default")["finding"],
        )

    def test_it_warns_of_the_wrong_registration_cache(self):
        for name, entries, warning in [("verbs", "8", "cache is on"), ("cxi", "0", "cache is off")]:
            variables = stand_in(name, "nic0", FI_PROVIDER=name, FI_MR_CACHE_MAX_COUNT=entries)
            table = self.yonder("doctor", env=variables).stdout.decode()
            self.assertRegex(table, f"setting {name} +note .*{warning}")

    def test_settings_for_other_hosts_do_not_fail_its_trials(self):
        variables = environment(
            FI_PROVIDER="tcp",
            YONDER_ADVERTISE=f"{HOST}:1",
            YONDER_NICS="absent0",
            YONDER_REQUIRE_RDMA="on",
            **NO_GPU,
        )
        reads = self.yonder_json("doctor", env=variables)["reads"]
        self.assertEqual({read["path"] for read in reads}, {"local", "direct", "staged"})


class PairTest(ProgramTest):
    def listen(self, env, address=f"{HOST}:0"):
        return self.await_listening(self.start(YONDER, "doctor", "--listen", address, env=env))

    def assert_all_moves_pass(self, trials, rails):
        expected = [
            (*rail, here, there, move, "")
            for rail in rails
            for here in ("host", "sim")
            for there in ("host", "sim")
            for move in MOVES
        ]
        fields = ["nic", "peer_nic", "memory", "peer_memory", "move", "failure"]
        self.assertEqual([tuple(trial[name] for name in fields) for trial in trials], expected)

    def test_the_report_has_both_hosts_and_no_token(self):
        token = secrets.token_hex()
        variables = environment(FI_PROVIDER="tcp", YONDER_TOKEN=token, YONDER_LANES="1", **NO_GPU)
        listener = self.listen(variables)
        text = self.yonder("doctor", listener.address, env=variables).stdout.decode()
        self.assertRegex(text, r"(?s)This host: yonder \d.*kernel.*The listener at .*kernel")
        self.assertRegex(text, r"default +host - host +read, write.* ok +direct over tcp")
        self.assertIn("0 of 16 trials failed", text)
        self.assertNotIn("on one host", text)

        report = self.yonder_json("doctor", listener.address, env=variables)
        self.assert_all_moves_pass(report["trials"], [("", "")])
        self.assertEqual(report["there"]["libfabric"], report["here"]["libfabric"])
        self.assertNotIn(token, text + json.dumps(report))
        listener.terminate()
        self.assertEqual(listener.wait(), 0)

    def test_it_warns_where_no_byte_crossed_the_network(self):
        variables = environment(FI_PROVIDER=None, **NO_GPU)
        text = self.yonder("doctor", self.listen(variables).address, env=variables).stdout.decode()
        self.assertRegex(text, r"(?s)host - host .* ok +local.*Both ends are on one host")

    def test_each_rail_is_tried_through_one_port(self):
        port = free_port()
        variables = stand_in(
            "efa", "a0,a1,a2", YONDER_ADVERTISE="localhost", YONDER_DATA_PORTS=f"{port}-{port + 15}"
        )
        listener = self.listen(variables)
        self.assertRegex(listener.address, "^localhost:")
        trials = self.yonder_json("doctor", listener.address, env=stand_in("efa", "b0,b1"))[
            "trials"
        ]
        self.assert_all_moves_pass(trials, [("", ""), ("b0", "a0"), ("b1", "a1"), ("b0", "a2")])
        self.assertEqual({(each["provider"], each["path"]) for each in trials}, {("efa", "direct")})

    def test_a_rail_that_does_not_connect_spares_the_others(self):
        listener = self.listen(stand_in("verbs", "a0,a1", FI_STRICT_SILENT_NICS="a0"))
        finished = self.yonder(
            *("doctor", listener.address, "--json", "--timeout", "3"),
            env=stand_in("verbs", "b0"),
            status=1,
        )
        trials = json.loads(finished.stdout)["trials"]
        (silent,) = [each for each in trials if each["peer_nic"] == "a0"]
        self.assertIn("did not connect", silent["failure"])
        self.assert_all_moves_pass(trials[-16:], [("b0", "a1")])

    def test_wrong_bytes_are_caught_at_either_end(self):
        sound = misplacing(FI_STRICT_CXI_UNCACHED_BUG="0")
        for field, own, listeners in [
            ("memory", misplacing(), sound),
            ("peer_memory", sound, misplacing()),
        ]:
            finished = self.yonder(
                "doctor", self.listen(listeners).address, "--json", env=own, status=1
            )
            self.assertRegex(finished.stderr, r"\d+ of \d+ trials failed")
            trials = json.loads(finished.stdout)["trials"]
            self.assertTrue(trials)
            for trial in trials:
                with self.subTest(field=field, trial=trial):
                    self.assertEqual("wrong bytes" in trial["failure"], trial[field] == "sim")
            self.assertRegex(
                " ".join(each["failure"] for each in trials), r"[1-9]\d* changed outside"
            )

    def test_an_ordinary_owner_is_no_doctor(self):
        address = self.serve_bytes(b"x").address
        self.assert_fails("no doctor.*yonder doctor --listen", "doctor", address)
        self.assert_fails("connection_refused", "doctor", f"{HOST}:{free_port()}")


if __name__ == "__main__":
    unittest.main()
