"""yonder.weights: readers that pass a version on."""

import concurrent.futures
import threading
import unittest
from unittest import mock

from pair import TIMEOUT, require
from ranks import Process, model, stop_in_a_pull, values_in
from shardings import WeightsTest, numpy, rows_of

from yonder.weights import MixedError, Subscriber, _relay


class RelayTest(WeightsTest):
    def setUp(self):
        self.threads = concurrent.futures.ThreadPoolExecutor(8)
        self.addCleanup(self.threads.shutdown)
        self.start_trainer(2)
        self.theirs = model(1)
        self.publish_model(1)

    def publish_model(self, version):
        shards = [{k: rows_of(v, rank, 2) for k, v in self.theirs.items()} for rank in range(2)]
        self.publish(version, *shards)

    def relay(self, addresses=None, **options):
        context = self.context("127.0.0.1:0", **options)
        return Subscriber(context, addresses or self.addresses, relay=True)

    def mark_the_trainer(self):
        """Breaks the rule on purpose, so that each item tells whether it came from there since."""
        for tensor in self.theirs.values():
            tensor[...] = 7

    def share_from_the_trainer(self, ours):
        items = numpy.concatenate([tensor.ravel() for tensor in ours.values()])
        self.assertTrue(numpy.isin(items, (1, 7)).all())
        return (items == 7).mean()

    def test_the_trainer_sends_each_byte_once(self):
        relays = [self.relay(self.addresses[:: (-1) ** n]) for n in range(6)]
        models = [model(0) for _ in relays]
        size = sum(tensor.nbytes for tensor in self.theirs.values())
        for version in (2, 3, 4):
            before = self.read_from_the_trainer(relays)
            pulls = [
                self.threads.submit(relay.pull, dict(reversed(ours.items())), version)
                for relay, ours in zip(relays, models, strict=True)
            ]
            for publisher in self.publishers:
                publisher.withdraw()
            for tensor in self.theirs.values():
                tensor[...] = numpy.random.default_rng(version).random(tensor.shape)
            self.publish_model(version)
            self.assertEqual([pull.result(TIMEOUT) for pull in pulls], [version] * 6)
            for ours in models:
                numpy.testing.assert_equal(ours, self.theirs)
            self.assertEqual(round((self.read_from_the_trainer(relays) - before) / size, 2), 1)

    def read_from_the_trainer(self, relays):
        links = [link for relay in relays for link in relay._publishers.links.all if link.is_open]
        return sum(size for link in links for _, size in link.peer.counters().by_route.values())

    def test_a_wave_is_passed_on_before_the_relay_has_the_rest(self):
        first, second, ours = self.relay(), self.relay(), model(0)
        pulls, heard = [], threading.Event()

        def wait_for_the_second(done, total):
            if not pulls:
                pulls.append(
                    self.threads.submit(second.pull, ours, progress=lambda *_: heard.set())
                )
                self.assertTrue(heard.wait(TIMEOUT))
                self.assertEqual(values_in(ours.values()), [0, 1])

        first.pull(model(0), progress=wait_for_the_second)
        self.assertEqual(pulls[0].result(TIMEOUT), 1)
        self.assertEqual(values_in(ours.values()), [1])

    def test_converted_weights_are_passed_on(self):
        require("torch")
        models = [{k: v.astype("float16") for k, v in model(0).items()} for _ in range(2)]
        for ours in models:
            self.relay().pull(ours)
            self.mark_the_trainer()
        self.assertEqual(self.share_from_the_trainer(models[1]), 0)

    def test_another_sharding_or_version_is_not_taken_from_a_relay(self):
        self.relay().pull(model(0))
        self.mark_the_trainer()
        part, whole = {"mlp": model(0)["mlp"]}, model(0)
        self.relay().pull(part)
        self.publish_model(2)
        self.relay().pull(whole)
        self.assertEqual([self.share_from_the_trainer(ours) for ours in (part, whole)], [1, 1])

    def test_a_relay_that_has_withdrawn_or_closed_is_passed_over(self):
        relays, models = [self.relay() for _ in range(4)], [model(0) for _ in range(4)]
        for relay, ours in zip(relays[:3], models, strict=False):
            relay.pull(ours)
        self.mark_the_trainer()
        relays[1].withdraw()
        relays[2].close()
        for tensor in (*models[1].values(), *models[2].values()):
            tensor[...] = -1
        relays[3].pull(models[3])
        self.assertEqual(self.share_from_the_trainer(models[3]), 0)

    def pull_behind(self, mishap, **options):
        """The relay ahead has one wave when the mishap befalls it. Returns the trainer's share."""
        ahead = Process(self, stop_in_a_pull, self.addresses, True)
        _, wave, size = ahead.hear()
        self.mark_the_trainer()
        ours, calls = model(0), []

        def progress(done, total):
            calls.append(done)
            if len(calls) == 1:
                mishap(ahead)

        self.assertEqual(self.relay(**options).pull(ours, progress=progress, timeout=TIMEOUT), 1)
        self.assertEqual(calls, sorted(set(calls)))
        self.assertAlmostEqual(self.share_from_the_trainer(ours), 1 - wave / size)

    def test_a_relay_that_dies_is_routed_round(self):
        self.pull_behind(Process.end)

    def test_a_relay_that_freezes_is_routed_round(self):
        self.pull_behind(Process.freeze, peer_timeout=1)

    def test_a_relay_that_is_stuck_is_routed_round(self):
        with mock.patch.object(_relay, "_STALL_SECONDS", 0.2):
            self.pull_behind(lambda ahead: None)

    def test_a_relay_whose_own_pull_fails_is_routed_round(self):
        second, ours, pulls, heard = self.relay(), model(0), [], threading.Event()

        def fail(done, total):
            pulls.append(self.threads.submit(second.pull, ours, progress=lambda *_: heard.set()))
            heard.wait(TIMEOUT)
            raise RuntimeError

        with mock.patch.object(_relay, "_STALL_SECONDS", 10 * TIMEOUT):
            self.assertRaises(MixedError, self.relay().pull, model(0), progress=fail)
            self.assertEqual(pulls[0].result(TIMEOUT), 1)
        self.assertEqual(values_in(ours.values()), [1])


if __name__ == "__main__":
    unittest.main()
