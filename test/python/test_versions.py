"""yonder.weights: waiting for a version, withdrawing it, and failures."""

import concurrent.futures
import gc
import itertools
import threading
import time
import unittest
from unittest import mock

from pair import TIMEOUT
from ranks import Process, model, stop_in_a_pull, values_in
from shardings import WeightsTest, numpy

import yonder
from yonder import _operations
from yonder.weights import MixedError, Publisher, Shard, Subscriber, _links
from yonder.weights._deadline import Deadline

QUIET = 0.3


def half(value):
    return numpy.full(4, value, "float32")


class VersionTest(WeightsTest):
    def setUp(self):
        self.threads = concurrent.futures.ThreadPoolExecutor()
        self.addCleanup(self.threads.shutdown)
        self.start_trainer(2)
        self.ours = {"a": half(0), "b": half(0)}

    def publish_on(self, rank, version):
        self.publishers[rank].publish({"ab"[rank]: half(version)}, version)

    def start_pull(self, **options):
        return self.threads.submit(self.subscriber.pull, self.ours, **options)

    def assert_waits(self, future):
        self.assertEqual(concurrent.futures.wait([future], QUIET).done, set())

    def step_until_done(self, pull):
        """Rank 0 alone goes on publishing, so the reader keeps getting answers from it."""
        deadline = time.monotonic() + TIMEOUT
        for version in itertools.count(1):
            self.assertLess(time.monotonic(), deadline, "the pull did not end")
            self.publish_on(0, version)
            if concurrent.futures.wait([pull], 0.001).done:
                return pull.result()

    def test_it_waits_in_silence_until_all_ranks_have_the_version(self):
        self.assertEqual([publisher.withdraw() for publisher in self.publishers], [0, 0])
        pull = self.start_pull(at_least=7)
        for rank, version in [(0, 6), (1, 6), (0, 7), (0, 8), (1, 7)]:
            self.publish_on(rank, version)
        self.assert_waits(pull)
        self.assert_waits(pull)
        traffic = [line for line in self.reader.metrics().splitlines() if "_total" in line]
        self.assert_waits(pull)
        self.assertEqual(traffic, [n for n in self.reader.metrics().splitlines() if "_total" in n])
        self.assertEqual(values_in(self.ours.values()), [0])
        self.publish_on(1, 8)
        self.assertEqual(pull.result(TIMEOUT), 8)
        self.assertEqual(values_in(self.ours.values()), [8])

    def test_a_reader_that_waits_for_one_rank_does_not_hold_another(self):
        self.publish_on(0, 1)
        pull = self.start_pull()
        self.assert_waits(pull)
        self.assertEqual(self.publishers[0].withdraw(TIMEOUT), 0)
        self.publish_on(1, 1)
        self.assert_waits(pull)
        self.publish_on(0, 1)
        self.assertEqual(pull.result(TIMEOUT), 1)

    def test_a_time_out_names_the_rank_and_changes_nothing(self):
        self.publish(1, {}, {})
        self.subscriber.pull({})
        self.publish_on(0, 2)
        with self.assertRaisesRegex(yonder.DeadlineError, f"version 2 .* {self.addresses[1]}"):
            self.subscriber.pull(self.ours, timeout=1)
        self.assertEqual(values_in(self.ours.values()), [0])
        self.publish_on(1, 2)
        self.assertEqual(self.subscriber.pull(self.ours), 2)

    def test_without_patience_it_takes_only_what_is_on_offer(self):
        self.publish(1, {"a": half(1)}, {"b": half(1)})
        self.assertEqual(self.subscriber.pull(self.ours, patience=0), 1)
        self.publish_on(0, 2)
        with self.assertRaisesRegex(yonder.DeadlineError, f"version 2 .* {self.addresses[1]}"):
            self.subscriber.pull(self.ours, patience=0)
        self.assertEqual(values_in(self.ours.values()), [1])

    def test_a_time_out_takes_the_place_of_the_contexts(self):
        self.publish(1, {"a": half(1)}, {"b": half(1)})
        with mock.patch.object(
            yonder.Peer, "read", autospec=True, side_effect=yonder.Peer.read
        ) as read:
            self.subscriber.pull(self.ours, timeout=3600)
        self.assertGreater(read.call_args.kwargs["timeout"], 3000)

    def test_a_long_wait_for_a_publisher_is_logged_and_can_be_ended(self):
        self.subscriber = Subscriber(self.reader, self.addresses, name="actor")
        with (
            mock.patch.object(_links, "_TRIES_IN_SILENCE", 1),
            self.assertLogs("yonder.weights") as log,
        ):
            pull = self.start_pull()
            while not log.output:
                self.assert_waits(pull)
        self.subscriber.close()
        self.assertRaisesRegex(yonder.PeerError, "closed", pull.result, TIMEOUT)
        self.assertIn("nothing named 'actor'", log.output[0])

    def test_a_dropped_subscriber_ends_its_connections(self):
        self.publish(1, {"a": half(1)}, {"b": half(1)})
        Subscriber(self.reader, self.addresses).pull(self.ours)
        gc.collect()
        self.assertTrue(self.trainers[0].accept().wait_for_disconnect(TIMEOUT))

    def test_withdraw_lets_a_running_pull_finish_and_admits_no_other(self):
        theirs, ours, withdrawals = model(1), model(0), []
        self.publish(1, theirs, {})
        late = Subscriber(self.reader, self.addresses)

        def withdraw(done, total):
            if not withdrawals:
                withdrawals.append(self.threads.submit(self.publishers[0].withdraw))
                self.assert_waits(withdrawals[0])
                self.assertRaises(yonder.DeadlineError, late.pull, {}, timeout=QUIET)

        self.assertEqual(self.subscriber.pull(ours, progress=withdraw), 1)
        self.assertEqual(withdrawals[0].result(TIMEOUT), 0)
        self.assertEqual(values_in(ours.values()), [1])

    def test_a_pull_that_is_cut_off_is_mixed_and_the_next_mends_it(self):
        theirs, ours = model(1), model(0)
        self.publish(1, theirs, {})

        def step(done, total):
            if self.publishers[0].version == 1:
                self.assertEqual(self.publishers[0].withdraw(0), 1)
                for tensor in theirs.values():
                    tensor[...] = 2
                self.publishers[0].publish(theirs, 2)

        with self.assertRaisesRegex(MixedError, "mixed.*version 1.*has withdrawn") as caught:
            self.subscriber.pull(ours, progress=step)
        self.assertEqual(caught.exception.code, "region_closed")
        self.assertEqual(values_in(ours.values()), [0, 1])
        self.publishers[1].publish({}, 2)
        self.assertEqual(self.subscriber.pull(ours), 2)
        self.assertEqual(values_in(ours.values()), [2])

    def test_a_callback_that_raises_ends_the_pull_and_its_lease(self):
        self.publish(1, model(1), {})
        for raised, caught in [(KeyError, MixedError), (KeyboardInterrupt, KeyboardInterrupt)]:

            def fail(done, total, raised=raised):
                raise raised

            self.assertRaises(caught, self.subscriber.pull, model(0), progress=fail)
        self.assertEqual(self.publishers[0].withdraw(TIMEOUT), 0)

    def test_a_frozen_reader_cannot_hold_the_trainer_or_succeed(self):
        context = self.context("127.0.0.1:0", close_timeout=0.2, peer_timeout=10 * TIMEOUT)
        publisher, theirs = Publisher(context), model(1)
        publisher.publish(theirs, 1)
        reader = Process(self, stop_in_a_pull, [context.address], False)
        reader.hear()
        reader.freeze()
        with self.assertLogs("yonder.weights") as log:
            self.assertEqual(publisher.withdraw(0.1), 1)
        self.assertIn("cut off the readers at", log.output[0])
        for tensor in theirs.values():
            tensor[...] = 2
        publisher.publish(theirs, 2)
        self.assertEqual(reader.finish(), ["mixed"])

    def test_a_dead_reader_is_not_waited_for(self):
        self.publish(1, model(1), {})
        reader = Process(self, stop_in_a_pull, self.addresses, False)
        reader.hear()
        reader.end()
        self.assertEqual(self.publishers[0].withdraw(None), 0)

    def test_a_trainer_that_dies_and_starts_again(self):
        self.publish_on(0, 5)
        pull = self.start_pull()
        self.assert_waits(pull)
        self.trainers[1].close()
        self.assertRaisesRegex(yonder.PeerError, self.addresses[1], pull.result, TIMEOUT)
        self.assertRaisesRegex(yonder.PeerError, self.addresses[1], self.subscriber.pull, self.ours)
        context = self.context(self.addresses[1])
        pull = self.start_pull()
        self.assert_waits(pull)  # The context has no Publisher yet.
        self.publishers[1] = Publisher(context)
        self.publish_on(1, 5)
        self.assertEqual(pull.result(TIMEOUT), 5)

    def test_a_lost_rank_is_noticed_while_another_keeps_stepping(self):
        self.publish(1, {}, {})
        self.subscriber.pull({})
        # A pause of this machine must not pass for the ranks' silence.
        with mock.patch.object(_operations, "SIGNAL_INTERVAL", 2 * TIMEOUT):
            pull = self.start_pull(at_least=2)
            self.assert_waits(pull)
            self.trainers[1].close()
            self.assertRaisesRegex(yonder.PeerError, self.addresses[1], self.step_until_done, pull)

    def test_a_slow_reader_times_out_while_a_rank_keeps_stepping(self):
        ask = _links.Links._ask

        def ask_and_fall_behind(links, *arguments):
            ask(links, *arguments)
            time.sleep(0.2)

        with mock.patch.object(_links.Links, "_ask", ask_and_fall_behind):
            pull = self.start_pull(patience=1)
            self.assertRaisesRegex(yonder.DeadlineError, "within", self.step_until_done, pull)

    def test_a_wait_ends_though_its_time_runs_out_as_it_begins(self):
        links = _links.Links(self.reader)

        def wait_often():
            # The time must run out in the first wait after an answer, which takes many tries.
            for _ in range(20_000):
                links._answers.put({"lease": 0})
                links._take_answer(Deadline(None), str)
                self.assertRaises(yonder.DeadlineError, links._take_answer, Deadline(2e-5), str)

        self.addCleanup(links._answers.put, {"lease": 0})
        with mock.patch.object(_operations, "SIGNAL_INTERVAL", 1e-9):
            self.threads.submit(wait_often).result(TIMEOUT)

    def test_closing_either_side_ends_a_wait(self):
        pull = self.start_pull()
        self.assert_waits(pull)
        self.publishers[0].close()
        self.assertRaisesRegex(yonder.PeerError, "has closed", pull.result, TIMEOUT)
        self.assertRaisesRegex(yonder.ArgumentError, "closed", self.publish_on, 0, 1)
        self.publishers[0] = Publisher(self.trainers[0])
        pull = self.start_pull()
        self.assert_waits(pull)
        self.subscriber.close()
        self.assertRaises(yonder.PeerError, pull.result, TIMEOUT)
        self.assertRaisesRegex(yonder.ArgumentError, "closed", self.subscriber.pull, {})

    def test_both_sides_may_be_closed_after_their_contexts(self):
        self.publish(1, model(1), {})
        Process(self, stop_in_a_pull, self.addresses, False).hear()
        self.subscriber.pull({})
        for closing in (self.reader, *self.trainers, self.subscriber, *self.publishers * 2):
            closing.close()
        self.assertIsNone(self.publishers[0].version)

    def test_the_application_keeps_its_notifications_and_can_have_two_models(self):
        critic, heard = Publisher(self.trainers[0], name="critic"), threading.Event()
        critic.publish({"a": half(9)}, 9)
        self.publish(1, {"a": half(1)}, {"b": half(1)})
        self.reader.on_notification(lambda _: heard.set())
        self.reader.connect(self.addresses[0]).notify("mine").wait()
        self.assertEqual(self.subscriber.pull(self.ours), 1)
        with Subscriber(self.reader, self.addresses[0], name="critic") as subscriber:
            self.assertEqual(subscriber.pull({"a": self.ours["a"]}), 9)
        self.assertEqual(self.trainers[0].receive(0).message, b"mine")
        self.assertIsNone(self.trainers[0].receive(0))
        self.assertFalse(heard.is_set())

    def test_addresses_as_people_type_them(self):
        self.publish(numpy.int64(1), {"a": half(1)}, {"b": half(1)})
        first, second = self.addresses
        alias = first.replace("127.0.0.1", "localhost")
        for given in (
            f" {first}, {second},\n",
            (second, first, first, alias),
            iter(self.addresses),
        ):
            self.assertEqual(Subscriber(self.reader, given).pull(self.ours, timeout=TIMEOUT), 1)

    def test_bad_arguments_are_named_and_lose_nothing(self):
        self.publish(3, {"a": half(3)}, {"b": half(3)})
        publish, pull = self.publishers[0].publish, self.subscriber.pull
        for call, words in [
            (lambda: publish({}, 2), "version 2 is older than version 3"),
            (lambda: publish({}, 3.5), "the version is 3.5"),
            (lambda: publish([half(1)], 4), "a mapping"),
            (lambda: publish({"a": Shard(half(1), [3], [0])}, 4), "'a' .* not fit"),
            (lambda: self.publishers[0].withdraw(-1), "timeout is -1"),
            (lambda: Shard(half(1), 4, [0]), "full_shape has an integer for each axis"),
            (lambda: Shard([1], [1], [0]), "takes a tensor"),
            (lambda: Publisher(self.reader), "a context that listens"),
            (lambda: Publisher(self.trainers[0]), "named 'model' already"),
            (lambda: Subscriber(self.reader, self.addresses, relay=True), "a context that listens"),
            (lambda: Subscriber(self.reader, []), "at least one"),
            (lambda: Subscriber(self.reader, [("host", 1)]), "HOST:PORT"),
            (lambda: Subscriber(self.addresses, self.addresses), "yonder.Context"),
            (lambda: pull(self.ours, -1), "at_least is -1"),
            (lambda: pull(self.ours, timeout=float("nan")), "timeout is nan"),
            (lambda: pull(self.ours, patience="1"), "patience is '1'"),
            (lambda: pull(self.ours, progress=True), "must be a function"),
        ]:
            with self.subTest(words):
                self.assertRaisesRegex(yonder.ArgumentError, words, call)
        stranger = Subscriber(self.reader, self.addresses, name="actor")
        self.assertRaisesRegex(LookupError, "nothing named 'actor'", stranger.pull, {}, patience=0)
        self.assertEqual(pull(self.ours), 3)


if __name__ == "__main__":
    unittest.main()
