"""How the comparison script judges and draws results, on figures made up for the purpose."""

import importlib.util
import json
import sys
import unittest

from harness import SOURCE, ProgramTest

COMPARE = (sys.executable, "-B", SOURCE / "apps/bench/compare.py")


def case(name, gb_per_s, pieces=1, size=2**26, **references):
    return {
        "name": name,
        "path": "direct",
        "pieces": pieces,
        "bytes": size,
        "gb_per_s": gb_per_s,
        "references": {label: {"gb_per_s": rate} for label, rate in references.items()},
    }


TENSORS = case("tensors", 0, size=0) | {
    "p50_us": 500,
    "references": {"registration": {"p50_us": 340}, "round_trip": {"p50_us": 20}},
}
RESULTS = {
    "format_version": 1,
    "op": "read",
    "memory": "host",
    "machine": {"cpu": "Made-up CPU", "gpu": "", "cores": 2},
    "ucx_version": "0",
    "paths": {
        "tcp": {
            "bench": {
                "cases": [
                    case("64MiB", 3, plain=4),
                    case("8B", 0.001, size=8, plain=0.002),
                    case("100000x576B", 2, pieces=100_000, plain=0.05),
                    TENSORS,
                ]
            },
            "reusing": {"cases": [case("64MiB", 6)]},
            "ucx": {"64MiB": {"gb_per_s": 4}},
            "cuda": {},
        }
    },
}


def peer_results(**changes):
    def job(**milliseconds):
        return {label: {"seconds": time / 1e3} for label, time in milliseconds.items()}

    names = ("tiny", "large", "kv256", "kv4096", "kv4k", "weights")
    reads = {name: job(Yonder=1, NIXL=4, Mooncake=2) for name in names}
    for name in names:
        reads[name]["yonder.nixl"] = {"seconds": 1e-3, "twin_seconds": 1e-3}
    reads |= {"start": job(Yonder=1, NIXL=5)}
    reads |= {"small by name": job(Yonder=3), "small prepared": job(Yonder=1)}
    writes = reads | {
        name: job(**times) | {"yonder.nixl": reads[name]["yonder.nixl"]}
        for name, times in changes.items()
    }
    tcp = {"times": {"read": reads, "write": writes}, "versions": {"NIXL": "0"}, "failures": []}
    return RESULTS | {"kind": "peers", "paths": {"tcp": tcp}}


class CompareTest(ProgramTest):
    def save(self, results):
        return self.file("results.json", json.dumps(results).encode())

    def test_verdicts(self):
        table = self.run_program(*COMPARE, "show", self.save(RESULTS)).stdout.decode()
        for row in (
            r"64MiB .* rate >= 0.95x plain libfabric +0.750x +missed",
            r"64MiB .* rate >= 1x tuned UCX +1.500x +met",
            r"8B .* time <= 1.15x plain libfabric +2.000x +missed",
            r"100000x576B .* 20x plain libfabric +40.000x +met",
            r"100000x576B .* 20x tuned UCX +- +not measured",
            r"tensors .* 8.000x +met",
        ):
            self.assertRegex(table, row)

    def test_a_ratio_past_its_limit_fails_the_check(self):
        def check(status, *cases):
            tcp = RESULTS["paths"]["tcp"]
            # The first case of a name is the one that counts.
            bench = {"cases": [*cases, *tcp["bench"]["cases"]]}
            saved = self.save(RESULTS | {"paths": {"tcp": tcp | {"bench": bench}}})
            return self.run_program(*COMPARE, "show", "--check", saved, status=status).stderr

        pages = case("16384x16KiB", 2, pieces=16384, contiguous=3)
        self.assertEqual(check(0, pages), "")
        self.assertIn("16384x16KiB on tcp is not measured", check(1))
        self.assertIn("64MiB on tcp is 0.250x", check(1, pages, case("64MiB", 1, plain=4)))
        self.assertIn("8B on tcp is 4.000x", check(1, pages, case("8B", 1, size=8, plain=4)))

    def test_the_faster_peer_counts_in_each_direction(self):
        saved = self.save(peer_results(tiny={"Yonder": 4, "NIXL": 3, "Mooncake": 9}))
        table = self.run_program(*COMPARE, "show", "--check", saved).stdout.decode()
        for row in (
            r"tiny .* faster peer >= 1 +2.00 +0.75 +missed",
            r"large .* 2.00 +2.00 +met",
            r"small by name .* <= 2 +3.00 +3.00 +missed",
            r"start .* <= 0.25 +0.20 +0.20 +met",
        ):
            self.assertRegex(table, row)

    def test_half_a_peers_speed_or_no_peer_fails_the_check(self):
        for times in {"Yonder": 5, "NIXL": 2}, {"Yonder": 1}:
            saved = self.save(peer_results(kv4k=times))
            checked = self.run_program(*COMPARE, "show", "--check", saved, status=1)
            self.assertIn("kv4k on tcp", checked.stderr)

    def test_another_format_is_refused(self):
        newer = self.save(RESULTS | {"format_version": 2})
        self.assertIn("format version", self.run_program(*COMPARE, "show", newer, status=1).stderr)

    @unittest.skipUnless(importlib.util.find_spec("matplotlib"), "matplotlib is not installed")
    def test_plot(self):
        self.run_program(*COMPARE, "plot", self.save(RESULTS), "--output", "plot.svg")
        picture = (self.folder / "plot.svg").read_text()
        for text in ("Host read over tcp", "Made-up CPU", "Tuned UCX", "100,000"):
            self.assertIn(text, picture)
        self.run_program(*COMPARE, "plot", self.save(peer_results()), "--output", "plot.svg")
        for text in ("Mooncake", "kv4096", "4 ms"):
            self.assertIn(text, (self.folder / "plot.svg").read_text())


if __name__ == "__main__":
    unittest.main()
