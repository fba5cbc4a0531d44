"""Memory for the programs, and a second process to own some."""

import multiprocessing
import time

import numpy

PAGE, PAGES = 4096, 256


def pages_of(seed):
    return numpy.random.default_rng(seed).integers(0, 256, (PAGES, PAGE), "uint8")


def wait(condition):
    deadline = time.monotonic() + 30
    while not (result := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
    return result


def _serve(connection, start):
    pages = pages_of(2)
    _kept, card = start(pages)
    connection.send(card)
    while connection.recv():
        connection.send(pages)


class Owner:
    """`start` takes its pages, and returns an object to keep and a card for the initiator."""

    def __init__(self, start):
        context = multiprocessing.get_context("spawn")
        self._connection, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, start))
        self._process.start()
        theirs.close()
        self.card = self._connection.recv()

    def pages(self):
        self._connection.send(True)
        return self._connection.recv()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._process.kill()
        self._process.join()
