"""Metrics, as Prometheus's own client reads them."""

import unittest

from pair import PairTest, require

import yonder


class MetricsTest(PairTest):
    def registry_of(self, contexts):
        registry = require("prometheus_client").CollectorRegistry(auto_describe=True)
        registry.register(require("yonder.prometheus").Collector(contexts))
        return registry

    def read(self):
        transfer = self.share(bytearray(1000)).read(bytearray(1000))
        transfer.wait()
        return transfer

    def test_a_transfer_has_its_times(self):
        times = self.read().times
        self.assertGreater(times.moving, 0)
        self.assertAlmostEqual(times.queued + times.moving, self.user.counters().total_latency, 9)

    def test_a_peer_gives_its_metrics(self):
        self.read()
        self.assertIn("\nyonder_region_bytes 1000\n", self.peer.metrics())
        self.assertIn("\nyonder_region_bytes 0\n", self.user.metrics())

    def test_a_collector_follows_its_context(self):
        registry = self.registry_of(self.user)
        labels = {"role": "initiator", "path": self.read().path.route, "direction": "read"}
        self.assertEqual(registry.get_sample_value("yonder_bytes_total", labels), 1000)
        count = registry.get_sample_value("yonder_transfer_seconds_count", {"direction": "read"})
        self.assertEqual(count, 1)
        self.user.close()
        self.assertEqual(list(registry.collect()), [])

    def test_the_names_of_several_contexts_stay_text(self):
        name = 'a"} 1\nevil{b="\\'
        with yonder.Context() as idle:
            registry = self.registry_of({name: self.owner, "idle": idle})
            self.read()
            text = require("prometheus_client").generate_latest(registry).decode()
        families = list(require("prometheus_client.parser").text_string_to_metric_families(text))
        (regions,) = (family for family in families if family.name == "yonder_regions")
        found = {sample.labels["context"]: sample.value for sample in regions.samples}
        self.assertEqual(found, {name: 1, "idle": 0})
        self.assertTrue(all(family.name.startswith("yonder_") for family in families))


if __name__ == "__main__":
    unittest.main()
