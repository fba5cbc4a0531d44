"""One end of a conversation, written against the interface of release 0.1.

Usage: peer.py MEMORY [ADDRESS]. Without an address it listens. Each end exposes regions, uses the
other's in every way, and checks its own afterwards. Its last line says what it ran on.
"""

import json
import pickle
import random
import sys
from pathlib import Path

import yonder

SIZE = 9 * 2**20 + 123  # Large enough for several steps on each lane.
PIECE, STRIDE, COUNT = 576, 1000, 3000
TIMEOUT = 60


def pattern(seed):
    return random.Random(seed).randbytes(SIZE)


def filled(context, memory, contents):
    buffer = context.allocate(len(contents), memory)
    yonder.copy(buffer, contents)
    return buffer


def contents_of(buffer):
    contents = bytearray(buffer.size)
    yonder.copy(contents, buffer)
    return contents


def check(holds, what):
    if not holds:
        sys.exit(f"wrong: {what}")


def refusal(action):
    try:
        action()
    except yonder.Error as error:
        return error.code
    return "no error"


def scattered(remote, local):
    return yonder.Batch().add_strided(
        remote, local, size=PIECE, count=COUNT, remote_stride=STRIDE, local_stride=PIECE
    )


def gathered(contents):
    return b"".join(contents[at : at + PIECE] for at in range(0, COUNT * STRIDE, STRIDE))


def converse(context, memory, me, other, meet):
    """Returns the route of each transfer."""
    owned = {
        "source": filled(context, memory, pattern(me)),
        "plain": bytearray(pattern(me)),
        "whole": filled(context, memory, bytes(SIZE)),
        "pieces": filled(context, memory, bytes(SIZE)),
        "counter": context.allocate(8),
    }
    yonder.copy(owned["counter"], bytes(8))
    regions = context.expose_all(owned, "read_write")
    peer = meet()

    def exchange(message):
        peer.notify(message).wait()
        return context.receive(TIMEOUT).message

    routes = {}

    def finish(name, transfer):
        transfer.wait()
        routes[name] = transfer.path.route

    descriptor = pickle.loads(exchange(pickle.dumps(regions["source"].descriptor)))
    check([region.name for region in peer.regions()] == sorted(owned), "the list")
    source = peer.open(descriptor)
    check(refusal(lambda: peer.open("absent")) == "not_found", "the error for an unknown name")

    for name, remote in ("read", source), ("plain read", peer.open("plain")):
        local = filled(context, memory, bytes(SIZE))
        finish(name, remote.read(local, 0))
        check(contents_of(local) == pattern(other), f"the bytes of the {name}")
    packed = filled(context, memory, bytes(COUNT * PIECE))
    finish("batch read", peer.read(scattered(source, packed)))
    check(contents_of(packed) == gathered(pattern(other)), "the bytes of the batch read")

    finish("write", peer.open("whole").write(owned["source"], 0))
    finish("batch write", peer.write(scattered(peer.open("pieces"), packed)))
    counter = peer.open("counter")
    check([counter.fetch_add(0, 5), counter.exchange(0, 7)] == [0, 5], "the atomics' results")

    check(exchange(b"written") == b"written", "the notification")
    check(contents_of(owned["whole"]) == pattern(other), "the bytes of the write")
    check(gathered(contents_of(owned["pieces"])) == gathered(pattern(me)), "the batch write")
    check(regions["counter"].fetch_add(0, 0) == 7, "the counter")

    regions["source"].close()
    exchange(b"closed")
    check(refusal(source.read(packed, 0).wait) == "region_closed", "the error for a closed region")

    # The dialer hangs up, but only once the listener needs nothing more from it.
    if me == "listener":
        peer.notify(b"done")
        check(peer.wait_for_disconnect(TIMEOUT), "the end of the connection")
    else:
        check(context.receive(TIMEOUT).message == b"done", "the last notification")
    return routes


def main(memory, address=None):
    with yonder.Context(None if address else "127.0.0.1:0", token="shared", lanes=2) as context:
        if address:
            routes = converse(
                context, memory, "dialer", "listener", lambda: context.connect(address)
            )
        else:
            print("listening on", context.address, flush=True)
            routes = converse(
                context, memory, "listener", "dialer", lambda: context.accept(TIMEOUT)
            )
    mapped = Path("/proc/self/maps").read_text().splitlines()
    library = next(line.split(maxsplit=5)[5] for line in mapped if "/libyonder.so" in line)
    print(json.dumps({"library": library, "routes": routes}))


if __name__ == "__main__":
    main(*sys.argv[1:])
