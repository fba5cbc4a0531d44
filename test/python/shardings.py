"""Random shardings, and a trainer whose ranks are contexts in this process."""

import itertools
import logging
import unittest

from pair import require

import yonder

numpy = require("numpy")

from yonder.weights import Publisher, Shard, Subscriber  # noqa: E402

logging.getLogger("yonder.weights").addHandler(logging.NullHandler())


def random_boxes(draw, shape, most):
    """Cuts a shape in two, again and again, so the edges need not line up. Boxes can be empty."""
    boxes = [[(0, count) for count in shape]]
    for _ in range(draw.randrange(most) if shape else 0):
        box, axis = draw.choice(boxes), draw.randrange(len(shape))
        low, high = box[axis]
        middle = draw.randint(low, high)
        boxes.append([*box[:axis], (middle, high), *box[axis + 1 :]])
        box[axis] = low, middle
    return boxes


def random_box(draw, shape):
    return [sorted((draw.randint(0, count), draw.randint(0, count))) for count in shape]


def part_of(whole, box):
    return whole[(..., *itertools.starmap(slice, box))]


def rows_of(whole, rank, ranks):
    step = -(-len(whole) // ranks)
    return Shard(whole[rank * step :][:step], whole.shape, (rank * step, *[0] * (whole.ndim - 1)))


def bytes_read_by(context):
    return sum(size for _, size in context.counters().by_route.values())


class WeightsTest(unittest.TestCase):
    def context(self, listen=None, **options):
        context = yonder.Context(listen, **options)
        self.addCleanup(context.close)
        return context

    def start_trainer(self, ranks):
        contexts = [self.context("127.0.0.1:0") for _ in range(ranks)]
        self.trainers, self.addresses = contexts, [context.address for context in contexts]
        self.publishers = [Publisher(context) for context in contexts]
        self.reader = self.context()
        self.subscriber = Subscriber(self.reader, self.addresses)

    def publish(self, version, *state_dicts):
        for publisher, state_dict in zip(self.publishers, state_dicts, strict=True):
            publisher.publish(state_dict, version)

    def assert_same(self, one, other):
        numpy.testing.assert_array_equal(one, other)
